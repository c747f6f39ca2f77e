package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/groups"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// abortsKept is how long a worker has to learn of an abort.
	abortsKept = 5 * time.Minute
	// Workers go on starting the parts of a large group while those are removed, so what runs is looked at this often.
	runningSweepPeriod = 300 * time.Millisecond
)

var abortedState = (&envelope.State{Aborted: true}).Encode()

func isAborted(m *transports.Stored) bool {
	state, _ := envelope.DecodeState(m.State)
	return state.Aborted
}

// leavesMark reports whether m is to keep its place when it is aborted, so that the next of its key does not start while
// its handler still runs. Not if it has a UniqueKey, which would then turn away a send that is to be stored.
func leavesMark(m *transports.Stored) bool {
	return m.Key != "" && (m.UniqueKey == "" || codec.HasReplaceKey(&m.Entry))
}

// Abort is App.Abort, and also tells what it did, with an error too. After an error it can be called again.
func (ad *Admin) Abort(ctx context.Context, id string) (Cancellation, error) {
	return ad.cancelByID(ctx, id, func(ctx context.Context, id transports.ID, c *Cancellation) error {
		switch state, err := groups.Abort(ctx, ad.commits, id); {
		case errors.Is(err, groups.ErrFinished):
			return fmt.Errorf("%w: %w", ErrNotFound, err)
		case err != nil:
			return err
		case state == nil:
			return ad.cancel(ctx, id, c, true)
		default:
			return ad.abortParts(ctx, id, state, c)
		}
	})
}

// abortParts removes the parts of a group that wait or run.
func (ad *Admin) abortParts(ctx context.Context, id transports.ID, state *groups.State, c *Cancellation) error {
	layout, err := groups.ReadLayout(ctx, ad.client, id)
	if layout == nil {
		return err
	}
	if last, err := transports.ParseID(layout.LastAbroad); err == nil {
		if err := ad.commits.AwaitGone(ctx, role.OutboxOf(state.Home), last); err != nil {
			return fmt.Errorf("some parts are still on their way to their queues: %w", err)
		}
	}
	queues, found, runningSweptAt := groups.QueuesOf(layout, state), true, wait.Monotonic()
	complete := func() bool { return int64(c.Aborted+c.Waiting) >= state.Unsettled() }
	var sweep func(status transports.Status) error
	sweep = func(status transports.Status) error {
		for _, q := range queues {
			for page, err := range ad.catalogue.Pages(ctx, catalogue.Section{Queue: q, Status: status}, nil) {
				parts := slices.DeleteFunc(catalogue.Pointers(page), func(m *transports.Stored) bool { return !groups.HasPart(id, m.ID) || isAborted(m) })
				if found = found || len(parts) > 0; err == nil {
					err = ad.remove(ctx, q, parts, c)
				}
				if err == nil && status != transports.Running && wait.Monotonic()-runningSweptAt > runningSweepPeriod {
					err = sweep(transports.Running)
					runningSweptAt = wait.Monotonic()
				}
				if err != nil || complete() {
					return err
				}
			}
		}
		return nil
	}
	// A part may move to a status that has been read already, so this looks until it finds none.
	for found {
		found = false
		for _, status := range [...]transports.Status{transports.Running, transports.Blocked, transports.Delayed, transports.Ready, transports.Running} {
			if err := sweep(status); err != nil || complete() {
				return err
			}
		}
	}
	return nil
}

// remove takes those of messages out of q that have not moved on, and adds them to c.
func (ad *Admin) remove(ctx context.Context, q Target, messages []*transports.Stored, c *Cancellation) (err error) {
	var waiting []*transports.Stored
	running := map[string]map[transports.Position]bool{}
	for _, m := range messages {
		if m.Status != transports.Running {
			waiting = append(waiting, m)
			continue
		}
		if running[m.Owner] == nil {
			running[m.Owner] = map[transports.Position]bool{}
		}
		running[m.Owner][m.Position] = true
	}
	var removed, aborted int
	if len(waiting) > 0 {
		removed, err = ad.catalogue.Alter(ctx, catalogue.Alteration{Queue: q, Outcome: transports.Remove, Event: journal.Cancelled}, waiting)
	}
	for owner, positions := range running {
		if err == nil {
			var n int
			n, err = ad.takeFrom(ctx, q, owner, positions)
			aborted += n
		}
	}
	if c.Waiting, c.Aborted = c.Waiting+removed, c.Aborted+aborted; removed+aborted > 0 && !slices.Contains(c.Removed, q) {
		c.Removed = append(c.Removed, q)
	}
	return err
}

// takeFrom settles running messages with their owner's receipts, which makes the owner's outcomes stale, and then
// tells the owner.
func (ad *Admin) takeFrom(ctx context.Context, q Target, owner string, positions map[transports.Position]bool) (taken int, err error) {
	held, err := ad.client.Store.Held(ctx, q, owner, len(positions), func(p transports.Position, _ transports.Receipt) bool { return !positions[p] })
	if err != nil {
		return 0, err
	}
	now := ad.client.Store.Now()
	var aborts []presence.Abort
	for _, marked := range [...]bool{false, true} {
		alt := catalogue.Alteration{Queue: q, Outcome: transports.Remove, Event: journal.Aborted}
		messages := slices.DeleteFunc(catalogue.Pointers(held), func(m *transports.Stored) bool { return leavesMark(m) != marked })
		if len(messages) == 0 || err != nil {
			continue
		}
		if marked && ad.client.RaiseFormat(ctx) == nil { // a worker that knows only format 1 would run the mark
			alt.Outcome, alt.State, alt.Due = transports.Release, abortedState, now.Add(ad.client.Lease).UnixMilli()
		}
		var n int
		n, err = ad.catalogue.Alter(ctx, alt, messages)
		for _, m := range messages {
			aborts = append(aborts, presence.Abort{ID: m.ID.String(), Position: m.Position, At: now.UnixMilli()})
		}
		taken += n
	}
	if taken == 0 {
		return 0, err
	}
	return taken, errors.Join(err, ad.commits.UpdateRecord(ctx, presence.AbortsKey(presence.WorkerOf(owner)), abortsKept, func(old []byte, _ *commit.Change) ([]byte, error) {
		var earlier []presence.Abort
		_ = json.Unmarshal(old, &earlier) // there may be none
		return json.Marshal(append(slices.DeleteFunc(earlier, func(a presence.Abort) bool { return now.Sub(time.UnixMilli(a.At)) > abortsKept }), aborts...))
	}))
}
