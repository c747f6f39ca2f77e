package watermillbridge

import (
	"context"
	"errors"
	"sync"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/watermill/convert"
)

const (
	// maxUnstored stops the receiving when acknowledgements are stored more slowly than they come.
	maxUnstored = 2048

	nackDelayStep = 100 * time.Microsecond
	maxNackDelay  = 100 * time.Millisecond
)

var errNacked = handlers.RetryAfter(0, errors.New("nacked by a Watermill handler"))

// subscription serves one Subscribe call.
type subscription struct {
	app      *framework.App
	config   SubscriberConfig
	topic    message.Destination
	receiver *framework.Receiver
	out      chan *wm.Message

	// open ends when no more messages are wanted, and settling when their outcomes are no longer waited for.
	open, settling       context.Context
	endOpen, endSettling context.CancelFunc
	// values is the caller's context, without its end.
	values context.Context

	// inFlight has a token for each message that is not acknowledged, and unstored for each whose outcome is not stored.
	inFlight, unstored chan struct{}
	tasks              sync.WaitGroup
}

func newSubscription(ctx context.Context, app *framework.App, cfg SubscriberConfig, topic message.Destination, r *framework.Receiver) *subscription {
	s := &subscription{
		app: app, config: cfg, topic: topic, receiver: r, out: make(chan *wm.Message), values: context.WithoutCancel(ctx),
		inFlight: make(chan struct{}, cfg.MaxInFlight), unstored: make(chan struct{}, max(cfg.MaxInFlight+maxUnstored, cfg.MaxInFlight)),
	}
	s.open, s.endOpen = context.WithCancel(ctx)
	s.settling, s.endSettling = context.WithCancel(context.Background())
	return s
}

// run closes the channel last, since a Router then closes the publisher that its running handlers need.
func (s *subscription) run() {
	defer close(s.out)
	defer s.endSettling()
	s.tasks.Go(s.releaseEarlyMessages)
	s.receive()
	s.endOpen()
	defer time.AfterFunc(s.config.CloseTimeout, s.endSettling).Stop()
	s.tasks.Wait()
	if err := s.receiver.Close(); err != nil {
		s.app.Logger().Warn("closing a Watermill subscription failed", "topic", s.topic.Name(), "error", err)
	}
}

func (s *subscription) releaseEarlyMessages() {
	for s.wait(groupsGather) {
		if _, err := adjustRetention(s.open, s.app, s.topic, s.config.ConsumerGroup != ""); err == nil {
			return
		}
	}
}

// wait reports false if the subscription ended first.
func (s *subscription) wait(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.open.Done():
		return false
	}
}

func (s *subscription) acquire(tokens chan<- struct{}) bool {
	select {
	case tokens <- struct{}{}:
		return true
	default:
	}
	select {
	case tokens <- struct{}{}:
		return true
	case <-s.open.Done():
		return false
	}
}

// receive takes no more than there is room for, so nothing waits here that another worker could be handling.
// What it leaves unsent, closing the receiver hands back.
func (s *subscription) receive() {
	for s.acquire(s.inFlight) {
		deliveries, err := s.receiver.ReceiveBatch(s.open, 1+cap(s.inFlight)-len(s.inFlight))
		if err != nil {
			return
		}
		for i, d := range deliveries {
			if i > 0 && !s.acquire(s.inFlight) || !s.acquire(s.unstored) || !s.deliver(d) {
				return
			}
		}
	}
}

func (s *subscription) deliver(d *framework.Delivery) bool {
	w, held := convert.ToWatermill(d.Message), d.Context()
	ctx, cancel := context.WithCancel(messageContext{s.values, held})
	w.SetContext(ctx)
	select {
	case s.out <- w:
	case <-s.open.Done():
		cancel()
		return false
	case <-held.Done():
		cancel()
		<-s.inFlight
		<-s.unstored
		return true
	}
	s.tasks.Go(func() {
		defer func() { <-s.unstored }()
		acked, answered := s.await(w, held, cancel)
		switch cancel(); {
		case acked:
			// The next message need not wait for the store.
			<-s.inFlight
			s.report(d, d.Ack(s.settling))
		case answered && s.wait(s.nackDelay(d)):
			// The next must wait, or it would overtake this one.
			s.report(d, d.Fail(s.settling, errNacked))
			<-s.inFlight
		}
	})
	return true
}

// await waits for the program's answer. It cancels the message's context early if the subscription ends, or if
// the message is lost to another worker.
func (s *subscription) await(w *wm.Message, held context.Context, cancel context.CancelFunc) (acked, answered bool) {
	select {
	case <-w.Acked():
		return true, true
	case <-w.Nacked():
		return false, true
	case <-s.open.Done():
	case <-held.Done():
		select {
		case <-handlers.Draining(held):
			s.endOpen() // with no room for another message, nothing else would notice that the App is gone
		default:
		}
	}
	cancel()
	select {
	case <-w.Acked():
		return true, true
	case <-w.Nacked():
		return false, true
	case <-s.settling.Done():
		return false, false
	}
}

func (s *subscription) nackDelay(d *framework.Delivery) time.Duration {
	if s.config.NackDelay > 0 {
		return s.config.NackDelay
	}
	return min(time.Duration(d.Attempt)*nackDelayStep, maxNackDelay)
}

// report leaves out what the App logs by itself.
func (s *subscription) report(d *framework.Delivery, err error) {
	if err != nil && !errors.Is(err, framework.ErrMovedOn) && s.open.Err() == nil {
		s.app.Logger().Warn("a Watermill handler's answer was not stored; the message will come again",
			"topic", s.topic.Name(), "message_id", d.ID, "error", err)
	}
}

// messageContext has the values of a delivery, and then those of the subscriber's caller. It never ends.
type messageContext struct {
	context.Context
	delivery context.Context
}

func (c messageContext) Value(key any) any {
	if value := context.WithoutCancel(c.delivery).Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}
