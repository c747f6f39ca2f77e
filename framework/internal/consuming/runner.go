package consuming

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/pool"
)

const (
	// staleAfter is how long a fetched message may wait for a slot before it goes back for other workers.
	staleAfter = 900 * time.Millisecond
	// replaceableStaleAfter is that in a queue with ReplaceKeys, since a send cannot replace what a worker holds.
	replaceableStaleAfter = 2 * prefetchTime
	// A fetch that brings less than it asked for, and less than shortFetch, has met no backlog.
	shortFetch = 64
)

// runner feeds one handler's pool from its source.
type runner struct {
	source  *Source
	handler handlers.Handler
	pool    *pool.Pool[*Delivery]
	pace    prefetcher
	// inTurn has each message wait for the one before it to find its place in a batch or a slot. That keeps their
	// order, and keeps a mixed handler's messages unstarted, so that they can go back.
	inTurn, mixed bool
	lastStarted   chan struct{}

	// active counts what is in the pool, waiting or running: messages, or groups if a limit counts those.
	active atomic.Int64
	// room is raised when active is at refillAt or below.
	refillAt atomic.Int64
	room     wait.Signal

	fed chan struct{} // closed when feed has returned

	staleTimer    *time.Timer
	metReplaceKey atomic.Bool
	watching      atomic.Bool
	mu            sync.Mutex
	interrupt     context.CancelFunc // makes feed hand back what waits
}

func newRunner(s *Source, h handlers.Handler, middleware []handlers.Middleware) *runner {
	mixed := scope.Mixed(h)
	for _, wrap := range slices.Backward(middleware) {
		h = wrap(h)
	}
	r := &runner{source: s, handler: h, room: wait.NewSignal(), fed: make(chan struct{}), interrupt: func() {}}
	r.mixed, r.inTurn = mixed, mixed || s.binding.BatchSize > 0 && s.binding.Concurrency == 1
	if b := &s.binding; b.Pool == nil {
		r.pool = pool.New(s.slotCount(), r.run)
	} else {
		r.pool = pool.NewIn(b.Pool, b.Weight, s.slotCount(), r.run, func(slots, items int) {
			if items < slots || int64(items) <= r.refillAt.Load() {
				r.room.Raise()
			}
		})
	}
	r.pace = prefetcher{slots: s.slotCount() / s.groupSize(), part: 1, enabled: s.binding.prefetches()}
	r.staleTimer = time.AfterFunc(time.Hour, r.checkStale)
	return r
}

// feed fetches until fetching ends.
func (r *runner) feed(fetching context.Context) {
	defer close(r.fed)
	defer r.staleTimer.Stop()
	for fetching.Err() == nil {
		ctx, cancel := context.WithCancel(fetching)
		r.mu.Lock()
		r.interrupt = cancel
		r.mu.Unlock()
		for backlog := false; r.waitForRoom(ctx, backlog); {
			enough := min(r.wanted(), shortFetch)
			deliveries, _ := r.source.next(ctx, ctx, r.wanted, r.idle)
			if backlog = len(deliveries) >= enough; len(deliveries) > 0 {
				r.dispatch(deliveries)
			}
			if len(deliveries) == 1 {
				runtime.Gosched() // so that its handler need not wait for the next fetch to be on its way
			}
		}
		cancel()
		r.idle(false)
		// The next fetch waits for this, so that nothing overtakes what goes back.
		r.source.mu.Lock()
		r.pace.reset(&r.source.work)
		r.source.mu.Unlock()
		_ = settleTogether(fetching, r.withdraw(), (*Delivery).interrupt)
	}
}

// With no backlog, waitForRoom waits for a free slot. What comes until then is better left in the store, where another
// worker can take it and a send can replace it.
func (r *runner) waitForRoom(ctx context.Context, backlog bool) bool {
	s := r.source
	if r.mixed && r.lastStarted != nil {
		wait.For(ctx, r.lastStarted) // the pool has room for full batches, which says nothing of the other routes
	}
	for ctx.Err() == nil {
		var sharedLoad int
		if shared := s.binding.Pool; shared != nil {
			r.pace.slots, sharedLoad = r.pool.Expect(true)
			r.pace.part = float64(r.pace.slots) / float64(shared.Size())
		}
		s.mu.Lock()
		held := s.count
		r.pace.observe(&s.work)
		s.mu.Unlock()
		r.refillAt.Store(int64(r.pace.refillAt(backlog)))
		wake := r.room
		if held >= r.pace.target()*s.groupSize()+maxUnsettled {
			wake = s.settled
			r.idle(false)
		} else if max(r.active.Load(), int64(sharedLoad)) <= r.refillAt.Load() {
			return true
		}
		wait.For(ctx, wake)
	}
	return false
}

