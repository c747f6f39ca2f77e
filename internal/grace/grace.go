// Package grace lets the store calls of a fetch finish although the caller's deadline has passed. If they were cut
// short, a caller who polls with a timeout below the store's latency would never get a message.
package grace

import (
	"context"
	"errors"
	"time"
)

// Period is how long past a deadline the calls may go on.
const Period = 500 * time.Millisecond

// PastDeadline gives a context that ends Period after ctx's deadline, or at once if ctx is cancelled before it.
func PastDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, func() {}
	}
	extended, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(Period))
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
