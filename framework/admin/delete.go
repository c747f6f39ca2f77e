package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Delete removes t with all its messages, dead letters too, and gives their number. For a whole topic that
// includes its retention. It refuses with ErrInUse if any of it has live workers.
func (ad *Admin) Delete(ctx context.Context, t Target) (removed int, err error) {
	return ad.DeleteWith(ctx, t, Bulk{})
}

// DeleteWith is Delete, steered by bulk. If t has more than a Preview showed, it fails with ErrChanged.
func (ad *Admin) DeleteWith(ctx context.Context, t Target, bulk Bulk) (removed int, err error) {
	run, err := bulk.begin()
	if err != nil {
		return 0, err
	}
	queues, notFound := ad.ResolveExact(ctx, t)
	if notFound != nil && !errors.Is(notFound, ErrNotFound) {
		return 0, notFound
	}
	found := Preview{queues: map[string]extent{}}
	if err := ad.previewUnused(ctx, queues, &found); err != nil {
		return 0, err
	}
	retains := false
	if t.Destination.IsTopic() && t.Subscription == "" {
		if retains, err = ad.previewRetained(ctx, t.Destination, &found); err != nil {
			return 0, err
		}
	}
	if notFound != nil && !retains {
		return 0, notFound
	}
	if err := run.review(t, found); err != nil {
		return 0, err
	} else if bulk.DryRun {
		return found.Count, nil
	}
	if retains {
		_, _, err = ad.setRetention(ctx, t.Destination, 0)
	}
	if err == nil {
		err = ad.catalogue.Unroute(ctx, queues)
	}
	for _, q := range queues {
		if err == nil {
			err = ad.dropInSteps(ctx, q, run)
		}
		if err == nil && !q.Temporary() {
			err = ad.catalogue.DropUnrouted(ctx, role.NoticesOf(q), nil)
		}
	}
	return run.done, err
}

// EndRetention stops keeping a topic's messages, removes those that no other retention covers, and counts them.
// If there are more than a Preview showed, it fails with ErrChanged.
func (ad *Admin) EndRetention(ctx context.Context, topic message.Destination, bulk Bulk) (removed int, err error) {
	run, err := bulk.begin()
	if err := cmp.Or(err, ad.available(), topic.ValidatePattern()); err != nil {
		return 0, err
	}
	found := Preview{queues: map[string]extent{}}
	if retains, err := ad.previewRetained(ctx, topic, &found); err != nil || !retains {
		return 0, err
	}
	found.Count = found.Retained
	if err := run.review(Target{Destination: topic}, found); err != nil {
		return 0, err
	} else if bulk.DryRun {
		return found.Count, nil
	}
	_, removed, err = ad.setRetention(ctx, topic, 0)
	return removed, err
}

// review is for what removes whole queues. A dry run keeps what was found, and a confirmed one must not find more.
func (r *bulkRun) review(t Target, found Preview) error {
	switch {
	case r.Preview == nil:
	case r.DryRun:
		*r.Preview = found
	default:
		for queue, e := range found.queues {
			if !r.Preview.covers(queue, e) {
				return fmt.Errorf("nothing of %v was removed: %w", t, ErrChanged)
			}
		}
	}
	return nil
}

// previewUnused adds queues to p, or fails with ErrInUse.
func (ad *Admin) previewUnused(ctx context.Context, queues []Target, p *Preview) error {
	if len(queues) == 0 {
		return nil
	}
	stats, err := ad.client.Inspector.Stats(ctx, queues)
	for i := range stats {
		var workers []string
		for _, member := range presence.Of(&stats[i]) {
			workers = append(workers, member.Worker)
		}
		if slices.Sort(workers); len(workers) > 0 {
			return fmt.Errorf("cannot delete %v: %w (%s); stop them first", queues[i], client.ErrInUse, strings.Join(slices.Compact(workers), ", "))
		}
		n, err := ad.previewWhole(ctx, queues[i], &stats[i], p)
		if p.Count += n; err != nil {
			return err
		}
	}
	return err
}

// previewWhole has p cover q, and counts its messages.
func (ad *Admin) previewWhole(ctx context.Context, q Target, s *transports.Stats, p *Preview) (int, error) {
	err := ad.discountExpired(ctx, q, s)
	info := ad.queueInfo(q, s)
	p.cover(q.String(), extent{Entered: info.Entered})
	return int(info.Waiting + info.Running + info.Delayed + info.Dead), err
}

// dropInSteps empties a queue that nothing is routed to any more, and deletes it.
func (ad *Admin) dropInSteps(ctx context.Context, q Target, run *bulkRun) error {
	return ad.catalogue.DropUnrouted(ctx, q, func(purge catalogue.Alteration, page []*transports.Stored) error {
		switch {
		case len(page) == 0 || !run.exhausted():
			return run.inSteps(ctx, page, func(step []*transports.Stored) (int, error) { return ad.catalogue.Alter(ctx, purge, step) })
		case q.Subscription != "":
			return fmt.Errorf("%v gets no more messages until it is declared again, but is not deleted: %w", q, ErrChanged)
		}
		return fmt.Errorf("%v is not deleted: %w", q, ErrChanged)
	})
}
