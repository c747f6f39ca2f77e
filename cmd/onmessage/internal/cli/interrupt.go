package cli

import (
	"bytes"
	"context"
	"io"
)

// interruptibly stops waiting for a read or write of a standard stream, which cannot be cancelled, when ctx ends.
func interruptibly[T any](ctx context.Context, call func() (T, error)) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// interruptibleWriter gives up on a reader that has stalled once ctx has ended. One that still reads gets everything.
type interruptibleWriter struct {
	ctx context.Context
	to  io.Writer
}

func (w interruptibleWriter) Write(p []byte) (int, error) {
	ctx, cancel := lingering(w.ctx)
	defer cancel()
	p = bytes.Clone(p) // the write may outlive this call
	n, err := interruptibly(ctx, func() (int, error) { return w.to.Write(p) })
	if err != nil && ctx.Err() != nil {
		err = w.ctx.Err() // the cause is the interrupt, and not the end of its grace
	}
	return n, err
}
