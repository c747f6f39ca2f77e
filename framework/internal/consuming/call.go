package consuming

import (
	"context"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/wait"
)

// largeSends is the size above which a message's sends on acknowledgement must not pile up in memory.
const largeSends = 32 << 10

// run takes one delivery through its handler, on a goroutine of the pool.
func (r *runner) run(d *Delivery) {
	defer r.left(d)
	s, en := r.source, r.source.engine
	if d.startOrder != nil && d.startOrder.from != nil {
		wait.For(s.fetching, d.startOrder.from)
	}
	if d.startOrder != nil && !d.inLine.Swap(false) {
		return // it was withdrawn
	}
	switch isolation := &en.suspects.isolation; {
	case d.state.Crashes < aloneAfterCrashes:
		isolation.enter()
		defer isolation.leave()
	case isolation.begin(s.fetching, d):
		defer isolation.end()
	default:
		d.postpone(en.Lease)
		return
	}
	switch {
	case s.fetching.Err() != nil || d.Err() != nil:
		d.handBack()
	case d.tenantIsHeld():
		d.handBack()
		r.handBackWaiting() // or its tenant's later ones would overtake it when the hold ends
	case d.prepare(s.fetching):
		r.call(d)
	}
}

// prepare does what must come just before user code sees the message. If it reports false, d has its verdict.
func (d *Delivery) prepare(ctx context.Context) bool {
	ready, err := d.makeReady(ctx)
	if err != nil {
		d.handBack()
	}
	return ready
}

// makeReady is prepare, but after an error it is for the caller to hand d back.
func (d *Delivery) makeReady(ctx context.Context) (ready bool, err error) {
	if cause := d.decode(); cause != nil {
		d.buryDamaged(cause)
		return false, nil //nolint:nilerr // the dead letter has the error
	}
	if d.stored.BodyRef != "" {
		err = d.loadBody(ctx)
	}
	if err == nil && d.suspect() {
		err = d.markStarted(ctx)
	}
	switch {
	case err != nil:
	case d.Message.Body == nil && d.stored.BodyRef != "":
		d.buryDamaged(client.ErrBodyGone)
	case d.expired():
		d.expire()
	default:
		d.runningSince.Store(int64(wait.Monotonic()))
		return true, nil
	}
	return false, err
}

func (r *runner) call(d *Delivery) {
	s := r.source
	ctx := d.tracedContext()
	var op *telemetry.Operation
	if s.binding.BatchSize == 0 { // else these belong to the batch, and begin with it
		ctx, op = s.telemetry.StartProcess(ctx, d.Message)
		var cancel context.CancelFunc
		ctx, cancel = s.withTimeout(ctx)
		defer cancel()
	}
	if op != nil || d.traced != nil {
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
	err = scope.Readable(r.handler.OnMessage(ctx, d.Message))
	returned = true
}

func (r *runner) finish(d *Delivery, err error) {
	d.Message = nil
	// The slot stays taken until the outcome is stored if that has large sends, or is a suspect's, which the next
	// crash must not find unsettled.
	var done chan error
	d.mu.Lock()
	if d.onAckSize.Bytes > largeSends || d.suspect() {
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
