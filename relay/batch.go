package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const (
	storeBatch = 256
	// brokerBatch is as many as RabbitMQ's quorum queues keep in order when they go back together.
	brokerBatch = 32
	// receiveTime is short enough to renew the turn in time under the shortest lease.
	receiveTime = framework.MinLease / 2
)

// item is a received message on its way.
type item struct {
	*framework.Delivery
	parcel framework.Parcel
	// err is its latest outcome.
	err error
}

func (r *relay) batchSize() int {
	if r.from.Store().Features.Has(transports.Leases) {
		return storeBatch
	}
	return brokerBatch
}

// moveBatch receives once, and keeps at it until all of that is stored, or the turn must end.
func (r *relay) moveBatch(ctx, running context.Context, receiver *framework.Receiver) error {
	receiving, cancel := context.WithTimeout(running, receiveTime)
	deliveries, err := receiver.ReceiveBatch(receiving, r.batchSize())
	cancel()
	if errors.Is(err, framework.ErrClosed) {
		return err
	}
	items := make([]*item, len(deliveries))
	for i, d := range deliveries {
		items[i] = r.prepare(d)
	}
	for backoff := (wait.Backoff{}); ; {
		left, why := r.forward(ctx, items)
		// Cut off from the target, a relay must not sit on messages while another takes the turn.
		inTouch := why == nil || errors.Is(why, framework.ErrFull) || errors.Is(why, framework.ErrAwaitingSubscriptions)
		if !inTouch && r.forwarder.Exact() {
			return why
		}
		if err := r.forwarder.Renew(ctx); err != nil {
			return err
		}
		if len(left) == 0 {
			break
		}
		if len(left) < len(items) {
			backoff.Reset()
		} else if why != nil {
			r.warn(why)
		}
		// A context ends when the source has taken its message back.
		if items = left; !backoff.Pause(running) || items[0].Context().Err() != nil {
			return framework.ErrNoTurn
		}
	}
	if 0 < len(deliveries) && len(deliveries) < r.batchSize() {
		r.marks.caughtUp()
	}
	return nil
}

func (r *relay) prepare(d *framework.Delivery) *item {
	ctx, m := d.Context(), *d.Message
	held := scope.HeldIn(ctx)
	held.Unstart()
	identity := held.Identity()
	if identity.ID == (transports.ID{}) {
		m.ID = ""
	}
	r.carryKey(&m)
	it := &item{Delivery: d}
	it.parcel, it.err = r.into.EncodeCopy(ctx, r.from.Store(), r.destinationOf(&m), &m)
	if it.err != nil {
		it.err = handlers.Permanent(it.err)
	}
	it.parcel.Mark = markOf(cmp.Or(m.ID, it.parcel.ID), identity.Position, m.Body)
	return it
}

// carryKey moves the Key from or into a property, where a broker has no such header.
func (r *relay) carryKey(m *message.Message) {
	if key, isText := m.Properties[KeyProperty].(string); isText && m.Key == "" && !r.from.Store().Features.Has(transports.KeyOrder) {
		m.Key = key
		delete(m.Properties, KeyProperty)
	}
	if into := r.into.Store(); m.Key != "" && !(into.Features | into.Carries).Has(transports.KeyOrder) {
		if m.Properties == nil {
			m.Properties = map[string]any{}
		}
		m.Properties[KeyProperty] = m.Key
	}
}

func (r *relay) destinationOf(m *message.Message) message.Destination {
	if source := r.Source.Destination; r.To.IsZero() && source.IsTopic() && source.Matches(m.Destination) {
		return m.Destination
	}
	return cmp.Or(r.To, r.Source.Destination)
}

// refused reports whether the target will never take the message.
func (it *item) refused() bool {
	_, permanent := errors.AsType[*handlers.PermanentError](it.err)
	return permanent || errors.Is(it.err, framework.ErrTooLarge) || errors.Is(it.err, errors.ErrUnsupported)
}

// forward makes one try, and settles at the source what is stored or refused. It gives the rest, and why they are left.
func (r *relay) forward(ctx context.Context, items []*item) (left []*item, err error) {
	offered := slices.DeleteFunc(slices.Clone(items), (*item).refused)
	if len(offered) > 0 {
		parcels := make([]framework.Parcel, len(offered))
		for i, it := range offered {
			parcels[i] = it.parcel
		}
		for i, outcome := range r.forwarder.Forward(ctx, parcels) {
			offered[i].err = outcome
		}
	}
	var settling sync.WaitGroup // side by side, so that they share commits
	settled := make([]error, len(items))
	for i, it := range items {
		switch {
		case it.err == nil:
			settling.Go(func() { settled[i] = it.Ack(ctx) })
		case it.refused():
			settling.Go(func() { _ = it.Fail(ctx, handlers.Permanent(fmt.Errorf("cannot relay it: %w", it.err))) }) // or it comes again
		default:
			if left = append(left, it); err == nil && !errors.Is(it.err, framework.ErrNotTried) {
				err = it.err
			}
		}
	}
	settling.Wait()
	stored := 0
	for i, it := range items {
		if it.err == nil {
			r.marks.note(it.parcel.Mark, settled[i] == nil)
			stored++
		}
	}
	r.marks.forgetAcknowledged(keptBatches * r.batchSize())
	if stored > 0 && r.OnForward != nil {
		r.OnForward(stored)
	}
	return left, err
}
