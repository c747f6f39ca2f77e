package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/transports"
)

// place is a queue that has a message.
type place struct {
	queue  Target
	stored *transports.Stored
}

// locate finds a message in the queues that it has not left, going by its events if those are known.
func (ad *Admin) locate(ctx context.Context, id transports.ID, events []journal.Found) ([]place, error) {
	queues, err := ad.client.Inspector.Queues(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(queues, role.Compare)
	arrived, left, twinned := map[Target]time.Time{}, map[Target]bool{}, map[Target]bool{}
	for _, e := range events {
		// Where a replay or a move has brought copies together, the end of one says nothing of another.
		twinned[e.Queue] = twinned[e.Queue] || e.Kind == journal.Replayed
		left[e.Queue] = e.Kind.Final() && !twinned[e.Queue]
		if e.Kind == journal.Redriven || e.Kind == journal.Replayed {
			arrived[e.Queue] = time.UnixMilli(e.At)
		} else if to, err := transports.ParseQueue(e.Target); err == nil {
			if _, again := arrived[to]; e.Kind == journal.Moved && (again || to.Subscription != "") {
				twinned[to] = true
			}
			arrived[to], left[to] = time.UnixMilli(e.At), false
		}
	}
	var likely, others []Target
	for _, q := range queues {
		switch _, moved := arrived[q]; {
		case left[q] || role.IsCopy(q) || role.IsOwn(q):
		case moved || q.Shard() == id.Shard():
			likely = append(likely, q)
		default:
			others = append(others, q)
		}
	}
	places, err := ad.findIn(ctx, likely, id, arrived)
	if err == nil && len(places)+len(events) == 0 {
		return ad.findIn(ctx, others, id, nil) // it may have been moved, longer ago than the journal tells
	}
	if err != nil {
		return nil, err
	}
	return ad.withTwins(ctx, places, func(p place) bool { return twinned[p.queue] })
}

// withTwins adds the copies that each of places may hide, since Find gives only one for a queue. Beside one that
// waits it looks only at what runs, which spares it the backlog.
func (ad *Admin) withTwins(ctx context.Context, places []place, twinned func(place) bool) ([]place, error) {
	var all []place
	for _, p := range places {
		if all = append(all, p); !twinned(p) {
			continue
		}
		// In the order in which a message moves, so that it is not missed on its way.
		statuses := []transports.Status{transports.Delayed, transports.Blocked, transports.Ready, transports.Running, transports.Dead}
		if ad.isUnfinished(p) && p.stored.Status != transports.Running {
			statuses = []transports.Status{transports.Running}
		}
		for _, status := range statuses {
			for page, err := range ad.catalogue.Pages(ctx, catalogue.Section{Queue: p.queue, Status: status}, nil) {
				if err != nil {
					return nil, err
				}
				for _, m := range catalogue.Pointers(page) {
					if m.ID == p.stored.ID {
						all = slices.DeleteFunc(all, func(seen place) bool { return seen.queue == p.queue && seen.stored.Position == m.Position })
						all = append(all, place{p.queue, m})
					}
				}
			}
		}
	}
	return all, nil
}

func (ad *Admin) isUnfinished(p place) bool {
	return p.stored.Status != transports.Dead && !isAborted(p.stored) && !catalogue.HasExpired(p.stored, ad.client.Store.Now().UnixMilli())
}

func (ad *Admin) findIn(ctx context.Context, queues []Target, id transports.ID, arrived map[Target]time.Time) ([]place, error) {
	return ad.findBy(ctx, queues, func(ctx context.Context, q Target) (*transports.Stored, error) {
		return ad.client.Inspector.Find(ctx, q, id, cmp.Or(arrived[q], time.UnixMilli(id.Millis())))
	})
}

// findBy calls find for each of queues that is not empty.
func (ad *Admin) findBy(ctx context.Context, queues []Target, find func(context.Context, Target) (*transports.Stored, error)) ([]place, error) {
	if len(queues) == 0 {
		return nil, nil
	}
	stats, err := ad.client.Inspector.Stats(ctx, queues)
	if err != nil {
		return nil, err
	}
	places := make([]place, len(queues))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, q := range queues {
		if s := &stats[i]; s.Ready+s.Blocked+s.Delayed+s.Running+s.Dead > 0 {
			group.Go(func() (err error) {
				places[i].queue = q
				places[i].stored, err = find(ctx, q)
				return err
			})
		}
	}
	err = group.Wait()
	return slices.DeleteFunc(places, func(p place) bool { return p.stored == nil }), err
}
