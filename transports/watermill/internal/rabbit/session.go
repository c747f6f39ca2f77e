package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

const (
	// staleAfter is how long a delivery may wait for a Take before it goes back for other workers.
	staleAfter = time.Second
	// starvedAfter is how long a full window may stand still before it grows. It outlasts an acknowledgement.
	starvedAfter = 25 * time.Millisecond
)

var errCancelled = errors.New("the broker closed the channel or deleted the queue")

// session is one channel that consumes one queue.
//
// The broker sends no more than the window, which follows what Take asks for. A consumer's prefetch count cannot be
// changed, so the window grows by one more consumer on the channel, and shrinks by cancelling them all.
type session struct {
	ch    *amqp.Channel
	queue string
	wake  func()
	poke  core.Signal
	// ended is raised when a consumer's deliveries end.
	ended     core.Signal
	consumers []string
	pumps     sync.WaitGroup

	mu      sync.Mutex
	waiting []*ticket
	// early has the deliveries that overtook another between the consumers' goroutines. Tags have no gaps.
	early   map[uint64]*ticket
	lastTag uint64
	// window is the sum of the consumers' prefetch counts. used counts their unacknowledged deliveries, which are
	// those with a tag above floor.
	window, used int
	floor        uint64
	// unmet is what the last Take lacked.
	unmet int
	// answered, if not nil, is closed once the broker has had time to fill the room that a Take asked for.
	answered chan struct{}
}

type ticket struct {
	core.Arrival
	session *session
	tag     uint64
	// since is the zero time once it was returned.
	since time.Time
}

func newSession(ch *amqp.Channel, queue string, wake func()) *session {
	return &session{ch: ch, queue: queue, wake: wake, poke: core.NewSignal(), ended: core.NewSignal(), early: map[uint64]*ticket{}}
}

// serve adjusts the window until the channel fails or ctx ends. Closing the channel gives back all that it holds.
func (s *session) serve(ctx context.Context) (err error) {
	defer s.pumps.Wait()
	defer s.ch.Close()
	closed := s.ch.NotifyClose(make(chan *amqp.Error, 1))
	tick := time.NewTicker(staleAfter / 2)
	defer tick.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case reason := <-closed:
			if reason != nil {
				return reason
			}
			return errCancelled
		case <-s.ended:
			return errCancelled
		case <-tick.C:
		case <-s.poke:
		}
		wait, began := s.currentWait(), time.Now()
		if s.stale() {
			err = s.rest()
		} else if more := s.shortfall(ctx); more > 0 {
			err = s.grow(more)
		}
		// AMQP has no word for "the queue is empty". A delivery would follow within the time that asking took.
		if wait != nil {
			time.AfterFunc(time.Since(began)+starvedAfter, func() { s.endWait(wait) })
		}
	}
	return err
}

func (s *session) stale() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting) > 0 && time.Since(s.waiting[0].since) >= staleAfter
}

// starved says that only the window keeps messages from coming. The caller holds mu.
func (s *session) starved() bool { return s.unmet > 0 && s.used >= s.window && len(s.waiting) == 0 }

// shortfall gives by how much the window should grow.
func (s *session) shortfall(ctx context.Context) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before := s.lastTag; s.starved() && s.unmet <= s.window {
		s.mu.Unlock()
		core.Sleep(ctx, starvedAfter)
		if s.mu.Lock(); s.lastTag != before {
			return 0
		}
	}
	if !s.starved() {
		return 0
	}
	more := min(s.unmet, math.MaxUint16)
	s.window += more
	return more
}

func (s *session) grow(prefetch int) error {
	if err := s.ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	name := "onmessage-" + strconv.Itoa(len(s.consumers))
	deliveries, err := s.ch.Consume(s.queue, name, false, false, false, false, nil)
	if err != nil {
		return err
	}
	s.consumers = append(s.consumers, name)
	s.pumps.Go(func() {
		defer s.ended.Raise()
		for d := range deliveries {
			s.arrive(&d)
		}
	})
	return nil
}

