package consuming

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/transports"
)

const (
	recoveryPage = 1024
)

var errLeaseLost = fmt.Errorf("this worker was given up for dead, and its messages have moved on: %w", context.Canceled)

// respond acts on a heartbeat's answer. It does the work aside, so that the next heartbeat is not late.
func (s *Source) respond(t *membership, pulse transports.Pulse) {
	en := s.engine
	if s.closed.Load() {
		return
	}
	if pulse.Standing == transports.Evicted && t.ctx.Err() == nil {
		t.cancel(errLeaseLost)
		en.Warnings.Trouble("this worker was silent past its lease, and was given up for dead; joining again", "queue", s.queue.String())
	}
	if pulse.Standing == transports.Alive && !pulse.Holding && len(pulse.Abandoned) == 0 || !s.recovering.CompareAndSwap(false, true) {
		return
	}
	en.Fetching.Go(func(ctx context.Context) {
		defer s.recovering.Store(false)
		if err := s.recover(ctx, t, pulse); err != nil && ctx.Err() == nil && !s.closed.Load() {
			en.Warnings.Trouble("recovery failed; trying again at the next heartbeat", "queue", s.queue.String(), "error", err)
		}
	})
}

func (s *Source) recover(ctx context.Context, t *membership, pulse transports.Pulse) error {
	if t != s.membership.Load() {
		return nil
	}
	if pulse.Standing != transports.Alive {
		return s.rejoin(ctx, pulse.Standing)
	}
	var errs []error
	for _, owner := range pulse.Abandoned {
		errs = append(errs, s.takeOver(ctx, t, owner))
	}
	if pulse.Holding {
		if err := s.fetchMutex.Lock(ctx); err != nil {
			return err
		}
		defer s.fetchMutex.Unlock()
		errs = append(errs, s.reconcile(ctx, t))
	}
	return errors.Join(errs...)
}

// rejoin begins a new membership. If the queue vanished, handlers of the old one run on: theirs may be the last copy.
func (s *Source) rejoin(ctx context.Context, standing transports.Standing) error {
	if standing == transports.Gone {
		s.engine.Warnings.Trouble("a queue has vanished from the store; declaring it again", "queue", s.queue.String())
	}
	if err := s.join(ctx); err != nil {
		return err
	}
	return s.engine.subscribe(ctx, []*Source{s}, false)
}

// takeOver puts back what a dead owner held. It claims nothing first: the owner's receipts work once for anyone,
// so racing with another worker, or with the owner waking up, or dying half way, does no harm.
func (s *Source) takeOver(ctx context.Context, t *membership, owner string) error {
	// A batch may not name a message twice, so this App's sources take turns, and leave alone what one of them holds.
	if err := s.engine.members.takeover.Lock(ctx); err != nil {
		return err
	}
	defer s.engine.members.takeover.Unlock()
	held := positionsHeld(slices.DeleteFunc(s.engine.members.all(), func(other *Source) bool { return other.queue != s.queue })...)
	worker := presence.WorkerOf(owner)
	total, err := s.settleHeld(ctx, t, owner, held, func(d *Delivery) bool { return d.abandon(worker) })
	if total > 0 {
		s.engine.Log.Warn("took over the messages of a dead worker", "queue", s.queue.String(), "dead_worker", worker, "messages", total)
	}
	return err
}

// reconcile hands back what the store has down as ours and we do not hold: the messages of a fetch whose reply
// was lost, or that a failover brought back. The caller holds fetchMutex.
func (s *Source) reconcile(ctx context.Context, t *membership) error {
	unseen := s.fetchFailed
	_, err := s.settleHeld(ctx, t, t.owner, positionsHeld(s), func(d *Delivery) bool {
		decided := d.interrupt()
		if decided && !unseen {
			state := *d.state
			state.Redelivered = true
			d.newState = state.Encode()
		}
		return decided
	})
	s.fetchFailed = s.fetchFailed && err != nil
	return err
}

// positionsHeld tells which messages the sources hold now. It goes by position, since a restart changes receipts.
func positionsHeld(sources ...*Source) func(transports.Position, transports.Receipt) bool {
	held := map[transports.Position]bool{}
	for _, s := range sources {
		for _, d := range s.snapshot() {
			held[d.stored.Position] = true
		}
	}
	return func(p transports.Position, _ transports.Receipt) bool { return held[p] }
}

func (s *Source) settleHeld(ctx context.Context, t *membership, owner string, skip func(transports.Position, transports.Receipt) bool,
	decide func(*Delivery) bool,
) (total int, err error) {
	for err == nil {
		var page []transports.Stored
		if page, err = s.engine.Store.Held(ctx, s.queue, owner, recoveryPage, skip); len(page) == 0 {
			break
		}
		deliveries := s.hold(t, page)
		for _, d := range deliveries {
			_ = errors.Join(d.decodeState(), d.decode()) // what is damaged goes back as it is, and the next fetch buries it
		}
		total += len(page)
		err = settleTogether(ctx, deliveries, decide)
	}
	return total, err
}