// idle says that no more messages will come for now.
func (r *runner) idle(paused bool) {
	if r.source.binding.Pool != nil {
		r.pool.Expect(false)
	}
	if paused {
		r.handBackWaiting()
	}
}

// wanted gives how many messages the next fetch should bring.
func (r *runner) wanted() int {
	size := r.source.groupSize()
	most := max(maxFetch/size, 1)
	if r.mixed {
		most = min(most, max(r.source.binding.BatchSize, r.source.binding.Concurrency))
	}
	return min(max(r.pace.target()-int(r.active.Load()), 1), most) * size
}

func (r *runner) dispatch(deliveries []*Delivery) {
	var units int64
	var group *callGroup
	deliveries = slices.DeleteFunc(deliveries, func(d *Delivery) bool {
		if codec.HasReplaceKey(&d.stored.Entry) && !r.metReplaceKey.Swap(true) {
			r.watching.Store(false) // so that submit sets the timer anew
		}
		if d.suspect() {
			r.source.engine.suspects.add(r, d)
			return true
		}
		if d.group == nil || d.group != group {
			units++
		}
		if group = d.group; r.inTurn {
			d.inLine.Store(true)
			d.startOrder = &startOrder{from: r.lastStarted, to: make(chan struct{})}
			r.lastStarted = d.startOrder.to
		}
		return false
	})
	r.active.Add(units)
	r.submit(deliveries...)
}

func (r *runner) submit(deliveries ...*Delivery) {
	if !r.pool.Submit(deliveries...) {
		for _, d := range deliveries {
			d.handBack()
			r.left(d)
		}
	} else if !r.watching.Swap(true) {
		r.staleTimer.Reset(r.patience())
	}
}

func (r *runner) patience() time.Duration {
	if r.metReplaceKey.Load() {
		return replaceableStaleAfter
	}
	return staleAfter
}

func (r *runner) checkStale() {
	r.watching.Store(false)
	oldest, ok := r.oldestWaiting()
	if !ok {
		return
	}
	if waited := wait.Monotonic() - oldest.fetchedAt; waited >= r.patience() {
		r.handBackWaiting()
	} else if !r.watching.Swap(true) {
		r.staleTimer.Reset(r.patience() - waited)
	}
}

func (r *runner) oldestWaiting() (*Delivery, bool) {
	if r.inTurn {
		for _, d := range r.source.snapshot() {
			if d.inLine.Load() {
				return d, true
			}
		}
	}
	return r.pool.Oldest()
}

// handBackWaiting has feed hand back the messages that have not started, if there are any.
func (r *runner) handBackWaiting() {
	if _, ok := r.oldestWaiting(); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.interrupt()
	}
}

// withdraw takes the messages that have not started out of the pool.
func (r *runner) withdraw() []*Delivery {
	waiting := r.pool.Withdraw()
	for _, d := range waiting {
		d.inLine.Store(false)
		r.left(d)
	}
	if r.inTurn {
		// Newest first, so that none starts after an earlier one was taken.
		for _, d := range slices.Backward(r.source.snapshot()) {
			if d.inLine.Swap(false) {
				waiting = append(waiting, d)
			}
		}
	}
	return waiting
}

// stop hands back what has not started. The channel is closed when the running handlers have returned.
func (r *runner) stop() <-chan struct{} {
	finished := r.pool.Close()
	for _, d := range r.withdraw() {
		d.handBack()
	}
	return finished
}

// left accounts for a delivery that is no longer in the pool.
func (r *runner) left(d *Delivery) {
	d.Placed()
	switch {
	case d.suspect():
		r.source.engine.suspects.next()
	case d.group != nil && d.group.unfinished.Add(-1) > 0:
	case r.active.Add(-1) <= r.refillAt.Load():
		r.room.Raise()
	}
}
