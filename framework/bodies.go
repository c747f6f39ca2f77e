package framework

import (
	"context"
	"errors"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

// A large body is read only when its handler is about to start, so a backlog of them costs no memory.
const (
	loadsInFlight = 4
	loadBytes     = 8 << 20
)

var errBodyGone = errors.New("its body is missing from the store")

type bodyLoad struct {
	ctx    context.Context
	stored transports.Stored
	done   chan error
}

func (l *bodyLoad) weight() int { return int(l.stored.BodySize) }

func (a *App) flushLoads(loads []*bodyLoad) {
	loads = slices.DeleteFunc(loads, func(l *bodyLoad) bool { return l.ctx.Err() != nil })
	messages := make([]*transports.Stored, len(loads))
	for i, l := range loads {
		messages[i] = &l.stored
	}
	err := a.store.LoadBodies(a.storing.ctx, messages)
	for _, l := range loads {
		l.done <- err
	}
}

// loadBody fills in the message's body, riding out the store's failures until ctx ends.
func (d *delivery) loadBody(ctx context.Context) error {
	s := d.source()
	for failures := 1; ; failures++ {
		load := &bodyLoad{ctx: ctx, stored: d.stored, done: make(chan error, 1)}
		s.lanes.loads.Add(load)
		select {
		case err := <-load.done:
			if err == nil {
				d.message.Body = load.stored.Body
				return nil
			}
			s.app.warnings.trouble("reading a body failed; trying again", "queue", s.queue.String(), "error", err)
		case <-ctx.Done():
		}
		if !sleep(ctx, retryPause(failures), nil) {
			return ctx.Err()
		}
	}
}

// withBodies yields runs of messages with their bodies loaded, a few MiB at a time.
func (a *App) withBodies(ctx context.Context, messages []*transports.Stored, use func([]*transports.Stored) error) error {
	for len(messages) > 0 {
		var apart []*transports.Stored
		n := 0
		for size := 0; n < len(messages) && size < prefetchBytes; n++ {
			if m := messages[n]; m.BodyRef != "" {
				apart, size = append(apart, m), size+int(m.BodySize)
			}
		}
		if len(apart) > 0 {
			if err := a.store.LoadBodies(ctx, apart); err != nil {
				return err
			}
		}
		if err := use(messages[:n]); err != nil {
			return err
		}
		for _, m := range apart {
			m.Body = nil
		}
		messages = messages[n:]
	}
	return nil
}
