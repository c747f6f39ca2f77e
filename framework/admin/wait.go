package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// All that an App waits for is served by reading the end of the journal, one call for each shard and round.
const (
	// A round takes minWaitRound at first. After a long wait, an end that is seen a little later matters less.
	minWaitRound, maxWaitRound = 15 * time.Millisecond, 30 * time.Millisecond
	// A note can appear after its time, and clocks differ, so a read goes back over the one before: by tailOverlap,
	// or by busyOverlap if that had more than busyNotes.
	tailOverlap, busyOverlap = 2 * time.Second, 100 * time.Millisecond
	busyNotes                = 64
	// Not every end is journalled. So each recheckPeriod, the id that has gone longest without is looked up.
	recheckPeriod = 250 * time.Millisecond
	// maxSearches bounds the lookups that know of no end. More would hold up the reading of the journal, and then
	// each would search all of it for an end that the reading had yet to bring.
	maxSearches = 32
)

type waits struct {
	mu      sync.Mutex
	byID    map[transports.ID]*awaited
	tailing bool
	// searches has an element for each lookup that counts towards maxSearches.
	searches chan struct{}
}

// awaited is one id, however many calls wait for it. The mutex of waits guards it.
type awaited struct {
	waiters int
	stop    context.CancelFunc
	// nudge has it looked up again, with the events that were seen.
	nudge     wait.Signal
	events    []journal.Found
	checkedAt time.Duration

	status Status
	err    error
	ended  chan struct{}
}

// Wait is App.Wait. It rides out a store that is away.
func (ad *Admin) Wait(ctx context.Context, id string) (Status, error) {
	parsed, err := transports.ParseID(id)
	if err := cmp.Or(err, ad.available()); err != nil {
		return Status{State: PhaseUnknown}, err
	}
	ws, a := &ad.waits, ad.await(parsed)
	select {
	case <-a.ended:
	case <-ctx.Done():
		err = ctx.Err()
	case <-ad.client.Storing.Ctx.Done():
		err = transports.ErrClosed
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if a.waiters--; a.waiters == 0 {
		a.stop()
		ws.forget(parsed, a)
	}
	s := a.status
	if s.Result != nil { // each waiter gets its own
		s.Result = new(*s.Result)
		s.Result.Body, s.Result.Properties = slices.Clone(s.Result.Body), maps.Clone(s.Result.Properties)
	}
	return s, cmp.Or(err, a.err)
}

// forget leaves alone a later wait for the same id.
func (ws *waits) forget(id transports.ID, a *awaited) {
	if ws.byID[id] == a {
		delete(ws.byID, id)
	}
}

func (ad *Admin) await(id transports.ID) *awaited {
	ws := &ad.waits
	ws.mu.Lock()
	defer ws.mu.Unlock()
	a := ws.byID[id]
	if a == nil {
		ctx, stop := context.WithCancel(ad.client.Storing.Ctx)
		a = &awaited{stop: stop, nudge: wait.NewSignal(), ended: make(chan struct{}), status: Status{ID: id.String(), State: PhaseUnknown}}
		if ws.byID == nil {
			ws.byID, ws.searches = map[transports.ID]*awaited{}, make(chan struct{}, maxSearches)
		}
		ws.byID[id] = a
		ad.client.Storing.Go(func(context.Context) { ad.lookUpUntilEnded(ctx, id, a) })
	}
	if a.waiters++; !ws.tailing {
		ws.tailing = true
		since := ad.client.Store.Now()
		ad.client.Storing.Go(func(ctx context.Context) { ad.tail(ctx, since) })
	}
	return a
}

func (ad *Admin) lookUpUntilEnded(ctx context.Context, id transports.ID, a *awaited) {
	ws := &ad.waits
	for {
		s, err := ad.lookUp(ctx, id, a)
		if ctx.Err() != nil {
			return
		}
		ws.mu.Lock()
		a.status, a.err, a.checkedAt = s, err, wait.Monotonic()
		ended := err != nil || !s.State.Unfinished()
		if ended {
			ws.forget(id, a)
			close(a.ended)
		}
		ws.mu.Unlock()
		if ended || !wait.For(ctx, a.nudge) {
			return
		}
	}
}

// lookUp waits for its turn among the searches, unless the journal tells of an end first.
func (ad *Admin) lookUp(ctx context.Context, id transports.ID, a *awaited) (s Status, err error) {
	ws := &ad.waits
	seen := func() []journal.Found {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		return slices.Clone(a.events)
	}
	for searching := false; !searching && len(seen()) == 0; {
		select {
		case ws.searches <- struct{}{}:
			searching = true
			defer func() { <-ws.searches }()
		case <-a.nudge:
		case <-ctx.Done():
			return s, ctx.Err()
		}
	}
	err = wait.Retry(ctx, transports.IsUnreachable, func() (err error) {
		s, err = ad.status(ctx, id, seen())
		return err
	})
	return s, err
}

// tail reads the journals for as long as anything is waited for.
func (ad *Admin) tail(ctx context.Context, since time.Time) {
	ws := &ad.waits
	from, recheckAt := map[transports.Shard]time.Time{}, wait.Monotonic()+recheckPeriod
	for round := minWaitRound; wait.Sleep(ctx, round, nil); round = min(round+round/64, maxWaitRound) {
		began := ad.client.Store.Now()
		ws.mu.Lock()
		if ws.tailing = len(ws.byID) > 0; !ws.tailing {
			ws.mu.Unlock()
			return
		}
		shards := ws.shards()
		if now := wait.Monotonic(); now >= recheckAt {
			recheckAt = now + recheckPeriod
			ws.recheckOldest(now)
		}
		ws.mu.Unlock()
		maps.DeleteFunc(from, func(shard transports.Shard, _ time.Time) bool { return !shards[shard] })
		for shard := range shards {
			notes, start := 0, cmp.Or(from[shard], since.Add(-busyOverlap))
			_, err := ad.client.Inspector.Journal(ctx, shard, start, func(note []byte) {
				notes++
				ws.see(note)
			})
			if from[shard] = start; err == nil && notes > busyNotes {
				from[shard] = began.Add(-busyOverlap)
			} else if later := began.Add(-tailOverlap); err == nil && later.After(start) {
				from[shard] = later
			}
		}
		since = began
	}
}

// shards gives the journals in which an end can appear.
func (ws *waits) shards() map[transports.Shard]bool {
	shards := map[transports.Shard]bool{}
	for id, a := range ws.byID {
		if shards[id.Shard()] = true; a.status.Queue != (Target{}) {
			shards[a.status.Queue.Shard()] = true
		}
	}
	return shards
}

func (ws *waits) recheckOldest(now time.Duration) {
	var oldest *awaited
	for _, a := range ws.byID {
		if oldest == nil || a.checkedAt < oldest.checkedAt {
			oldest = a
		}
	}
	oldest.checkedAt = now
	oldest.nudge.Raise()
}

func (ws *waits) see(note []byte) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	events, _ := journal.SearchFunc(note, func(id transports.ID) bool { return ws.byID[id] != nil }) // what could be read still counts
	for _, e := range events {
		a := ws.byID[e.ID]
		if (e.Kind.Final() || e.Kind == journal.Dead) &&
			!slices.ContainsFunc(a.events, func(seen journal.Found) bool { return seen.Queue == e.Queue && seen.Kind == e.Kind && seen.At == e.At }) {
			a.events = append(a.events, e)
			a.nudge.Raise()
		}
	}
}
