package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

const (
	chunkBytes = 4 << 20
	// bytesInFlight bounds what this process and the store hold. A file counts as minWeight at least.
	bytesInFlight = 128 << 20
	minWeight     = 128 << 10
)

// hashAll gives each file its digest, or the reason why it could not be read.
func hashAll(ctx context.Context, app *framework.App, files []*file) error {
	group, running := errgroup.WithContext(ctx)
	room := semaphore.NewWeighted(bytesInFlight)
	for _, f := range files {
		if f.err != nil {
			continue
		}
		weight := min(max(f.size, minWeight), chunkBytes)
		if err := room.Acquire(running, weight); err != nil {
			group.Go(func() error { return err })
			break
		}
		group.Go(func() error {
			defer room.Release(weight)
			return hashFile(running, app, f)
		})
	}
	return group.Wait()
}

func hashFile(ctx context.Context, app *framework.App, f *file) error {
	var state string
	for offset := int64(0); ; offset += chunkBytes {
		body, ok := f.read(offset, min(chunkBytes, f.size-offset))
		if !ok {
			return nil
		}
		m, more := message.Bytes(body), offset+chunkBytes < f.size
		m.Properties = map[string]any{stateProperty: state, moreProperty: more}
		reply, err := app.Request(ctx, chunks, m)
		if err != nil {
			return fmt.Errorf("hash %q: %w", f.name, err)
		}
		if !more {
			f.digest = reply.Text()
			return nil
		}
		state = reply.Text()
	}
}
