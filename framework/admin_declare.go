package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/internal/journal"
	"github.com/onmessage/onmessage/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/selector"
	"github.com/onmessage/onmessage/transports"
)

// ErrInUse marks a refusal to delete what has live workers.
var ErrInUse = errors.New("it has live workers")

// CreateOptions are the settings to store. A nil one is left as it is.
type CreateOptions struct {
	// Selector is for a subscription. It holds for later messages; the backlog stays.
	Selector *string
	// Retain is for a topic. Its messages are kept that long for later subscriptions and for Replay. 0 ends that.
	Retain *time.Duration
	// MaxDepth makes senders wait while a queue has that many unfinished messages. 0 is no limit.
	// On a topic it is set for each subscription that exists.
	MaxDepth *int64
}

// Create declares t ahead of any worker, or changes its settings.
func (ad *Admin) Create(ctx context.Context, t Target, o CreateOptions) error {
	if err := cmp.Or(ad.available(), checkTarget(t), o.check(t)); err != nil {
		return err
	}
	a, queues := ad.app, []Target{t}
	if wholeTopic := t.Destination.IsTopic() && t.Subscription == ""; wholeTopic && o.MaxDepth == nil {
		queues = nil
	} else if wholeTopic {
		var err error
		if queues, err = ad.Resolve(ctx, t); err != nil {
			return fmt.Errorf("a depth limit belongs to a subscription: %w", err)
		}
	}
	if o.Retain != nil {
		if _, err := a.setRetention(ctx, t.Destination, *o.Retain); err != nil {
			return err
		}
	}
	for _, q := range queues {
		if err := a.inspector.Configure(ctx, q, transports.Settings{MaxDepth: o.MaxDepth}); err != nil {
			return err
		}
	}
	if t.Subscription == "" {
		return nil
	}
	wanted := declaration{queue: t, replaces: func(string) (bool, error) { return o.Selector != nil, nil }}
	if o.Selector != nil {
		wanted.selector = *o.Selector
	}
	return a.declare(ctx, []declaration{wanted})
}

func (o CreateOptions) check(t Target) error {
	switch {
	case t.Temporary():
		return fmt.Errorf("%v is temporary, and exists only while its owner runs", t)
	case o.Selector != nil && t.Subscription == "":
		return errors.New("a stored selector belongs to a subscription; on a queue, each consumer has its own")
	case o.Retain != nil && !t.Destination.IsTopic():
		return errors.New("retention belongs to a topic; a queue keeps each message until it is handled")
	case o.Retain != nil && *o.Retain < 0:
		return fmt.Errorf("retention is %v; it cannot be negative", *o.Retain)
	case o.MaxDepth != nil && *o.MaxDepth < 0:
		return fmt.Errorf("the depth limit is %d; it cannot be negative", *o.MaxDepth)
	case o == CreateOptions{} && t.Destination.IsTopic() && t.Subscription == "":
		return fmt.Errorf("%v needs no creating by itself: give it a subscription or a retention", t.Destination)
	case o.Selector != nil:
		_, err := selector.Compile(*o.Selector)
		return err
	}
	return nil
}

// setRetention reports whether the topic had a retention.
func (a *App) setRetention(ctx context.Context, topic message.Destination, keep time.Duration) (had bool, err error) {
	retained := routing.RetainedQueue(topic)
	if keep > 0 {
		if err := a.store.Declare(ctx, retained); err != nil {
			return false, err
		}
	}
	table, err := a.router.Update(ctx, retained.Shard(), func(rules *routing.Rules) (bool, error) {
		before := len(rules.Retain)
		rules.Retain = slices.DeleteFunc(rules.Retain, func(r routing.Retention) bool { return r.Topic == topic })
		if had = len(rules.Retain) < before; keep > 0 {
			rules.Retain = append(rules.Retain, routing.Retention{Topic: topic, For: keep})
		}
		return had || keep > 0, nil
	})
	if err != nil || !had || keep > 0 {
		return had, err
	}
	if !slices.ContainsFunc(table.Retain, func(r routing.Retention) bool { return routing.RetainedQueue(r.Topic) == retained }) {
		_, err = a.dropQueue(ctx, retained)
		return had, err
	}
	_, err = a.alterAll(ctx, alteration{queue: retained, outcome: transports.Remove}, transports.Ready, func(m *StoredMessage) bool {
		return !table.Match(m.Destination).Retained()
	}, &pacer{})
	return had, err
}

// Subscriptions gives those that a message sent to topic can reach from now on. One that is still being declared,
// or still copies retained messages, is not among them yet.
func (ad *Admin) Subscriptions(ctx context.Context, topic message.Destination) (subscriptions []Target, err error) {
	if err := cmp.Or(ad.available(), topic.Validate()); err != nil {
		return nil, err
	}
	tables, err := ad.app.router.Load(ctx, Target{Destination: topic}.Shard())
	if err != nil {
		return nil, err
	}
	for _, route := range tables[0].Routes {
		if q := route.Queue(); isListed(q) && route.CatchUp == nil && route.Topic.Matches(topic) {
			subscriptions = append(subscriptions, q)
		}
	}
	return subscriptions, nil
}

