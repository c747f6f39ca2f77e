package consuming

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// Source is one attachment to a queue. It takes messages and holds them until their outcome is stored.
// Handlers, receivers, replies and outboxes all get their messages from one.
type Source struct {
	engine    *Engine
	binding   Binding
	queue     transports.Queue
	telemetry *telemetry.Consumer
	gatherers *gatherers
	// slots bounds the calls of a handler that takes batches, and is nil for any other.
	slots chan struct{}

	// fetching and handling end with the App's stages of those names, or when this source alone is retired.
	fetching, handling         context.Context
	stopFetching, stopHandling context.CancelCauseFunc

	membership atomic.Pointer[membership]
	refetch    wait.Signal // a reason to fetch again
	settled    wait.Signal // an outcome was stored
	recovering atomic.Bool
	closed     atomic.Bool
	// retired says that it needs none of the framework's own queues any more. The engine's mutex guards it.
	retired bool
	contact contact
	// noMatchAt is when the binding's Filter was last seen to match nothing that is ready, or 0.
	noMatchAt atomic.Int64

	// holdsUntil is the latest time in tenantHolds, or 0.
	holdsUntil atomic.Int64

	// fetchMutex is held from a fetch until its messages are in holdings, so that the two can be compared with the store.
	fetchMutex  wait.Mutex
	fetchFailed bool
	sequence    uint64

	mu sync.Mutex
	holdings
	work workLog
	// tenantHolds says until when what was fetched of a tenant must go back.
	tenantHolds  map[string]int64
	holdsAtSweep int
	onStop       []func(context.Context) error
}

// membership is a source's membership under one owner name. It ends when the source is given up for dead, or its queue vanishes.
type membership struct {
	source   *Source
	owner    string
	consumer transports.Consumer
	// ctx is the parent of its handlers' contexts.
	ctx        context.Context
	cancel     context.CancelCauseFunc
	candidates candidates
}

// NewSource makes a source that is not open yet.
func (en *Engine) NewSource(b Binding) *Source {
	s := &Source{
		engine: en, binding: b, queue: b.Queue, telemetry: en.Telemetry.Consumer(b.Queue), gatherers: en.gatherersOf(b.Queue.Shard()),
		refetch: wait.NewSignal(), settled: wait.NewSignal(), fetchMutex: wait.NewMutex(),
	}
	if b.BatchSize > 0 {
		s.slots = make(chan struct{}, b.Concurrency)
	}
	return s
}

// slotCount gives how many messages can be in handlers at once.
func (s *Source) slotCount() int { return s.binding.Concurrency * max(s.binding.BatchSize, 1) }

// groupSize gives how many messages make one handler call, as a global limit counts them.
func (s *Source) groupSize() int {
	if s.binding.limited() {
		return max(s.binding.BatchSize, 1)
	}
	return 1
}

// fetchResult is the result of one fetch.
type fetchResult struct {
	deliveries []*Delivery
	// idle says that there is no point in fetching again before a wake-up, or before retryIn if that is not 0.
	idle    bool
	retryIn time.Duration
	paused  bool
}

// take fetches once. Messages that have expired, or whose state is damaged, are settled here.
func (s *Source) take(ctx, calls context.Context, limit int) (fetchResult, error) {
	if err := s.fetchMutex.Lock(ctx); err != nil {
		return fetchResult{}, err
	}
	defer s.fetchMutex.Unlock()
	t := s.membership.Load()
	if s.fetchFailed {
		// A fetch after ctx's end would fail, and leave the next call to reconcile again.
		if err := cmp.Or(s.reconcile(calls, t), ctx.Err()); err != nil {
			return fetchResult{}, err
		}
	}
	b := &s.binding
	req := transports.FetchRequest{
		Max: limit, GroupSize: s.groupSize(), MaxGroups: b.GlobalConcurrency, Rate: b.RatePerSecond,
		TenantMax: b.TenantConcurrency, TenantRate: b.TenantRatePerSecond,
	}
	if req.WaitUntil, _ = ctx.Deadline(); b.Pool != nil {
		req.WaitUntil = time.Now() // it holds slots that others could use
	}
	fetch := t.consumer.Fetch
	if s.binding.Filter != nil {
		fetch = t.fetchMatching
	}
	fetched, err := fetch(calls, req)
	if err != nil {
		s.fetchFailed = s.engine.About.Features.Has(transports.Leases)
		if errors.Is(err, transports.ErrNotMember) {
			s.engine.members.beatNow.Raise()
		}
		return fetchResult{}, err
	}
	h := fetchResult{idle: len(fetched.Messages) == 0 && fetched.Tried == 0, retryIn: fetched.RetryIn, paused: fetched.Paused}
	if len(fetched.Messages) > 0 {
		h.deliveries = s.admit(t, fetched.Messages)
		s.watchHoldings()
	}
	return h, nil
}

