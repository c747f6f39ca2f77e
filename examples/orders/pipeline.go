package main

import (
	"context"
	"errors"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
)

var (
	chargeQueue = message.Queue("charge")
	shipQueue   = message.Queue("ship")
)

// orderMessage is keyed by customer: one customer's orders pass each step in turn, and delay nobody else's.
func orderMessage(o order, status string) (*message.Message, error) {
	m, err := message.JSON(o)
	if err != nil {
		return nil, err
	}
	m.Key, m.Type, m.CorrelationID = o.Customer, status, o.ID
	m.Properties = map[string]any{"cents": o.Cents}
	return m, nil
}

func (s *shop) bindPipeline() {
	s.app.Handle(framework.Binding{
		Queue: chargeQueue.Name(), Timeout: 10 * time.Second, Backoff: 500 * time.Millisecond,
		RatePerSecond: 100, // what the bank allows, however many workers run
	}, handlers.Typed(s.charge))
	s.app.Handle(framework.Binding{Queue: shipQueue.Name(), Concurrency: 8, MaxAttempts: 5}, handlers.Typed(s.ship))
	s.app.OnDeadLetter(s.flagStuckOrder)
}

// charge may run twice for one order, after a crash, so each thing that it does outside the message store is
// safe to repeat. What it sends goes out once, with the acknowledgement.
func (s *shop) charge(ctx context.Context, o order, _ *message.Message) error {
	switch err := s.suppliers.charge(o); {
	case errors.Is(err, errDeclined):
		return s.advance(ctx, o, "declined") // an answer, not a failure
	case errors.Is(err, errBankBusy):
		return handlers.RetryAfter(2*time.Second, err)
	case err != nil:
		return err
	}
	return s.advance(ctx, o, "charged", shipQueue)
}

func (s *shop) ship(ctx context.Context, o order, _ *message.Message) error {
	switch err := s.suppliers.ship(o); {
	case errors.Is(err, errUndeliverable):
		return handlers.Permanent(err) // someone must look; then "onmessage dead retry" or "dead drop"
	case err != nil:
		return err
	}
	return s.advance(ctx, o, "shipped")
}

// advance records an order's new status, announces it, and passes the order to the next steps.
func (s *shop) advance(ctx context.Context, o order, status string, next ...message.Destination) error {
	if err := s.db.setStatus(ctx, o.ID, status); err != nil {
		return err
	}
	m, err := orderMessage(o, status)
	if err != nil {
		return err
	}
	for _, to := range append(next, message.Topic("orders."+status)) {
		if err := handlers.SendOnAck(ctx, to, m); err != nil {
			return err
		}
	}
	return nil
}

func (s *shop) flagStuckOrder(ctx context.Context, dead *framework.StoredMessage) {
	if !dead.Target.Destination.IsQueue() || dead.CorrelationID == "" {
		return
	}
	if err := s.db.setStatus(ctx, dead.CorrelationID, "stuck"); err != nil {
		s.app.Logger().Error("cannot flag an order as stuck", "order", dead.CorrelationID, "error", err)
	}
	s.mailbox.Printf("to support: order %s is stuck: %q", dead.CorrelationID, dead.LastError())
}
