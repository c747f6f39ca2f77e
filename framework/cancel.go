package framework

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/onmessage/onmessage/internal/journal"
	"github.com/onmessage/onmessage/transports"
)

// Cancel removes a message wherever it waits or is delayed. It is an error if the message runs, or is gone.
func (a *App) Cancel(ctx context.Context, id string) error {
	parsed, err := transports.ParseID(id)
	if err := cmp.Or(err, a.Admin().available()); err != nil {
		return err
	}
	events, _, err := a.searchJournals(ctx, parsed, time.UnixMilli(parsed.Millis()), nil)
	if err != nil {
		return err
	}
	for cancelled := 0; ; {
		places, err := a.locate(ctx, parsed, events)
		if err != nil {
			return err
		}
		var running, dead error
		waiting := false
		for _, p := range places {
			switch p.stored.Status {
			case transports.Running:
				running = fmt.Errorf("cannot cancel message %s: it is running in %v on %s", id, p.queue, workerOf(p.stored.Owner))
			case transports.Dead:
				dead = fmt.Errorf("cannot cancel message %s: it is a dead letter in %v", id, p.queue)
			default:
				n, err := a.alter(ctx, alteration{queue: p.queue, outcome: transports.Remove, event: journal.Cancelled}, []*transports.Stored{p.stored})
				if err != nil {
					return err
				}
				cancelled, waiting = cancelled+n, true
			}
		}
		switch {
		case waiting: // it may have moved before the commit, or have a replayed copy in the same queue
		case cancelled > 0:
			return cmp.Or(a.unretain(ctx, parsed), running)
		case running != nil:
			return running
		default:
			return cmp.Or(dead, fmt.Errorf("cannot cancel message %s: %w; it is gone, or was never sent", id, ErrNotFound))
		}
	}
}
