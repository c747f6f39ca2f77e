package core

import (
	"bytes"
	"context"
	"errors"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/transports"
)

// Commit is not atomic. It publishes first and acknowledges last, so a failure half way can only repeat a message.
// A settle of a message that is no longer held does nothing, which makes repeating a commit safe.
func (t *Transport) Commit(ctx context.Context, b *transports.Batch) (transports.Result, error) {
	if err := errors.Join(t.checkOpen(), t.about.Require(featuresOf(b))); err != nil {
		return transports.Result{}, err
	}
	for _, a := range b.Appends {
		for _, q := range a.Queues {
			if err := t.append(ctx, q, a.Entries); err != nil {
				return transports.Result{}, err
			}
		}
	}
	var errs []error
	for _, s := range t.settlements(b.Settles) {
		errs = append(errs, t.persist(ctx, func() error { return s.apply(ctx) }))
	}
	return transports.Result{}, errors.Join(errs...)
}

func featuresOf(b *transports.Batch) (features transports.Features) {
	need := func(used bool, feature transports.Features) {
		if used {
			features |= feature
		}
	}
	need(len(b.Guards)+len(b.Puts) > 0, transports.Schedules)
	need(len(b.Notes) > 0, transports.Administration)
	for _, a := range b.Appends {
		need(a.DedupKeys != nil, transports.Dedup)
		for _, q := range a.Queues {
			need(q.Subscription != "", transports.Routing)
			need(q.Temporary(), transports.Replies)
		}
		for i := range a.Entries {
			e := &a.Entries[i]
			need(e.Priority != 0, transports.Priority)
			need(e.Due != 0, transports.Delay)
			need(e.Expires != 0, transports.Expiry)
			need(e.Key != "", transports.KeyOrder)
		}
	}
	return features
}

func (t *Transport) append(ctx context.Context, q transports.Queue, entries []transports.Entry) error {
	messages := make([]*wm.Message, len(entries))
	for i := range entries {
		var err error
		if messages[i], err = t.encode(q, &entries[i]); err != nil {
			return err
		}
	}
	return t.persist(ctx, func() error { return t.backend.Publish(ctx, t.placeOf(q), messages) })
}

// settlement is what one commit does with one consumer's messages.
type settlement struct {
	consumer *consumer
	// finished and returned need no copy. The others are acknowledged once theirs is stored.
	finished, returned, retried, buried []*holding

	retries []Retry
	dead    []*wm.Message
}

func (t *Transport) settlements(settles []transports.Settle) (all []*settlement) {
	if len(settles) == 0 {
		return nil
	}
	byConsumer := map[*consumer]*settlement{}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, settle := range settles {
		for _, change := range settle.Changes {
			h := t.held[change.Message.Receipt]
			if h == nil {
				continue
			}
			s := byConsumer[h.consumer]
			if s == nil {
				s = &settlement{consumer: h.consumer}
				byConsumer[h.consumer], all = s, append(all, s)
			}
			s.add(h, settle.Outcome, change)
		}
	}
	return all
}

func (s *settlement) add(h *holding, outcome transports.Outcome, change transports.Change) {
	if change.State != nil {
		h.state, h.kept = bytes.Clone(change.State), true
	}
	switch {
	case outcome == transports.Keep:
	case h.copied || outcome != transports.Release && outcome != transports.Bury:
		s.finished = append(s.finished, h)
	case outcome == transports.Bury:
		s.buried, s.dead = append(s.buried, h), append(s.dead, h.deadLetter())
	case h.kept || change.Due != 0:
		s.retried, s.retries = append(s.retried, h), append(s.retries, Retry{h.retryCopy(), time.UnixMilli(change.Due)})
	default:
		s.returned = append(s.returned, h)
	}
}

// apply does what is left to do. A copy that cannot be stored does not keep the others from being acknowledged.
func (s *settlement) apply(ctx context.Context) error {
	c := s.consumer
	return errors.Join(
		s.copy(&s.buried, func() error { return c.transport.backend.Publish(ctx, c.place.Dead(), s.dead) }),
		s.copy(&s.retried, func() error { return c.feed.Postpone(ctx, s.retries) }),
		s.letGo(ctx, &s.finished, c.feed.Ack),
		s.letGo(ctx, &s.returned, c.feed.Return),
	)
}

func (s *settlement) copy(holdings *[]*holding, store func() error) error {
	if len(*holdings) == 0 {
		return nil
	}
	if err := store(); err != nil {
		return err
	}
	for _, h := range *holdings {
		h.copied = true
	}
	s.finished, *holdings = append(s.finished, *holdings...), nil
	return nil
}

func (s *settlement) letGo(ctx context.Context, holdings *[]*holding, tell func(context.Context, []*Arrival) error) error {
	if len(*holdings) == 0 {
		return nil
	}
	arrivals := make([]*Arrival, len(*holdings))
	for i, h := range *holdings {
		arrivals[i] = &h.Arrival
	}
	if err := tell(ctx, arrivals); err != nil {
		return err
	}
	t := s.consumer.transport
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range *holdings {
		delete(t.held, h.receipt)
	}
	*holdings = nil
	return nil
}
