package framework

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/telemetry"
	"github.com/onmessage/onmessage/pool"
)

// staleAfter is how long a fetched message may wait for a slot before it goes back for other workers.
const staleAfter = 900 * time.Millisecond

// runner feeds one handler's pool from its source.
type runner struct {
	source    *source
	handler   handlers.Handler
	pool      *pool.Pool[*delivery]
	pace      prefetcher
	lastBaton chan struct{}

	// active counts what is in the pool, waiting or running: messages, or groups if a limit counts those.
	active atomic.Int64
	// room is raised when active is at refillAt or below.
	refillAt atomic.Int64
	room     signal

	staleTimer *time.Timer
	watching   atomic.Bool
	mu         sync.Mutex
	interrupt  context.CancelFunc // makes feed hand back what waits
}

func batchSize(h handlers.Handler) int {
	if batching, ok := h.(scope.Batching); ok {
		return batching.BatchSize()
	}
	return 0
}

func newRunner(s *source, h handlers.Handler, shared []handlers.Middleware) *runner {
	for _, wrap := range slices.Backward(slices.Concat(shared, s.binding.Middleware)) {
		h = wrap(h)
	}
	r := &runner{source: s, handler: h, room: newSignal(), interrupt: func() {}}
	r.pool = pool.New(s.slotCount(), r.run)
	// What a limit let through must start at once.
	r.pace = prefetcher{slots: s.slotCount() / s.groupSize(), enabled: !s.binding.limited()}
	r.staleTimer = time.AfterFunc(time.Hour, r.checkStale)
	return r
}

// feed fetches for as long as the App does.
func (r *runner) feed(fetching context.Context) {
	defer r.staleTimer.Stop()
	for fetching.Err() == nil {
		ctx, cancel := context.WithCancel(fetching)
		r.mu.Lock()
		r.interrupt = cancel
		r.mu.Unlock()
		for r.waitForRoom(ctx) {
			deliveries, _ := r.source.next(ctx, r.wanted, r.handBackWaiting)
			r.dispatch(deliveries)
		}
		cancel()
		// The next fetch waits for this, so that nothing overtakes what goes back.
		r.source.mu.Lock()
		r.pace.reset(&r.source.work)
		r.source.mu.Unlock()
		_ = settleTogether(fetching, r.withdraw(), (*delivery).interrupt)
	}
}

func (r *runner) waitForRoom(ctx context.Context) bool {
	s := r.source
	for ctx.Err() == nil {
		s.mu.Lock()
		held := s.count
		r.pace.observe(&s.work)
		s.mu.Unlock()
		r.refillAt.Store(int64(r.pace.refillAt()))
		wake := r.room
		if held >= r.pace.target()*s.groupSize()+maxUnsettled {
			wake = s.settled
		} else if r.active.Load() <= r.refillAt.Load() {
			return true
		}
		waitFor(ctx, wake)
	}
	return false
}

// wanted gives how many messages the next fetch should bring.
func (r *runner) wanted() int {
	size := r.source.groupSize()
	return min(max(r.pace.target()-int(r.active.Load()), 1), max(maxFetch/size, 1)) * size
}

func (r *runner) dispatch(deliveries []*delivery) {
	var units int64
	var group *callGroup
	deliveries = slices.DeleteFunc(deliveries, func(d *delivery) bool {
		if d.suspect() {
			r.source.app.suspects.add(r, d)
			return true
		}
		if d.group == nil || d.group != group {
			units++
		}
		if group = d.group; r.source.batchSize > 0 && r.source.binding.Concurrency == 1 {
			d.baton = &baton{from: r.lastBaton, to: make(chan struct{})}
			r.lastBaton = d.baton.to
		}
		return false
	})
	r.active.Add(units)
	r.submit(deliveries...)
}

