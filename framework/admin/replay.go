package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/transports"
)

// Replay sends a topic's retained messages, from since on, to one subscription again. They keep their ids.
// Those that have expired are left out.
func (ad *Admin) Replay(ctx context.Context, t Target, since time.Time, bulk Bulk) (int, error) {
	q, err := ad.resolveOne(ctx, t)
	if err != nil {
		return 0, err
	}
	tables, err := ad.client.Router.Load(ctx, q.Shard())
	if err != nil {
		return 0, err
	}
	route := tables[0].Find(q)
	if route == nil || !canReplay(tables[0], q) {
		return 0, fmt.Errorf("%v keeps no messages to replay: it is not a topic with a retention", t.Destination)
	}
	run, err := bulk.begin()
	until := ad.client.Store.Now().UnixMilli()
	for after, read := (transports.Position{}), 1; read > 0 && err == nil && !run.exhausted(); {
		var retained *catalogue.RetainedPage
		if retained, err = ad.catalogue.ReadRetained(ctx, routing.RetainedQueue(q.Destination), after); err != nil {
			break
		}
		page := retained.TakenBy(route, since.Truncate(time.Millisecond))
		after, read = retained.Last, retained.Read
		// What was sent since the replay began has reached the subscription by itself.
		if fresh := slices.IndexFunc(page, func(m *transports.Stored) bool { return m.ID.Millis() > until }); fresh >= 0 {
			page, read = page[:fresh], 0
		}
		err = run.inSteps(ctx, run.previewed(q, ad.catalogue.Unexpired(page)), func(step []*transports.Stored) (int, error) { return ad.replay(ctx, q, step) })
	}
	return run.done, err
}

// canReplay reports whether a retention keeps messages that q may take.
func canReplay(table *routing.Table, q Target) bool {
	return slices.ContainsFunc(table.Retain, func(r routing.Retention) bool {
		return r.Topic.Matches(q.Destination) || q.Destination.Matches(r.Topic)
	})
}

func (ad *Admin) replay(ctx context.Context, q Target, messages []*transports.Stored) (int, error) {
	c, note := &commit.Change{Home: q.Shard()}, journal.NewWriter(q, ad.client.Worker, len(messages))
	now := ad.client.Store.Now().UnixMilli()
	for _, m := range messages {
		m.Due, m.Conflict = max(m.Due, now), transports.KeepBoth
		c.Sends = append(c.Sends, commit.Exactly(q, m.Entry))
		note.Add(&journal.Event{ID: m.ID, Kind: journal.Replayed, At: now})
	}
	c.Notes = []transports.Note{{Shard: c.Home, Data: note.Bytes()}}
	if _, err := ad.commits.Commit(ctx, c); err != nil {
		return 0, err
	}
	return len(messages), nil
}
