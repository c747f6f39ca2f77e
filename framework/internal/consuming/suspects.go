package consuming

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// A dead worker cannot say which of its messages killed it, so each is counted a crash. From suspectAfterCrashes
// on, a process runs one such message at a time, and a crash counts only against the one that had started. From
// aloneAfterCrashes on, nothing runs beside it. So only crashes while alone make a dead letter.
const (
	suspectAfterCrashes = 2
	aloneAfterCrashes   = 4
	deadAfterCrashes    = 6
)

const (
	// suspectPause is how long a suspect stays away from a worker that is busy with another.
	suspectPause = 500 * time.Millisecond
	// Those that a Receiver puts off come back one by one, at least suspectGap apart and within suspectSpread.
	suspectGap    = 10 * time.Millisecond
	suspectSpread = 5 * time.Second
)

// suspects lines up the messages that may be killing their workers. They wait here, outside their pools.
type suspects struct {
	isolation isolation

	mu      sync.Mutex
	busy    bool
	waiting []suspect
	// turnBegan is when a Receiver's suspect last got the turn, and lastDue when the last one put off comes back.
	turnBegan, lastDue time.Duration
}

type suspect struct {
	runner   *runner
	delivery *Delivery
}

func (d *Delivery) suspect() bool { return d.state.Crashes >= suspectAfterCrashes }

func (s *suspects) add(r *runner, d *Delivery) {
	s.mu.Lock()
	s.waiting = append(s.waiting, suspect{r, d})
	idle := !s.busy
	s.busy = true
	s.mu.Unlock()
	if idle {
		s.next()
	} else {
		time.AfterFunc(staleAfter, func() { s.giveUpOn(d) })
	}
}

// giveUpOn leaves a suspect to other workers, if it still waits here.
func (s *suspects) giveUpOn(d *Delivery) {
	s.mu.Lock()
	i := slices.IndexFunc(s.waiting, func(w suspect) bool { return w.delivery == d })
	if i >= 0 {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
	s.mu.Unlock()
	if i >= 0 {
		d.postpone(suspectPause)
	}
}

// admit gives a Receiver's suspect the turn until its outcome is stored, or else puts it off.
func (s *suspects) admit(d *Delivery) (admitted bool) {
	now := wait.Monotonic()
	d.mu.Lock()
	s.mu.Lock()
	if admitted = !s.busy && !d.decided; admitted {
		s.busy, d.isTheSuspect, s.turnBegan = true, true, now
	} else {
		s.lastDue = min(max(s.lastDue, now)+min(max(now-s.turnBegan, suspectGap), suspectPause), now+suspectSpread)
	}
	delay := s.lastDue - now
	s.mu.Unlock()
	d.mu.Unlock()
	if !admitted {
		d.postpone(delay)
	}
	return admitted
}

// next passes the turn on.
func (s *suspects) next() {
	s.mu.Lock()
	if s.busy = len(s.waiting) > 0; !s.busy {
		s.mu.Unlock()
		return
	}
	first := s.waiting[0]
	s.waiting[0], s.waiting = suspect{}, s.waiting[1:]
	s.mu.Unlock()
	first.runner.submit(first.delivery)
}

func (s *suspects) handBackWaiting(runners []*runner) {
	s.mu.Lock()
	waiting := slices.Clone(s.waiting)
	s.waiting = slices.DeleteFunc(s.waiting, func(w suspect) bool { return slices.Contains(runners, w.runner) })
	s.mu.Unlock()
	for _, w := range waiting {
		if slices.Contains(runners, w.runner) {
			w.delivery.handBack()
		}
	}
}

// postpone hands the message back for a while, and spends nothing.
func (d *Delivery) postpone(delay time.Duration) {
	if d.interrupt() {
		d.due = codec.StoreMillis(d.source().engine.Store.Now().Add(delay))
		d.submit()
	}
}

// markStarted stores that the message is about to run, so that a crash now counts against it.
func (d *Delivery) markStarted(ctx context.Context) error { return d.mark(ctx, true) }

func (d *Delivery) mark(ctx context.Context, started bool) error {
	s, state := d.source(), *d.state
	state.Started = started
	c := &commit.Change{Home: s.queue.Shard()}
	c.Settles = []transports.Settle{{Queue: s.queue, Outcome: transports.Keep, Changes: []transports.Change{{Message: &d.stored, State: state.Encode()}}}}
	result, err := s.engine.commits.Commit(ctx, c)
	if err == nil && result.Refused() {
		return ErrMovedOn
	}
	return err
}

// abandon decides what becomes of a message whose worker died holding it.
func (d *Delivery) abandon(worker string) bool {
	if !d.decide(transports.Release, journal.Abandoned) {
		return false
	}
	d.moreDetails().Worker = worker
	state := *d.state
	if !d.suspect() || state.Started {
		state.Crashes++
	}
	state.Redelivered, state.Started = true, false
	if state.Crashes < deadAfterCrashes {
		d.newState = state.Encode()
	} else {
		d.bury(state, fmt.Errorf("the worker crashed %d times while it held this message, the last %d with nothing else running",
			state.Crashes, deadAfterCrashes-aloneAfterCrashes))
	}
	return true
}