func (r *runner) submit(deliveries ...*delivery) {
	if !r.pool.Submit(deliveries...) {
		for _, d := range deliveries {
			d.handBack()
			r.left(d)
		}
	} else if !r.watching.Swap(true) {
		r.staleTimer.Reset(staleAfter)
	}
}

func (r *runner) checkStale() {
	r.watching.Store(false)
	oldest, ok := r.pool.Oldest()
	if !ok {
		return
	}
	if waited := monotonic() - oldest.fetchedAt; waited >= staleAfter {
		r.handBackWaiting()
	} else if !r.watching.Swap(true) {
		r.staleTimer.Reset(staleAfter - waited)
	}
}

// handBackWaiting has feed hand back the messages that have not started, if there are any.
func (r *runner) handBackWaiting() {
	if _, ok := r.pool.Oldest(); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.interrupt()
	}
}

// withdraw takes the messages that have not started out of the pool.
func (r *runner) withdraw() []*delivery {
	waiting := r.pool.Withdraw()
	for _, d := range waiting {
		r.left(d)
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
func (r *runner) left(d *delivery) {
	d.Placed()
	switch {
	case d.suspect():
		r.source.app.suspects.next()
	case d.group != nil && d.group.unfinished.Add(-1) > 0:
	case r.active.Add(-1) <= r.refillAt.Load():
		r.room.raise()
	}
}

// run takes one delivery through its handler, on a goroutine of the pool.
func (r *runner) run(d *delivery) {
	defer r.left(d)
	a := r.source.app
	if d.baton != nil && d.baton.from != nil {
		waitFor(a.fetching.ctx, d.baton.from)
	}
	switch floor := &a.suspects.floor; {
	case d.state.Crashes < aloneAfterCrashes:
		floor.enter()
		defer floor.leave()
	case floor.clear(a.fetching.ctx, a.config.Lease):
		defer floor.reopen()
	default:
		d.postpone(a.config.Lease)
		return
	}
	if a.fetching.ctx.Err() != nil || d.Err() != nil {
		d.handBack()
	} else if d.prepare(a.fetching.ctx) {
		r.call(d)
	}
}

// prepare does what must come just before user code sees the message. If it reports false, d has its verdict.
func (d *delivery) prepare(ctx context.Context) bool {
	var err error
	if d.stored.BodyRef != "" {
		err = d.loadBody(ctx)
	}
	if err == nil && d.suspect() {
		err = d.markStarted(ctx)
	}
	switch {
	case err != nil:
		d.handBack()
	case d.message.Body == nil && d.stored.BodyRef != "":
		d.buryDamaged(errBodyGone)
	case d.expired():
		d.expire()
	default:
		d.runningSince.Store(int64(monotonic()))
		return true
	}
	return false
}

func (r *runner) call(d *delivery) {
	s := r.source
	ctx := s.telemetry.Extract(d, d.carrier)
	var op *telemetry.Operation
	if s.batchSize == 0 { // else these belong to the batch, and begin with it
		ctx, op = s.telemetry.StartProcess(ctx, d.message)
		var cancel context.CancelFunc
		ctx, cancel = s.withTimeout(ctx)
		defer cancel()
	}
	if op != nil || d.carrier != nil {
		d.noteTrace(ctx)
	}
	var err error
	returned := false
	defer func() {
		if !returned {
			err = handlers.Recovered(recover())
		}
		op.End(ctx, err)
		r.finish(d, err)
	}()
	err = scope.Readable(r.handler.OnMessage(ctx, d.message))
	returned = true
}

func (r *runner) finish(d *delivery, err error) {
	d.message = nil
	// The slot stays taken until the outcome is stored if that has large sends, which would pile up,
	// or is a suspect's, which the next crash must not find unsettled.
	var done chan error
	d.mu.Lock()
	if d.onAckBytes > smallBody || d.suspect() {
		done = make(chan error, 1)
	}
	d.mu.Unlock()
	if d.conclude(err, done) && done != nil {
		select {
		case <-done:
		case <-d.Done():
		}
	}
}
