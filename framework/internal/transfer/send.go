package transfer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// A message with no id is known by all that came before it in its input. Only the end of each commit is noted, so two
// inputs that merely begin alike are told apart, while one that continues another is not stored twice.

// send stores one shard's part of a chunk, in order, and waits for room as a send does.
func (im *importer) send(ctx context.Context, l *ledger, items []*item, chunk []item) error {
	return l.withTurn(ctx, func() error {
		for i := len(chunk) - 1; i >= 0; i-- {
			if l.earlier.take(chunk[i].print) {
				before := len(items)
				items = slices.DeleteFunc(items, func(it *item) bool { return it.index <= i })
				im.Skipped += before - len(items)
				break
			}
		}
		backoff, moved := wait.Backoff{Max: 100 * time.Millisecond}, time.Now()
		for most, all := len(items), len(items); len(items) > 0; {
			step := im.nextStep(ctx, items[:min(most, len(items))])
			upTo := step[len(step)-1].print
			if len(step) == len(items) {
				upTo = chunk[len(chunk)-1].print
			}
			// A chunk keeps one note, however many steps a depth limit makes of it. Each commit writes the list of notes.
			result, err := im.sendStep(ctx, l, step, upTo, len(items) < all)
			switch {
			case err != nil:
				return faultOf(step, err)
			case !result.Refused():
				items, most, moved, backoff = items[len(step):], 2*len(step), time.Now(), wait.Backoff{Max: backoff.Max}
			case len(step) > 1:
				most = len(step) / 2
			case time.Since(moved) > commit.Timeout || !backoff.Pause(ctx):
				return faultOf(step, fmt.Errorf("%v is %w: it is at its depth limit of %d", result.Full, transports.ErrFull, result.MaxDepth))
			}
		}
		return nil
	})
}

// nextStep gives as many as one commit should hold, counting a topic's subscriptions, and at least one.
func (im *importer) nextStep(ctx context.Context, items []*item) []*item {
	copies := 0
	for i, it := range items {
		if i == 0 || it.shard != items[i-1].shard {
			im.commits.LearnFanOut(ctx, it.send)
		}
		if copies += im.commits.FanOut(it.send); copies > commit.MaxWeight && i > 0 {
			return items[:i]
		}
	}
	return items
}

func (im *importer) sendStep(ctx context.Context, l *ledger, step []*item, upTo print, supersede bool) (transports.Result, error) {
	c := &commit.Change{Sends: make([]*commit.Outgoing, len(step))}
	for i, it := range step {
		c.Sends[i] = it.send
	}
	result, err := l.commit(ctx, c, []print{upTo}, supersede)
	if err != nil || result.Refused() {
		return result, err
	}
	for _, o := range c.Sends {
		switch {
		case o.FirstID != transports.ID{}:
			im.Duplicates++
		case o.Unrouted:
			im.Unrouted++
		default:
			im.countStored(&o.Entry, false)
		}
	}
	return result, nil
}
