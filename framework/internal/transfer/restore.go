package transfer

import (
	"context"
	"fmt"
	"strconv"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/transports"
)

// pastAnyLimit is the headroom of a message that has been accepted once, by the store that it comes from.
const pastAnyLimit = 1 << 40

// survey notes which messages q holds that l does not know of, the first time that it is met.
func (im *importer) survey(ctx context.Context, l *ledger, q transports.Queue) error {
	if im.surveyed[q] {
		return nil
	}
	stats, err := im.commits.Inspector.Stats(ctx, []transports.Queue{q})
	if err != nil {
		return err
	} else if !stats[0].Exists && role.IsListed(q) && q.Subscription != "" {
		return fmt.Errorf("%v has no subscription %q; create it first", q.Destination, q.Subscription)
	}
	im.surveyed[q] = true
	salt := saltOf(q)
	return eachWindow(ctx, im.commits.Inspector, q, &stats[0], func(messages []*transports.Stored) error {
		for _, m := range messages {
			if p := printOfMessage(salt, m.ID); l.earlier.find(p) < 0 {
				im.present.add(p)
			}
		}
		return nil
	})
}

// prepare gives the change that stores messages. Other items it stores at once, which does no harm if it is repeated.
func (im *importer) prepare(ctx context.Context, items []*item) (*commit.Change, error) {
	switch items[0].kind {
	case kindMessage:
		return im.appending(ctx, items)
	case kindRecord:
		if err := im.countTakenSchedules(ctx, items); err != nil {
			return nil, faultOf(items, err)
		}
		return new(commit.Change), faultOf(items, im.addMemos(ctx, transports.RecordMemo, items))
	case kindDedup:
		return new(commit.Change), faultOf(items, im.addMemos(ctx, transports.DedupMemo, items))
	}
	// All are compared first, so that a clash leaves none of them declared.
	for _, step := range []func(context.Context, transports.Queue, *declaration) error{im.compare, im.declare} {
		for i, it := range items {
			if err := step(ctx, it.queue, it.declaration); err != nil {
				return nil, faultOf(items[i:i+1], err)
			}
		}
	}
	return new(commit.Change), nil
}

func (im *importer) appending(ctx context.Context, items []*item) (*commit.Change, error) {
	c := new(commit.Change)
	c.Headroom = map[transports.Queue]int64{}
	entries := make([]transports.Entry, len(items))
	for i, it := range items {
		if it.entry.Tenant != "" || it.entry.UniqueKey != "" || it.part {
			if err := im.commits.NeedFormat2(ctx); err != nil {
				return nil, faultOf(items[i:i+1], err)
			}
		}
		if entries[i] = it.entry; i == 0 || it.queue != items[i-1].queue || it.dead != items[i-1].dead {
			c.Appends = append(c.Appends, transports.Append{Shard: it.shard, Queues: []transports.Queue{it.queue}, Entries: entries[i:i], Dead: it.dead})
			c.Headroom[it.queue] = pastAnyLimit
		}
		last := &c.Appends[len(c.Appends)-1]
		last.Entries = last.Entries[:len(last.Entries)+1]
	}
	return c, nil
}

func (im *importer) addMemos(ctx context.Context, kind transports.MemoKind, items []*item) error {
	memos := make([]transports.Memo, len(items))
	for i, it := range items {
		memos[i] = *it.memo
	}
	return im.commits.Inspector.AddMemos(ctx, kind, memos)
}

func (im *importer) countTakenSchedules(ctx context.Context, items []*item) error {
	for _, it := range items {
		if !it.isSchedule() {
			continue
		}
		records, err := im.commits.Store.Records(ctx, it.memo.Key)
		if err != nil {
			return err
		} else if version := records[0].Version; version != "" && version != it.memo.Version {
			im.Kept++
		}
	}
	return nil
}

// compare refuses a setting that would replace one of the store's own.
func (im *importer) compare(ctx context.Context, q transports.Queue, d *declaration) error {
	clash := func(setting string, here, there string) error {
		return fmt.Errorf("%v has the %s %s here, and %s in the input; make them the same first", q, setting, here, there)
	}
	if d.MaxDepth > 0 {
		stats, err := im.commits.Inspector.Stats(ctx, []transports.Queue{q})
		if err != nil {
			return err
		} else if here := stats[0].MaxDepth; here > 0 && here != d.MaxDepth {
			return clash("depth limit", fmt.Sprint(here), fmt.Sprint(d.MaxDepth))
		}
	}
	if !q.Destination.IsTopic() {
		return nil
	}
	tables, err := im.commits.Router.Load(ctx, q.Shard())
	if err != nil {
		return err
	} else if route := tables[0].Find(q); route != nil && !d.Unrouted && route.Selector != d.Selector {
		return clash("selector", strconv.Quote(route.Selector), strconv.Quote(d.Selector))
	}
	for _, r := range tables[0].Retain {
		if d.retain > 0 && r.Topic == d.Topic && r.For != d.retain {
			return clash("retention", r.For.String(), d.retain.String())
		}
	}
	return nil
}

// declare adds settings and lifts none. A subscription copies no retained messages, since its own are among the lines.
func (im *importer) declare(ctx context.Context, q transports.Queue, d *declaration) error {
	cm := im.commits
	if d.retain > 0 {
		if err := cm.Store.Declare(ctx, routing.RetainedQueue(d.Topic)); err != nil {
			return err
		}
		_, err := cm.Router.Update(ctx, q.Shard(), func(rules *routing.Rules) (bool, error) {
			rules.SetRetention(d.Topic, d.retain)
			return true, nil
		})
		return err
	}
	var settings transports.Settings
	if d.Paused {
		settings.Paused = &d.Paused
	}
	if d.MaxDepth > 0 {
		settings.MaxDepth = &d.MaxDepth
	}
	if err := cm.Inspector.Configure(ctx, q, settings); err != nil || q.Subscription == "" || d.Unrouted {
		return err
	}
	_, err := cm.Router.Update(ctx, q.Shard(), func(rules *routing.Rules) (bool, error) {
		route := rules.Find(q)
		if route == nil {
			rules.Routes = append(rules.Routes, routing.Route{Topic: q.Destination, Subscription: q.Subscription, Selector: d.Selector})
		}
		return route == nil, nil
	})
	return err
}
