package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/internal/telemetry"
	"github.com/onmessage/onmessage/transports"
)

// Past its deadline, Shutdown gives each remaining step a moment. Together they stay under 1.5 s.
const (
	cancelGrace = 300 * time.Millisecond
	settleGrace = 600 * time.Millisecond
	stopGrace   = 250 * time.Millisecond
)

var errStarted = errors.New("start: the App has already started")

var errShutdown = fmt.Errorf("the shutdown deadline passed: %w", context.Canceled)

// ShutdownError says what a Shutdown that ran out of time did not finish. Nothing is lost either way.
type ShutdownError struct {
	// Cancelled counts the handlers that were still running at the deadline.
	Cancelled int
	// Unsettled counts the messages that could not be settled or handed back. They run again after the lease.
	Unsettled int
}

func (e *ShutdownError) Error() string {
	return fmt.Sprintf("shutdown ran out of time: %d handlers were cancelled, and %d messages were left for other workers to take over",
		e.Cancelled, e.Unsettled)
}

// Unwrap gives context.DeadlineExceeded.
func (e *ShutdownError) Unwrap() error { return context.DeadlineExceeded }

// Start reports every bad binding and schedule. On nil, subscriptions exist and handlers run. ctx bounds the
// start only. After an error nothing runs, and Start may be called again.
func (a *App) Start(ctx context.Context) error {
	if err := a.starting.take(ctx); err != nil {
		return err
	}
	defer a.starting.release()
	a.mu.Lock()
	state, registered, schedules := a.state, slices.Clone(a.registered), slices.Clone(a.schedules)
	errs := []error{a.configErr}
	for i, m := range a.middleware {
		if m == nil {
			errs = append(errs, fmt.Errorf("middleware %d given to Use is nil", i))
		}
	}
	a.mu.Unlock()
	switch state {
	case started:
		return errStarted
	case stopping:
		return fmt.Errorf("start: %w", ErrClosed)
	}
	for _, r := range registered {
		errs = append(errs, r.err)
	}
	for _, s := range schedules {
		errs = append(errs, s.err)
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}

	ctx, cancel := a.fetching.bound(ctx)
	defer cancel()
	if err := a.listSchedules(ctx, schedules); err != nil {
		return err
	}
	if err := a.startHandlers(ctx, registered); err != nil {
		return err
	}
	a.undeclared.Store(false)
	a.startJanitor()
	stopObserving, err := a.telemetry.Observe(a.readGauges)
	if err != nil {
		a.log.Warn("gauges will be missing", "error", err)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopObserving = stopObserving
	if a.state == stopping {
		return fmt.Errorf("start: %w", ErrClosed)
	}
	a.state = started
	for _, s := range schedules {
		a.fetching.Go(s.run)
	}
	for _, fn := range a.pendingGo {
		a.startService(fn)
	}
	return nil
}

func (a *App) startHandlers(ctx context.Context, registered []*registration) error {
	sources := make([]*source, len(registered))
	for i, r := range registered {
		sources[i] = a.bindingSource(r.binding, batchSize(r.handler))
	}
	if err := a.open(ctx, sources...); err != nil {
		return err
	}
	a.undeclared.Store(false) // handlers may send as soon as they run, while Start still holds its lock
	a.mu.Lock()
	middleware := slices.Clone(a.middleware)
	a.mu.Unlock()
	for i, r := range registered {
		runner := newRunner(sources[i], r.handler, middleware)
		a.mu.Lock()
		a.runners = append(a.runners, runner)
		a.mu.Unlock()
		a.fetching.Go(runner.feed)
		if q := sources[i].queue; a.usesOutboxes() && !q.Temporary() {
			a.forward(outboxOf(q.Destination)) // from the start, to take over at once from a forwarder that dies
		}
	}
	return nil
}

// Run starts the App unless it has started, waits until ctx ends or a function given to Go fails, and shuts down within
// ShutdownTimeout. It returns nil after a clean stop.
func (a *App) Run(ctx context.Context) error {
	err := a.Start(ctx)
	if err == nil || errors.Is(err, errStarted) {
		err = nil
		select {
		case <-ctx.Done():
		case <-a.draining:
		case err = <-a.failed:
		}
	} else if errors.Is(ctx.Err(), context.Canceled) && errors.Is(err, context.Canceled) {
		err = nil
	}
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.config.ShutdownTimeout)
	defer cancel()
	stopErr := a.Shutdown(deadline)
	if err == nil {
		select {
		case err = <-a.failed:
		default:
			return stopErr
		}
	}
	return errors.Join(err, stopErr)
}

// Shutdown stops fetching, hands back unstarted messages, and lets running handlers finish until ctx ends. Then it
// cancels them, hands their messages back, and returns a *ShutdownError. Either way it releases everything, the
// transport included. It is fine without Start, or twice.
func (a *App) Shutdown(ctx context.Context) error {
	a.mu.Lock()
	first := a.state != stopping
	a.state = stopping
	a.mu.Unlock()
	if first {
		a.stopErr = a.shutdown(ctx)
		close(a.stopped)
		return a.stopErr
	}
	if !waitFor(ctx, a.stopped) {
		return ctx.Err()
	}
	return nil
}

