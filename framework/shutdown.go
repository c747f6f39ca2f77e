package framework

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/consuming"
	"github.com/onmessage/onmessage/internal/wait"
)

// ShutdownError says what a Shutdown that ran out of time did not finish. Nothing is lost either way.
type ShutdownError struct {
	// Cancelled counts the handlers that were still running at the deadline.
	Cancelled int
	// Unsettled counts the messages that could not be settled or handed back. They run again after the lease.
	Unsettled int
	// Undeleted counts the non-durable subscriptions that are left for another App to delete.
	Undeleted int
}

func (e *ShutdownError) Error() string {
	text := fmt.Sprintf("shutdown ran out of time: %d handlers were cancelled, and %d messages were left for other workers to take over",
		e.Cancelled, e.Unsettled)
	if e.Undeleted > 0 {
		text += fmt.Sprintf("; %d non-durable subscriptions were left for them to delete", e.Undeleted)
	}
	return text
}

// Unwrap gives context.DeadlineExceeded.
func (e *ShutdownError) Unwrap() error { return context.DeadlineExceeded }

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
	if !wait.For(ctx, a.stopped) {
		return ctx.Err()
	}
	return nil
}

func (a *App) shutdown(ctx context.Context) error {
	close(a.draining)
	a.stopServices(ctx)
	a.client.Fetching.Cancel(ErrClosed)
	// A Start under way has just been cancelled, and what it opened is closed below.
	waiting, cancel := wait.PastEnd(ctx, consuming.StopGrace, 0)
	if a.starting.Lock(waiting) == nil {
		a.starting.Unlock()
	}
	cancel()
	a.mu.Lock()
	stopObserving := a.stopObserving
	a.mu.Unlock()

	report := ShutdownError{Cancelled: a.consumers.Drain(ctx)}
	settling, cancel := wait.PastEnd(ctx, consuming.SettleGrace, a.config.ShutdownTimeout)
	report.Unsettled = a.consumers.SettleAll(settling)
	cancel()

	hooks, cancel := wait.PastEnd(ctx, consuming.StopGrace, 0)
	errs := a.consumers.RunStopHooks(hooks)
	a.mu.Lock()
	onStop := a.onStop
	a.mu.Unlock()
	errs = append(errs, client.RunHooks(hooks, onStop))
	cancel()

	leaving, cancel := wait.PastEnd(ctx, consuming.StopGrace, a.config.Lease)
	// Closing ends the reads that a frozen store would leave hanging.
	defer context.AfterFunc(leaving, func() { _ = a.client.Store.Close() })()
	if stopObserving != nil {
		errs = append(errs, stopObserving())
	}
	report.Undeleted = a.consumers.CloseAll(leaving)
	a.client.Storing.Cancel(ErrClosed)
	errs = append(errs, a.client.Store.Close())
	a.client.Warnings.Flush()
	wait.For(leaving, a.client.Storing.Ended())
	cancel()
	if report != (ShutdownError{}) {
		errs = append(errs, &report)
	}
	return errors.Join(errs...)
}

// stopServices leaves half of the time to the drain, so that a function that will not return cannot use it all up.
func (a *App) stopServices(ctx context.Context) {
	a.services.Cancel(context.Canceled)
	limit := a.config.ShutdownTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = time.Until(deadline)
	}
	ctx, cancel := context.WithTimeout(ctx, limit/2)
	defer cancel()
	if !wait.For(ctx, a.services.Ended()) && limit > 0 {
		a.client.Log.Warn("a function given to Go has not returned; draining without it")
	}
}
