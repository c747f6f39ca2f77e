package framework

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/internal/journal"
	"github.com/onmessage/onmessage/internal/routing"
	"github.com/onmessage/onmessage/transports"
)

// Replay sends a topic's retained messages, from since on, to one subscription again. They keep their ids.
func (ad *Admin) Replay(ctx context.Context, t Target, since time.Time, bulk Bulk) (int, error) {
	a := ad.app
	q, err := ad.resolveOne(ctx, t)
	if err != nil {
		return 0, err
	}
	tables, err := a.router.Load(ctx, q.Shard())
	if err != nil {
		return 0, err
	}
	route := tables[0].Find(q)
	if route == nil || !slices.ContainsFunc(tables[0].Retain, func(r routing.Retention) bool {
		return r.Topic.Matches(q.Destination) || q.Destination.Matches(r.Topic)
	}) {
		return 0, fmt.Errorf("%v keeps no messages to replay: it is not a topic with a retention", t.Destination)
	}
	narrowed := *route
	narrowed.Topic = t.Destination
	p, until := &pacer{Bulk: bulk}, a.store.Now().UnixMilli()
	for after, read := (transports.Position{}), 1; read > 0; {
		var page change
		if after, read, err = a.readRetained(ctx, &narrowed, after, since.Truncate(time.Millisecond), &page); err != nil {
			return p.done, err
		}
		// What was sent since the replay began has reached the subscription by itself.
		if fresh := slices.IndexFunc(page.sends, func(o *outgoing) bool { return o.entry.ID.Millis() > until }); fresh >= 0 {
			page.sends, read = page.sends[:fresh], 0
		}
		for sends := range slices.Chunk(page.sends, p.stepSize()) {
			if _, err := p.step(ctx, len(sends), func() (int, error) { return a.replay(ctx, q, sends) }); err != nil {
				return p.done, err
			}
		}
	}
	return p.done, nil
}

func (a *App) replay(ctx context.Context, q Target, sends []*outgoing) (int, error) {
	c, note := &change{home: q.Shard(), sends: sends}, journal.NewWriter(q, a.worker, len(sends))
	now := a.store.Now().UnixMilli()
	for _, o := range sends {
		o.target, o.entry.Due = q, max(o.entry.Due, now)
		note.Add(&journal.Event{ID: o.entry.ID, Kind: journal.Replayed, At: now})
	}
	c.Notes = []transports.Note{{Shard: c.home, Data: note.Bytes()}}
	if _, err := a.commit(ctx, c); err != nil {
		return 0, err
	}
	return len(sends), nil
}