// Retention is a topic or pattern whose messages are kept.
type Retention struct {
	Topic message.Destination `json:"destination"`
	For   time.Duration       `json:"retain_ns"`
	// Messages counts what is kept for all topics with this one's first segment.
	Messages int64 `json:"retained"`
}

// Retentions lists the topics that keep their messages.
func (ad *Admin) Retentions(ctx context.Context) (retentions []Retention, err error) {
	if err := ad.available(); err != nil {
		return nil, err
	}
	queues, err := ad.app.inspector.Queues(ctx)
	if queues = slices.DeleteFunc(queues, func(q Target) bool { return q.Subscription != routing.RetainedName }); len(queues) == 0 {
		return nil, err
	}
	slices.SortFunc(queues, compareTargets)
	stats, err := ad.app.inspector.Stats(ctx, queues)
	if err != nil {
		return nil, err
	}
	tables, err := ad.app.tablesOf(ctx, queues)
	if err != nil {
		return nil, err
	}
	for i, q := range queues {
		for _, r := range tables[q.Shard()].Retain {
			if routing.RetainedQueue(r.Topic) == q {
				retentions = append(retentions, Retention{r.Topic, r.For, stats[i].Ready})
			}
		}
	}
	return retentions, nil
}

// Delete removes t with all its messages, dead letters too, and gives their number. For a whole topic that
// includes its retention. It refuses with ErrInUse if any of it has live workers.
func (ad *Admin) Delete(ctx context.Context, t Target) (removed int, err error) {
	a := ad.app
	queues, notFound := ad.Resolve(ctx, t)
	if notFound != nil && !errors.Is(notFound, ErrNotFound) {
		return 0, notFound
	}
	if len(queues) > 0 {
		stats, err := a.inspector.Stats(ctx, queues)
		if err != nil {
			return 0, err
		}
		for i := range stats {
			var workers []string
			for _, member := range membersOf(&stats[i]) {
				workers = append(workers, member.Worker)
			}
			if len(workers) > 0 {
				return 0, fmt.Errorf("cannot delete %v: %w (%s); stop them first", queues[i], ErrInUse, strings.Join(workers, ", "))
			}
		}
	}
	if t.Destination.IsTopic() && t.Subscription == "" {
		if had, err := a.setRetention(ctx, t.Destination, 0); err != nil {
			return 0, err
		} else if had {
			notFound = nil
		}
	}
	for _, q := range queues {
		n, err := a.dropQueue(ctx, q)
		if removed += n; err != nil {
			return removed, err
		}
	}
	return removed, notFound
}

// dropQueue stops the routing to q, empties it and deletes it. It is safe to repeat after an interruption.
func (a *App) dropQueue(ctx context.Context, q Target) (removed int, err error) {
	if q.Subscription != "" {
		if _, err := a.router.Update(ctx, q.Shard(), func(rules *routing.Rules) (bool, error) { return rules.Remove(q), nil }); err != nil {
			return 0, err
		}
	}
	purge := alteration{queue: q, outcome: transports.Remove}
	if isListed(q) {
		purge.event = journal.Purged
	}
	const rounds = 20
	for range rounds {
		if dropped, err := a.inspector.Drop(ctx, q); dropped || err != nil {
			return removed, err
		}
		n, err := a.removeHeld(ctx, purge)
		removed += n
		for _, status := range []transports.Status{transports.Blocked, transports.Delayed, transports.Ready, transports.Dead} {
			if err == nil {
				n, err = a.alterAll(ctx, purge, status, nil, &pacer{})
				removed += n
			}
		}
		if err != nil {
			return removed, err
		}
	}
	return removed, fmt.Errorf("cannot delete %v: messages keep arriving; stop its senders first", q)
}

// removeHeld removes what dead workers left behind in a queue.
func (a *App) removeHeld(ctx context.Context, purge alteration) (removed int, err error) {
	for {
		page, err := a.inspector.Browse(ctx, purge.queue, transports.Running, nil, 1)
		if len(page) > 0 {
			page, err = a.store.Held(ctx, purge.queue, page[0].Owner, adminPage, nil)
		}
		if len(page) == 0 {
			return removed, err
		}
		n, err := a.alter(ctx, purge, pointers(page))
		if removed += n; err != nil {
			return removed, err
		}
	}
}

// Pause stops every worker from starting t's messages, within a second, until Resume. Sends go on.
func (ad *Admin) Pause(ctx context.Context, t Target) error { return ad.setPaused(ctx, t, true) }

// Resume ends a Pause.
func (ad *Admin) Resume(ctx context.Context, t Target) error { return ad.setPaused(ctx, t, false) }

func (ad *Admin) setPaused(ctx context.Context, t Target, paused bool) error {
	queues, err := ad.Resolve(ctx, t)
	for _, q := range queues {
		err = errors.Join(err, ad.app.inspector.Configure(ctx, q, transports.Settings{Paused: &paused}))
	}
	return err
}