func (a *App) shutdown(ctx context.Context) error {
	close(a.draining)
	a.stopServices(ctx)
	a.fetching.cancel(ErrClosed)
	// A Start under way has just been cancelled, and what it opened is closed below.
	waiting, cancel := graceAfter(ctx, stopGrace, 0)
	if a.starting.take(waiting) == nil {
		a.starting.release()
	}
	cancel()
	a.mu.Lock()
	runners, stopObserving := a.runners, a.stopObserving
	a.mu.Unlock()

	report := ShutdownError{Cancelled: a.drain(ctx, runners)}
	a.handling.cancel(errShutdown)
	settling, cancel := graceAfter(ctx, settleGrace, a.config.ShutdownTimeout)
	report.Unsettled = a.settleAll(settling)
	cancel()

	hooks, cancel := graceAfter(ctx, stopGrace, 0)
	errs := a.runStopHooks(hooks)
	cancel()

	leaving, cancel := graceAfter(ctx, stopGrace, a.config.Lease)
	// Closing ends the reads that a frozen store would leave hanging.
	defer context.AfterFunc(leaving, func() { _ = a.store.Close() })()
	if stopObserving != nil {
		errs = append(errs, stopObserving())
	}
	a.closeSources(leaving, a.members.all()...)
	a.storing.cancel(ErrClosed)
	errs = append(errs, a.store.Close())
	a.hooks.close()
	waitFor(leaving, a.storing.ended())
	cancel()
	if report != (ShutdownError{}) {
		errs = append(errs, &report)
	}
	return errors.Join(errs...)
}

// stopServices leaves half of the time to the drain, so that a function that will not return cannot use it all up.
func (a *App) stopServices(ctx context.Context) {
	a.services.cancel(context.Canceled)
	limit := a.config.ShutdownTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = time.Until(deadline)
	}
	ctx, cancel := context.WithTimeout(ctx, limit/2)
	defer cancel()
	if !waitFor(ctx, a.services.ended()) && limit > 0 {
		a.log.Warn("a function given to Go has not returned; draining without it")
	}
}

// drain waits for the handlers, and reports how many it had to cancel.
func (a *App) drain(ctx context.Context, runners []*runner) (cancelled int) {
	var finished []<-chan struct{}
	for _, r := range runners {
		finished = append(finished, r.stop())
	}
	a.suspects.handBackWaiting()
	all := func(ctx context.Context) bool {
		return !slices.ContainsFunc(finished, func(done <-chan struct{}) bool { return !waitFor(ctx, done) })
	}
	if all(ctx) {
		return 0
	}
	for _, r := range runners {
		cancelled += r.source.activity().running
	}
	a.handling.cancel(errShutdown)
	grace, cancel := context.WithTimeout(context.Background(), cancelGrace)
	defer cancel()
	all(grace)
	return cancelled
}

// settleAll hands back all that is still held, waits for every outcome to be stored, and reports how many were not.
func (a *App) settleAll(ctx context.Context) (unsettled int) {
	settle := func(outboxes bool) {
		sources := slices.DeleteFunc(a.members.all(), func(s *source) bool { return (s.queue.Subscription == outboxName) != outboxes })
		for _, s := range sources {
			s.handBackAll()
		}
		for _, s := range sources {
			unsettled += s.waitSettled(ctx)
		}
	}
	waitFor(ctx, a.fetching.ended())
	waitFor(ctx, a.handling.ended())
	settle(false)
	a.flushOutboxes(ctx)
	settle(true)
	return unsettled
}

func (a *App) runStopHooks(ctx context.Context) (errs []error) {
	a.mu.Lock()
	hooks := a.onStop
	a.mu.Unlock()
	for _, fn := range slices.Backward(hooks) {
		errs = append(errs, protect(func() error { return fn(ctx) }))
	}
	return errs
}

func (a *App) readGauges(ctx context.Context) []telemetry.Reading {
	a.mu.Lock()
	runners := a.runners
	a.mu.Unlock()
	readings, queues := make([]telemetry.Reading, len(runners)), make([]transports.Queue, len(runners))
	for i, r := range runners {
		s := r.source
		readings[i] = telemetry.Reading{Consumer: s.telemetry, Busy: s.busySlots(s.activity()), Size: s.binding.Concurrency}
		queues[i] = s.queue
	}
	if a.inspector == nil {
		return readings
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	stats, err := a.inspector.Stats(ctx, queues)
	if err != nil {
		return readings
	}
	for i := range stats {
		readings[i].Stats, readings[i].OldestAge = &stats[i], a.ageOf(stats[i].OldestReady)
	}
	return readings
}

// ageOf gives the time since a moment on the store's clock, or 0 if there is no moment.
func (a *App) ageOf(millis int64) time.Duration {
	if millis == 0 {
		return 0
	}
	return max(a.store.Now().Sub(time.UnixMilli(millis)), 0)
}
