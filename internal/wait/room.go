package wait

import (
	"context"
	"errors"
	"time"
)

// ErrNeverFits marks a batch that is larger than its queue's depth limit, for which no wait would help.
var ErrNeverFits = errors.New("so it can never fit")

type roomKey struct{}

// ForRoomAtMost has the sends with the new context wait only d for room in a full queue, and as long as ever for the store.
func ForRoomAtMost(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, roomKey{}, d)
}

// RoomDeadline gives the end of a wait for room that begins now, in a send that ends at deadline.
func RoomDeadline(ctx context.Context, deadline time.Time) time.Time {
	if d, limited := ctx.Value(roomKey{}).(time.Duration); limited && d < time.Until(deadline) {
		return time.Now().Add(d)
	}
	return deadline
}