// rest closes the window and gives back what waits, which keeps its place in the queue.
func (s *session) rest() error {
	for _, name := range s.consumers {
		if err := s.ch.Cancel(name, false); err != nil {
			return err
		}
	}
	s.pumps.Wait()
	s.consumers, s.ended = nil, core.NewSignal()
	s.mu.Lock()
	waiting := s.waiting
	s.waiting, s.window, s.used, s.floor, s.unmet = nil, 0, 0, s.lastTag, 0
	s.mu.Unlock()
	for _, t := range waiting {
		if err := s.ch.Nack(t.tag, false, true); err != nil {
			return err
		}
	}
	s.wake()
	return nil
}

func (s *session) arrive(d *amqp.Delivery) {
	t := &ticket{session: s, tag: d.DeliveryTag, since: time.Now()}
	t.Arrival = core.Arrival{Message: messageOf(d), Handle: t, Redelivered: d.Redelivered}
	if !d.Timestamp.IsZero() {
		t.StoredAt = max(d.Timestamp.UnixMilli(), 0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.tag != s.lastTag+1 {
		s.early[t.tag] = t
		return
	}
	for ; t != nil; t = s.early[s.lastTag+1] {
		delete(s.early, t.tag)
		s.waiting, s.lastTag, s.used = append(s.waiting, t), t.tag, s.used+1
	}
	s.unmet = 0
	s.closeAnswered()
	s.wake()
}

func (s *session) currentWait() chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answered
}

func (s *session) endWait(wait chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if wait == s.answered {
		s.closeAnswered()
	}
}

// closeAnswered needs mu to be held.
func (s *session) closeAnswered() {
	if s.answered != nil {
		close(s.answered)
		s.answered = nil
	}
}

func (s *session) catchUp(ctx context.Context) {
	if wait := s.currentWait(); wait != nil {
		select {
		case <-wait:
		case <-time.After(staleAfter): // the session has ended, or the broker is stalled
		case <-ctx.Done():
		}
	}
}

// messageOf reads what watermill-amqp's marshaler wrote. Unlike that, it also takes headers that are not strings.
func messageOf(d *amqp.Delivery) *wm.Message {
	w := &wm.Message{UUID: d.MessageId, Payload: d.Body, Metadata: make(wm.Metadata, len(d.Headers))}
	for key, value := range d.Headers {
		var text string
		switch value := value.(type) {
		case string:
			text = value
		case []byte:
			text = string(value)
		default:
			text = fmt.Sprint(value)
		}
		if key == core.UUIDKey {
			w.UUID = text
		} else if !routingHeader(key) {
			w.Metadata[key] = text
		}
	}
	return w
}

func (s *session) take(limit int) []core.Arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	arrivals := make([]core.Arrival, min(limit, len(s.waiting)))
	for i := range arrivals {
		arrivals[i], s.waiting[i] = s.waiting[i].Arrival, nil
	}
	s.waiting, s.unmet = s.waiting[len(arrivals):], limit-len(arrivals)
	if s.starved() {
		if s.answered == nil {
			s.answered = make(chan struct{})
		}
		s.poke.Raise()
	}
	return arrivals
}

func (t *ticket) Ack() {
	s := t.session
	s.mu.Lock()
	if t.tag > s.floor {
		s.used--
	}
	s.mu.Unlock()
	_ = s.ch.Ack(t.tag, false) // it fails only with the channel, and the broker then delivers the message again
}

// Return puts it back among those that wait, or they would overtake it, and has them all go back to the broker.
func (t *ticket) Return() {
	s := t.session
	s.mu.Lock()
	defer s.mu.Unlock()
	t.since = time.Time{}
	at, _ := slices.BinarySearchFunc(s.waiting, t.tag, func(t *ticket, tag uint64) int { return cmp.Compare(t.tag, tag) })
	s.waiting = slices.Insert(s.waiting, at, t)
	s.poke.Raise()
	s.wake()
}