// admit holds what a fetch brought, and returns the deliveries that may run.
func (s *Source) admit(t *membership, messages []transports.Stored) []*Delivery {
	deliveries, size := s.hold(t, messages), s.groupSize()
	live := deliveries[:0]
	var group *callGroup
	for i, d := range deliveries {
		if size > 1 && i%size == 0 {
			group = &callGroup{}
		}
		s.sequence++
		d.sequence = s.sequence
		if err := d.decodeState(); err != nil {
			_ = d.decode() // for its group
			d.buryDamaged(err)
			continue
		}
		if d.state.Aborted {
			if _ = d.decode(); d.decide(transports.Remove, 0) {
				d.submit()
			}
			continue
		}
		if d.expired() {
			_ = d.decode() // for the journal
			d.expire()
			continue
		}
		if d.suspect() && s.binding.BatchSize > 0 {
			d.group = &callGroup{Group: scope.Group{Size: 1}}
		} else if d.group = group; group != nil {
			group.Size++
			group.unfinished.Add(1)
		}
		live = append(live, d)
	}
	if size == 1 {
		interleave(live)
	}
	return live
}

// await blocks after an idle fetch. It reports false if ctx ended.
func (s *Source) await(ctx context.Context, retryIn time.Duration) bool {
	var due <-chan time.Time
	if retryIn > 0 {
		timer := time.NewTimer(retryIn)
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-s.membership.Load().consumer.Wake():
	case <-s.refetch:
	case <-due:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// next blocks until it has messages, riding out the store's failures, or until ctx ends. The store is called
// under calls, which may outlast ctx. If onIdle is not nil, it is called before each wait, and next returns
// with nothing after a wait for messages.
func (s *Source) next(ctx, calls context.Context, limit func() int, onIdle func(paused bool)) ([]*Delivery, error) {
	for backoff := (wait.Backoff{Wake: s.refetch}); ctx.Err() == nil; {
		h, err := s.take(ctx, calls, limit())
		if len(h.deliveries) > 0 {
			return h.deliveries, nil
		}
		if onIdle != nil && (h.idle || h.paused || err != nil) {
			onIdle(h.paused)
		}
		if err != nil {
			if ctx.Err() == nil && !errors.Is(err, transports.ErrNotMember) {
				s.engine.Warnings.Trouble("fetching failed; trying again", "queue", s.queue.String(), "error", err)
			}
			backoff.Pause(ctx)
			continue
		}
		if backoff.Reset(); h.idle && s.await(ctx, h.retryIn) && onIdle != nil {
			break
		}
	}
	return nil, ctx.Err()
}

// The rest of the methods make a source the scope.Binding of its deliveries.

func (s *Source) Draining() <-chan struct{} { return s.fetching.Done() }
func (s *Source) Logger() *slog.Logger      { return s.engine.Log }
func (s *Source) Slots() chan struct{}      { return s.slots }

func (s *Source) OnStop(fn func(ctx context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onStop = append(s.onStop, fn)
}

func (s *Source) BeginCall(ctx context.Context, members []scope.Delivery) (context.Context, func(error)) {
	for _, member := range members {
		if d, ok := member.(*Delivery); ok {
			d.call.Store(&members)
		}
	}
	if s.slots == nil {
		return ctx, func(error) {} // a Batch that was wrapped by hand; each of its messages has begun as a call of its own
	}
	carried := make([]telemetry.Carried, 0, len(members))
	for _, member := range members {
		if d, ok := member.(*Delivery); ok {
			carried = append(carried, d.carried())
		}
	}
	ctx, op := s.telemetry.StartBatch(ctx, carried)
	ctx, cancel := s.withTimeout(ctx)
	return ctx, func(err error) {
		cancel()
		op.End(ctx, err)
	}
}

func (s *Source) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.binding.Timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, s.binding.Timeout)
}
