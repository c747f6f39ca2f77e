package consuming

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Receiver takes messages from a source when asked.
type Receiver struct {
	source *Source
	// mutex lets one call wait on the source at a time, since a wake-up reaches only one.
	mutex wait.Mutex
	// goingBack is what the last fetch took and could not return. The next fetch waits for it, under mutex.
	goingBack submission
	open      context.Context
	cancel    context.CancelFunc
}

// OpenReceiver attaches to a queue.
func (en *Engine) OpenReceiver(ctx context.Context, b Binding) (*Receiver, error) {
	r := &Receiver{source: en.NewSource(b), mutex: wait.NewMutex()}
	if err := en.Open(ctx, r.source); err != nil {
		return nil, err
	}
	r.open, r.cancel = context.WithCancel(en.Fetching.Ctx)
	return r, nil
}

// Receive blocks until there is a message, and gives up to limit of those that are ready.
func (r *Receiver) Receive(ctx context.Context, limit int) ([]*Delivery, error) {
	began := time.Now()
	deliveries := r.next(ctx, min(limit, maxFetch))
	switch {
	case r.open.Err() != nil:
		submitTogether(deliveries, (*Delivery).interruptUnseen)
		return nil, fmt.Errorf("receive: %w", transports.ErrClosed)
	case len(deliveries) == 0:
		return nil, ctx.Err()
	}
	carried := make([]telemetry.Carried, len(deliveries))
	for i, d := range deliveries {
		carried[i] = d.carried()
	}
	r.source.telemetry.Received(ctx, began, carried)
	return deliveries, nil
}

// next returns nothing only once ctx has ended or the receiver is closed.
func (r *Receiver) next(ctx context.Context, limit int) (deliveries []*Delivery) {
	ctx, cancel := wait.Either(ctx, r.open)
	defer cancel()
	// A deadline ends the wait for a message, and leaves the store calls time to finish. Close ends both.
	calls := ctx
	if _, ok := ctx.Deadline(); ok {
		extended, endGrace := wait.PastDeadline(ctx)
		defer endGrace()
		var endCalls context.CancelFunc
		calls, endCalls = wait.Either(extended, r.open)
		defer endCalls()
	}
	if r.mutex.Lock(ctx) == nil {
		defer r.mutex.Unlock()
	}
	for len(deliveries) == 0 && ctx.Err() == nil && r.open.Err() == nil {
		_ = r.goingBack.wait(calls)
		deliveries, _ = r.source.next(ctx, calls, func() int { return limit }, nil)
		deliveries = r.prepare(calls, deliveries)
	}
	return deliveries
}

// prepare gives the deliveries that the caller may have. From the first that is too much or cannot be read in time,
// all go back, so that none overtakes another.
func (r *Receiver) prepare(ctx context.Context, deliveries []*Delivery) []*Delivery {
	type result struct {
		ready bool
		err   error
	}
	results := make([]result, len(deliveries))
	var loading sync.WaitGroup
	end := 0
	for size := 0; end < len(deliveries) && size < 2*message.MaxBodyBytes; end++ {
		d, res := deliveries[end], &results[end]
		size += int(d.stored.BodySize)
		switch {
		case d.suspect() && !r.source.engine.suspects.admit(d):
		case d.stored.BodyRef != "": // side by side, so that they share round trips
			loading.Go(func() { res.ready, res.err = d.makeReady(ctx) })
		default:
			res.ready, res.err = d.makeReady(ctx)
		}
	}
	loading.Wait()
	if failed := slices.IndexFunc(results, func(res result) bool { return res.err != nil }); failed >= 0 {
		end = failed
	}
	if end < len(deliveries) {
		r.goingBack = submitTogether(deliveries[end:], (*Delivery).interruptUnseen)
	}
	prepared := deliveries[:0]
	for i, d := range deliveries[:end] {
		if results[i].ready {
			prepared = append(prepared, d)
		}
	}
	return prepared
}

// interruptUnseen is interrupt for a message that was made ready, and that no caller got.
func (d *Delivery) interruptUnseen() bool {
	d.runningSince.Store(0)
	return d.interrupt()
}

// Close hands back what is not settled, and ends the calls that wait.
func (r *Receiver) Close() error {
	s := r.source
	en := s.engine
	r.cancel()
	if s.closed.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(en.Storing.Ctx, en.Lease)
	defer cancel()
	if r.mutex.Lock(ctx) == nil {
		defer r.mutex.Unlock()
	}
	s.handBackAll()
	unsettled := s.waitSettled(ctx)
	en.closeSources(ctx, s)
	if unsettled > 0 {
		return fmt.Errorf("close receiver: %w; %d messages come back after the lease", transports.ErrUnreachable, unsettled)
	}
	return nil
}

// HandlerContext gives what a handler's context would be.
func (d *Delivery) HandlerContext() context.Context {
	ctx := d.tracedContext()
	d.noteTrace(ctx)
	return ctx
}

// Settle acts as if a handler had returned err, and waits until that is stored.
func (d *Delivery) Settle(ctx context.Context, err error) error {
	done := make(chan error, 1)
	if !d.conclude(scope.Readable(err), done) {
		return d.alreadySettled()
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *Delivery) alreadySettled() error {
	return fmt.Errorf("message %v was already settled or handed back: %w", d.stored.ID, ErrMovedOn)
}
