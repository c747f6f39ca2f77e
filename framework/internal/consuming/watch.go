package consuming

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// An abort takes a running message out of the store, so that no outcome of its handler can be stored. The watch only
// tells the handler. It costs an idle App nothing, and a busy one a read every watchPeriod.
const (
	watchPeriod = 400 * time.Millisecond
	// Progress is published in every second round at most.
	progressPeriod = 2 * watchPeriod
)

// watch looks after the messages that an App holds for a while: it learns of their aborts, and publishes their progress.
type watch struct {
	started    sync.Once
	holding    wait.Signal
	progressed atomic.Bool
}

func (s *Source) watchHoldings() {
	if en := s.engine; en.Inspector != nil && role.IsListed(s.queue) {
		en.watch.started.Do(func() { en.Handling.Go(en.keepWatch) })
		en.watch.holding.Raise()
	}
}

func (en *Engine) keepWatch(ctx context.Context) {
	for publishedAt := wait.Monotonic(); wait.For(ctx, en.watch.holding) && wait.Sleep(ctx, watchPeriod, nil); {
		sources := slices.DeleteFunc(en.members.all(), func(s *Source) bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.count == 0 || !role.IsListed(s.queue)
		})
		if len(sources) == 0 {
			continue
		}
		en.watch.holding.Raise()
		if now := wait.Monotonic(); now-publishedAt >= progressPeriod && en.watch.progressed.Swap(false) {
			publishedAt = now
			en.members.beatNow.Raise()
		}
		en.cancelAborted(ctx, sources)
	}
}

func (en *Engine) cancelAborted(ctx context.Context, sources []*Source) {
	ctx, cancel := context.WithTimeout(ctx, en.Lease)
	defer cancel()
	var aborts []presence.Abort
	// The heartbeat reports a store that is away, and the next round asks again.
	if records, err := en.Store.Records(ctx, presence.AbortsKey(en.Worker)); err != nil || json.Unmarshal(records[0].Value, &aborts) != nil {
		return
	}
	aborted := map[presence.Abort]bool{}
	for _, a := range aborts {
		aborted[presence.Abort{ID: a.ID, Position: a.Position}] = true
	}
	for _, s := range sources {
		for _, d := range s.snapshot() {
			if aborted[presence.Abort{ID: d.stored.ID.String(), Position: d.stored.Position}] {
				d.abort()
			}
		}
	}
}

// abort cancels d's context. A batch has one context, and goes on while any of its messages is still wanted.
func (d *Delivery) abort() {
	d.aborted.Store(true)
	call := []scope.Delivery{d}
	if members := d.call.Load(); members != nil {
		call = *members
	}
	if !slices.ContainsFunc(call, func(member scope.Delivery) bool { other, ok := member.(*Delivery); return !ok || !other.aborted.Load() }) {
		for _, member := range call {
			member.(*Delivery).ownContext().cancel(handlers.ErrAborted)
		}
	}
}

// ownContext ends with the membership, or when its one message is aborted.
type ownContext struct {
	context.Context
	cancel context.CancelCauseFunc
	// detach has the membership forget it.
	detach func() bool
}

func (d *Delivery) ownContext() *ownContext {
	if own := d.own.Load(); own != nil {
		return own
	}
	own, parent := new(ownContext), d.membership.ctx
	if b := &d.source().binding; b.Timeout > 0 && b.Concurrency > 0 {
		// Its handler's context ends with the call anyway, and this way costs less.
		own.Context, own.cancel = context.WithCancelCause(parent)
		own.detach = func() bool { own.cancel(nil); return true }
	} else {
		own.Context, own.cancel = context.WithCancelCause(context.WithoutCancel(parent))
		if own.detach = context.AfterFunc(parent, func() { own.cancel(context.Cause(parent)) }); parent.Err() != nil {
			own.cancel(context.Cause(parent))
		}
	}
	if !d.own.CompareAndSwap(nil, own) || d.gone.Load() {
		own.detach()
	}
	return d.own.Load()
}

// freeKeyIfAborted removes what an abort left in d's place, which kept the next message of its key from starting.
// If that fails, it goes when it falls due.
func (d *Delivery) freeKeyIfAborted() {
	s, id := d.source(), d.stored.ID
	if en := s.engine; en.Inspector != nil && d.membership.ctx.Err() == nil {
		en.Forwarding.Go(func(ctx context.Context) {
			if found, _ := en.Inspector.Find(ctx, s.queue, id, time.UnixMilli(id.Millis())); found != nil {
				if state, _ := envelope.DecodeState(found.State); state.Aborted {
					_, _ = en.catalogue.Alter(ctx, catalogue.Alteration{Queue: s.queue, Outcome: transports.Remove}, []*transports.Stored{found})
					s.refetch.Raise()
				}
			}
		})
	}
}

func (d *Delivery) SetProgress(done, total int64) {
	if d.progress.Load() == nil {
		d.progress.CompareAndSwap(nil, new([2]atomic.Int64))
	}
	progress := d.progress.Load()
	progress[0].Store(done)
	progress[1].Store(total)
	if progressed := &d.source().engine.watch.progressed; !progressed.Load() {
		progressed.Store(true)
	}
}

func (d *Delivery) progressNow() [2]int64 {
	if progress := d.progress.Load(); progress != nil {
		return [2]int64{progress[0].Load(), progress[1].Load()}
	}
	return [2]int64{}
}
