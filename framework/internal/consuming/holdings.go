package consuming

import (
	"context"
	"time"

	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// holdings lists the deliveries of a source whose outcome is not stored yet. The source's mutex guards it.
type holdings struct {
	first, last *Delivery
	count       int
	// emptied, if not nil, is closed when count reaches 0.
	emptied chan struct{}
}

// hold makes a delivery of each message, and lists it.
func (s *Source) hold(t *membership, messages []transports.Stored) []*Delivery {
	deliveries, now := make([]*Delivery, len(messages)), wait.Monotonic()
	for i := range messages {
		deliveries[i] = &Delivery{stored: messages[i], state: &stateOfNew, membership: t, fetchedAt: now}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range deliveries {
		if d.previous = s.last; s.last == nil {
			s.first = d
		} else {
			s.last.following = d
		}
		s.last = d
		s.work.fetchedBytes += len(d.stored.Head) + len(d.stored.Body)
	}
	s.count += len(deliveries)
	s.work.fetched += len(deliveries)
	return deliveries
}

func (h *holdings) remove(d *Delivery) {
	if d.previous == nil {
		h.first = d.following
	} else {
		d.previous.following = d.following
	}
	if d.following == nil {
		h.last = d.previous
	} else {
		d.following.previous = d.previous
	}
	d.previous, d.following = nil, nil
	if h.count--; h.count == 0 && h.emptied != nil {
		close(h.emptied)
		h.emptied = nil
	}
}

func (s *Source) snapshot() []*Delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := make([]*Delivery, 0, s.count)
	for d := s.first; d != nil; d = d.following {
		held = append(held, d)
	}
	return held
}

// handBackAll gives up every message that has no outcome yet, running or not.
func (s *Source) handBackAll() {
	for _, d := range s.snapshot() {
		d.handBack()
	}
}

// waitSettled waits until nothing is held, and reports how many messages still are. Before the source leaves its
// queue, what a failed fetch may have taken goes back too, or it would count as abandoned.
func (s *Source) waitSettled(ctx context.Context) (unsettled int) {
	if s.fetchMutex.Lock(ctx) == nil {
		if s.fetchFailed {
			brief, cancel := context.WithTimeout(ctx, StopGrace)
			_ = s.reconcile(brief, s.membership.Load())
			cancel()
		}
		s.fetchMutex.Unlock()
	}
	s.mu.Lock()
	if s.count > 0 && s.emptied == nil {
		s.emptied = make(chan struct{})
	}
	emptied := s.emptied
	s.mu.Unlock()
	if emptied != nil {
		wait.For(ctx, emptied)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}

// activity is what a source is doing at one moment.
type activity struct {
	held, running           int
	longest                 transports.ID
	longestFor, shortestFor time.Duration
	progress                map[string][2]int64
}

// activity also logs the handlers that have become slow.
func (s *Source) activity() (act activity) {
	held, now := s.snapshot(), wait.Monotonic()
	act.held = len(held)
	for _, d := range held {
		since := time.Duration(d.runningSince.Load())
		if since == 0 {
			continue
		}
		act.running++
		if progress := d.progressNow(); progress != [2]int64{} {
			if act.progress == nil {
				act.progress = map[string][2]int64{}
			}
			act.progress[d.stored.ID.String()] = progress
		}
		runningFor := now - since
		if act.running == 1 || runningFor < act.shortestFor {
			act.shortestFor = runningFor
		}
		if runningFor >= act.longestFor {
			act.longest, act.longestFor = d.stored.ID, runningFor
		}
		if runningFor >= presence.SlowHandler && !d.loggedSlow.Swap(true) {
			s.engine.Log.Warn("a handler has been running for a long time", "handler", s.binding.Name,
				"message_id", d.stored.ID.String(), "running_for", runningFor.Round(time.Second))
		}
	}
	return act
}

// busySlots gives how much of Concurrency is in use.
func (s *Source) busySlots(act activity) int {
	if s.slots != nil {
		return len(s.slots)
	}
	return act.running
}
