package consuming

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/transports"
)

// joinsAtOnce lets many bindings start, and stop, without waiting out one round trip after another.
const joinsAtOnce = 8

// Open joins each source to its queue and declares the subscriptions, or does neither.
func (en *Engine) Open(ctx context.Context, sources ...*Source) (err error) {
	if err = en.joinAll(ctx, sources); err == nil {
		err = en.subscribe(ctx, sources, true)
	}
	if err == nil && en.Storing.Ctx.Err() != nil {
		err = transports.ErrClosed
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(en.Storing.Ctx, StopGrace)
		defer cancel()
		en.closeSources(ctx, slices.DeleteFunc(slices.Clone(sources), func(s *Source) bool { return s.membership.Load() == nil })...)
		return err
	}
	en.takeNotices(sources)
	return nil
}

// joinAll begins no join after one has failed. Those under way finish, so that they can be undone.
func (en *Engine) joinAll(ctx context.Context, sources []*Source) error {
	joins, unfailed := errgroup.WithContext(context.Background())
	joins.SetLimit(joinsAtOnce)
	for _, s := range sources {
		joins.Go(func() error {
			if err := unfailed.Err(); err != nil {
				return err
			}
			if err := s.join(ctx); err != nil {
				return fmt.Errorf("join %v: %w", s.queue, err)
			}
			en.members.add(en, s)
			return nil
		})
	}
	return joins.Wait()
}

// join begins a new membership.
func (s *Source) join(ctx context.Context) error {
	en := s.engine
	t := &membership{source: s, owner: en.NewOwner()}
	var err error
	t.consumer, err = en.Store.Join(ctx, transports.Member{
		Queue: s.queue, Owner: t.owner, Lease: en.Lease, Slots: s.slotCount(), Info: s.info(activity{}),
		Selector: s.binding.Selector, Subscribes: s.binding.Subscribes,
	})
	if err != nil {
		return err
	}
	if s.fetching == nil {
		s.fetching, s.stopFetching = context.WithCancelCause(en.Fetching.Ctx)
		s.handling, s.stopHandling = context.WithCancelCause(en.Handling.Ctx)
	}
	t.ctx, t.cancel = context.WithCancelCause(s.handling)
	s.contact.renewed(en.Lease)
	if previous := s.membership.Swap(t); previous != nil {
		_ = previous.consumer.Close(ctx) // it is no member any more; this frees what is local
		s.refetch.Raise()
	}
	if s.closed.Load() { // its close may have left only the previous membership
		ctx, cancel := context.WithTimeout(en.Storing.Ctx, StopGrace)
		defer cancel()
		return t.consumer.Close(ctx)
	}
	return nil
}

// closeSources leaves the queues, and deletes those that are temporary. What fails here, the lease makes good.
// It counts the non-durable subscriptions that are left.
func (en *Engine) closeSources(ctx context.Context, sources ...*Source) (undeleted int) {
	en.leaving.Add(1)
	defer en.leaving.Add(-1)
	en.sendLastSamples(ctx, sources)
	sources = slices.DeleteFunc(slices.Clone(sources), func(s *Source) bool { return s.closed.Swap(true) })
	en.members.removeClosed()
	var temporary []transports.Queue
	var leaves errgroup.Group
	leaves.SetLimit(joinsAtOnce)
	for _, s := range sources {
		if s.queue.Temporary() && en.Inspector != nil {
			temporary = append(temporary, s.queue)
		}
		t := s.membership.Load()
		s.stopFetching(context.Canceled)
		s.stopHandling(context.Canceled)
		leaves.Go(func() error { return t.consumer.Close(ctx) })
	}
	err := leaves.Wait()
	if err == nil {
		temporary, err = en.catalogue.DropQueues(ctx, temporary)
	}
	if err != nil {
		en.Log.Debug("leaving a queue failed", "error", err)
	}
	return len(slices.DeleteFunc(temporary, func(q transports.Queue) bool { return !role.IsListed(q) }))
}

// subscribe makes sure that the subscriptions of sources are routed to.
func (en *Engine) subscribe(ctx context.Context, sources []*Source, starting bool) error {
	var wanted []catalogue.Declaration
	for _, s := range sources {
		if s.binding.Subscribes && !s.closed.Load() {
			wanted = append(wanted, en.catalogue.WorkerDeclaration(ctx, s.queue, s.binding.Selector, starting))
		}
	}
	err := en.catalogue.Declare(ctx, wanted)
	// Declare may have put back the route of a non-durable subscription that closed meanwhile.
	for _, s := range sources {
		if s.binding.Subscribes && s.queue.Temporary() && s.closed.Load() && err == nil {
			_, err = en.catalogue.DropQueues(ctx, []transports.Queue{s.queue})
		}
	}
	return err
}
