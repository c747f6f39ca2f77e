// Package grace lets the store calls of a fetch finish although the caller's deadline has passed. If they were cut
// short, a caller who polls with a timeout below the store's latency would never get a message.
package grace

import (
	"context"
	"errors"
	"time"
)

// Period is how long past a deadline the calls may go on, all together.
const Period = time.Second

type extendedKey struct{}

// Deadline gives the time by which calls for ctx must end, if it has a deadline.
func Deadline(ctx context.Context) (time.Time, bool) {
	deadline, ok := ctx.Deadline()
	if ok && ctx.Value(extendedKey{}) == nil {
		deadline = deadline.Add(Period)
	}
	return deadline, ok
}

// PastDeadline gives a context that ends at Deadline, or at once if ctx is cancelled before its own.
func PastDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := Deadline(ctx)
	if !ok {
		return ctx, func() {}
	}
	extended, cancel := context.WithDeadline(context.WithValue(context.WithoutCancel(ctx), extendedKey{}, true), deadline)
	stop := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})
	return extended, func() {
		stop()
		cancel()
	}
}
