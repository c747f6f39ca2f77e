package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/onmessage/onmessage/transports"
)

const (
	// ownerSeparator comes between a worker's name and the number of one of its tenures.
	ownerSeparator = "#"
	recoveryPage   = 1024
)

var errLeaseLost = fmt.Errorf("this worker was given up for dead, and its messages have moved on: %w", context.Canceled)

func workerOf(owner string) string {
	worker, _, _ := strings.Cut(owner, ownerSeparator)
	return worker
}

// respond acts on a heartbeat's answer. It does the work aside, so that the next heartbeat is not late.
func (s *source) respond(t *tenure, pulse transports.Pulse) {
	a := s.app
	if s.closed.Load() {
		return
	}
	if pulse.Standing == transports.Evicted && t.ctx.Err() == nil {
		t.cancel(errLeaseLost)
		a.warnings.trouble("this worker was silent past its lease, and was given up for dead; joining again", "queue", s.queue.String())
	}
	if pulse.Standing == transports.Alive && !pulse.Holding && len(pulse.Abandoned) == 0 || !s.caring.CompareAndSwap(false, true) {
		return
	}
	a.fetching.Go(func(ctx context.Context) {
		defer s.caring.Store(false)
		if err := s.mend(ctx, t, pulse); err != nil && ctx.Err() == nil && !s.closed.Load() {
			a.warnings.trouble("recovery failed; trying again at the next heartbeat", "queue", s.queue.String(), "error", err)
		}
	})
}

func (s *source) mend(ctx context.Context, t *tenure, pulse transports.Pulse) error {
	if t != s.tenure.Load() {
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
		if err := s.fetchTurn.take(ctx); err != nil {
			return err
		}
		defer s.fetchTurn.release()
		errs = append(errs, s.reconcile(ctx, t))
	}
	return errors.Join(errs...)
}

// rejoin begins a new tenure. If the queue vanished, handlers of the old one run on: theirs may be the last copy.
func (s *source) rejoin(ctx context.Context, standing transports.Standing) error {
	if standing == transports.Gone {
		s.app.warnings.trouble("a queue has vanished from the store; declaring it again", "queue", s.queue.String())
	}
	if err := s.join(ctx); err != nil {
		return err
	}
	return s.app.subscribe(ctx, []*source{s}, false)
}

// takeOver puts back what a dead owner held. It claims nothing first: the owner's receipts work once for anyone,
// so racing with another worker, or with the owner waking up, or dying half way, does no harm.
func (s *source) takeOver(ctx context.Context, t *tenure, owner string) error {
	// A batch may not name a message twice, so this App's sources take turns, and leave alone what one of them holds.
	if err := s.app.members.takeover.take(ctx); err != nil {
		return err
	}
	defer s.app.members.takeover.release()
	held := positionsHeld(slices.DeleteFunc(s.app.members.all(), func(other *source) bool { return other.queue != s.queue })...)
	worker := workerOf(owner)
	total, err := s.settleHeld(ctx, t, owner, held, func(d *delivery) bool { return d.abandon(worker) })
	if total > 0 {
		s.app.log.Warn("took over the messages of a dead worker", "queue", s.queue.String(), "dead_worker", worker, "messages", total)
	}
	return err
}

// reconcile hands back what the store has down as ours and we do not hold: the messages of a fetch whose reply
// was lost, or that a failover brought back. The caller holds the fetch turn.
func (s *source) reconcile(ctx context.Context, t *tenure) error {
	unseen := s.fetchFailed
	_, err := s.settleHeld(ctx, t, t.owner, positionsHeld(s), func(d *delivery) bool {
		decided := d.interrupt()
		if decided && !unseen {
			state := d.state
			state.Redelivered = true
			d.newState = state.Encode()
		}
		return decided
	})
	s.fetchFailed = s.fetchFailed && err != nil
	return err
}

// positionsHeld tells which messages the sources hold now. It goes by position, since a restart changes receipts.
func positionsHeld(sources ...*source) func(transports.Position, transports.Receipt) bool {
	held := map[transports.Position]bool{}
	for _, s := range sources {
		for _, d := range s.snapshot() {
			held[d.stored.Position] = true
		}
	}
	return func(p transports.Position, _ transports.Receipt) bool { return held[p] }
}

func (s *source) settleHeld(ctx context.Context, t *tenure, owner string, skip func(transports.Position, transports.Receipt) bool,
	decide func(*delivery) bool,
) (total int, err error) {
	for err == nil {
		var page []transports.Stored
		if page, err = s.app.store.Held(ctx, s.queue, owner, recoveryPage, skip); len(page) == 0 {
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
