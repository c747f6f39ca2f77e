package transfer

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/internal/jsonmessage"
	"github.com/onmessage/onmessage/transports"
)

// Exported says what an export wrote.
type Exported struct {
	// Queues counts users' queues and subscriptions, and Messages what those hold and what is retained.
	Queues   int `json:"queues"`
	Messages int `json:"messages"`
	// Records counts every line but the first and the last.
	Records int `json:"records"`
	// Changing has the queues that had workers or changed meanwhile. If it has any, the export is no snapshot.
	Changing []transports.Queue `json:"-"`
}

type exporter struct {
	*client.Client
	scope    *Scope
	progress func(done, total int)
	lines    *writer
	queues   []transports.Queue
	stats    []transports.Stats
	// total is how many messages there were at the start.
	total int
	Exported
}

// Export writes what is in scope to w, and changes nothing. What an import must have first comes first, and the same
// contents always give the same bytes.
func Export(ctx context.Context, c *client.Client, scope *Scope, w io.Writer, progress func(done, total int)) (Exported, error) {
	e := &exporter{Client: c, scope: scope, progress: progress, lines: newWriter(w)}
	var err error
	if e.queues, e.stats, err = e.survey(ctx); err != nil {
		return e.Exported, err
	}
	err = e.lines.write(&line{common: common{Kind: kindExport}, frame: frame{Version: formatVersion}})
	for _, step := range []func(context.Context) error{e.writeDeclarations, e.writeRecords, e.writeDedupKeys, e.writeMessages, e.noteChanges} {
		if err == nil {
			err = step(ctx)
		}
	}
	if err == nil {
		err = e.lines.write(&line{common: common{Kind: kindEnd}, frame: frame{Records: e.Records, Changing: len(e.Changing) > 0}})
	}
	return e.Exported, cmp.Or(err, e.lines.out.Flush())
}

func (e *exporter) write(l *line) error {
	e.Records++
	return e.lines.write(l)
}

// survey gives the queues in scope by name, with outboxes last: what is in one comes after what its target holds.
func (e *exporter) survey(ctx context.Context) (queues []transports.Queue, stats []transports.Stats, err error) {
	all, allStats, err := e.AllStats(ctx)
	for _, outboxes := range []bool{false, true} {
		for i := range allStats {
			if q := all[i]; allStats[i].Exists && e.scope.hasQueue(q) && (q.Subscription == role.OutboxName) == outboxes {
				queues, stats = append(queues, q), append(stats, allStats[i])
			}
		}
	}
	return queues, stats, err
}

// noteChanges compares the queues with how they were at the start.
func (e *exporter) noteChanges(ctx context.Context) error {
	type activity struct{ size, settled int64 }
	activityOf := func(s *transports.Stats) activity {
		return activity{sizeOf(s), s.Acked + s.Expired + s.Removed + s.Buried}
	}
	before, changing := map[transports.Queue]activity{}, map[transports.Queue]bool{}
	for i, q := range e.queues {
		before[q], changing[q] = activityOf(&e.stats[i]), inUse(&e.stats[i]) && (role.IsListed(q) || sizeOf(&e.stats[i]) > 0)
	}
	queues, stats, err := e.survey(ctx)
	for i, q := range queues {
		changing[q] = changing[q] || activityOf(&stats[i]) != before[q] || inUse(&stats[i]) && role.IsListed(q)
		delete(before, q)
	}
	for q, changed := range changing {
		if changed || before[q].size > 0 {
			e.Changing = append(e.Changing, q)
		}
	}
	slices.SortFunc(e.Changing, role.Compare)
	return err
}

func (e *exporter) writeDeclarations(ctx context.Context) error {
	tables, err := tablesOf(ctx, e.Client)
	if err != nil {
		return err
	}
	lines := map[transports.Queue]*line{}
	for i, q := range e.queues {
		if role.IsListed(q) {
			lines[q] = &line{common: common{Kind: kindQueue, Queue: q.String()}, settings: settings{Unrouted: q.Subscription != "", Paused: e.stats[i].Paused, MaxDepth: e.stats[i].MaxDepth}}
		}
	}
	var ordered []*line
	for _, table := range tables {
		for _, route := range table.Routes {
			q := route.Queue()
			if !role.IsListed(q) || !e.scope.hasQueue(q) {
				continue
			} else if route.CatchUp != nil {
				return fmt.Errorf("%v is still copying retained messages; let its worker finish that, or create it again", q)
			}
			lines[q] = cmp.Or(lines[q], &line{common: common{Kind: kindQueue, Queue: q.String()}})
			lines[q].Selector, lines[q].Unrouted = route.Selector, false
		}
		for _, r := range table.Retain {
			if e.scope.retains(r.Topic) || slices.ContainsFunc(e.scope.Topics, r.Topic.Matches) {
				ordered = append(ordered, &line{common: common{Kind: kindRetention}, settings: settings{Topic: r.Topic, Retain: r.For.String()}})
			}
		}
	}
	for _, l := range lines {
		ordered = append(ordered, l)
	}
	e.Queues = len(lines)
	slices.SortFunc(ordered, func(x, y *line) int {
		return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.Queue, y.Queue), cmp.Compare(x.Topic.String(), y.Topic.String()))
	})
	for _, l := range ordered {
		if err := e.write(l); err != nil {
			return err
		}
	}
	return nil
}

// tablesOf gives the routing table of each shard that has a subscription or a retention.
func tablesOf(ctx context.Context, c *client.Client) ([]*routing.Table, error) {
	queues, err := c.Inspector.Queues(ctx)
	var shards []transports.Shard
	for _, q := range queues {
		if q.Destination.IsTopic() {
			shards = append(shards, q.Shard())
		}
	}
	if slices.Sort(shards); err != nil || len(shards) == 0 {
		return nil, err
	}
	return c.Router.Load(ctx, slices.Compact(shards)...)
}

func (e *exporter) writeRecords(ctx context.Context) error {
	return e.Inspector.Memos(ctx, transports.RecordMemo, func(m transports.Memo) error {
		if !e.scope.hasRecord(m.Key) {
			return nil
		}
		l := &line{common: common{Kind: kindRecord}, memoFields: memoFields{Name: text(m.Key.Name), Shard: m.Key.Shard.String(), Revision: m.Version, Until: timeOf(m.Expires)}}
		l.Content = jsonmessage.ContentOf(m.Value)
		return e.write(l)
	})
}

func (e *exporter) writeDedupKeys(ctx context.Context) error {
	return e.Inspector.Memos(ctx, transports.DedupMemo, func(m transports.Memo) error {
		q, err := ownerOfDedupKey(m.Key.Name)
		if err != nil || len(m.Value) != len(transports.ID{}) || q.Temporary() ||
			q.Subscription == "" && !e.scope.receives(q.Destination) || q.Subscription != "" && !e.scope.hasQueue(q) {
			return nil //nolint:nilerr // no send would meet a key that names no destination
		}
		return e.write(&line{common: common{Kind: kindDedup, ID: transports.ID(m.Value).String()}, memoFields: memoFields{Name: text(m.Key.Name), Until: timeOf(m.Expires)}})
	})
}
