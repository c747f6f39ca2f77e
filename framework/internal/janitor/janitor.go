// Package janitor frees expired messages, ownerless queues and old journal notes.
package janitor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// unattendedAge is how long a backlog may have no worker before its senders say so.
	unattendedAge  = 24 * time.Hour
	unattendedEach = time.Hour
	maxSentTo      = 10_000
	// expiryGrain rounds the times at which an App sweeps for the expiries that it knows of.
	expiryGrain = 250
)

// janitorTurnKey exists while some App has the turn to tidy the namespace.
var janitorTurnKey = transports.RecordKey{Name: "janitor"}

// Janitor does what no consumer may be there to do. Every App that is in use has one, and they take turns.
type Janitor struct {
	*client.Client
	catalogue *catalogue.Catalogue
	// resubscribe puts back this App's routes, and serve has it take from an outbox, or a queue of groups' notices.
	resubscribe func(context.Context) error
	serve       func(transports.Queue)

	started sync.Once
	wake    wait.Signal
	// lastQueues spares the lock while sends go to the same queues.
	lastQueues atomic.Pointer[transports.Queue]
	// Only the janitor's own goroutine uses these.
	counters map[transports.Queue]int64
	nextTrim time.Duration

	mu sync.Mutex
	// expiries has, by time, the queues in which this App knows that a message expires soon.
	expiries map[int64]map[transports.Queue]bool
	sentTo   map[transports.Queue]bool
}

// New makes one that has not started.
func New(catalogue *catalogue.Catalogue, resubscribe func(context.Context) error, serve func(transports.Queue)) *Janitor {
	return &Janitor{Client: catalogue.Client, catalogue: catalogue, resubscribe: resubscribe, serve: serve, wake: wait.NewSignal()}
}

// Start may be called any number of times.
func (j *Janitor) Start() {
	if j.Inspector != nil {
		j.started.Do(func() { j.Fetching.Go(j.tidy) })
	}
}

// NoteAppend looks out for messages that expire soon, and for queues that have no worker.
func (j *Janitor) NoteAppend(appended *transports.Append) {
	if len(appended.Queues) == 0 || j.Inspector == nil {
		return
	}
	for i := range appended.Entries {
		if expires := appended.Entries[i].Expires; expires != 0 {
			j.Expect(expires, appended.Queues...)
		}
	}
	if j.lastQueues.Swap(&appended.Queues[0]) == &appended.Queues[0] {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.sentTo == nil {
		j.sentTo = map[transports.Queue]bool{}
	}
	for _, q := range appended.Queues {
		if len(j.sentTo) < maxSentTo && role.IsListed(q) && !q.Temporary() {
			j.sentTo[q] = true
		}
	}
}

// Expect plans a sweep for an expiry that is so near that the regular round would be late in proportion.
func (j *Janitor) Expect(expires int64, queues ...transports.Queue) {
	now := j.Store.Now()
	if expires > now.Add(2*j.Lease).UnixMilli() {
		return
	}
	at := (max(expires, now.UnixMilli())/expiryGrain + 1) * expiryGrain
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.expiries[at] == nil {
		if j.expiries == nil {
			j.expiries = map[int64]map[transports.Queue]bool{}
		}
		j.expiries[at] = map[transports.Queue]bool{}
		j.wake.Raise()
	}
	for _, q := range queues {
		j.expiries[at][q] = true
	}
}

// takeExpiries gives the queues to sweep now, and the time until the next sweep, at most limit.
func (j *Janitor) takeExpiries(now int64, limit time.Duration) ([]transports.Queue, time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	due := map[transports.Queue]bool{}
	for at, queues := range j.expiries {
		if at <= now {
			maps.Copy(due, queues)
			delete(j.expiries, at)
		} else {
			limit = min(limit, time.Duration(at-now)*time.Millisecond)
		}
	}
	return slices.Collect(maps.Keys(due)), limit
}

func (j *Janitor) tidy(ctx context.Context) {
	lease := j.Lease
	nextRound, nextWarning := wait.Monotonic()+lease, time.Duration(0)
	for {
		expiring, pause := j.takeExpiries(j.Store.Now().UnixMilli(), nextRound-wait.Monotonic())
		var errs []error
		for _, q := range expiring {
			errs = append(errs, j.catalogue.SweepExpired(ctx, q))
		}
		if now := wait.Monotonic(); now >= nextRound {
			errs = append(errs, j.KeepFormat(ctx), j.resubscribe(ctx), j.tidyNamespace(ctx))
			if nextRound = now + lease; now >= nextWarning {
				errs, nextWarning = append(errs, j.warnUnattended(ctx)), now+unattendedEach
			}
		}
		if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
			j.Warnings.Trouble("tidying failed; trying again later", "error", err)
		}
		if len(errs) == 0 && !wait.Sleep(ctx, pause, j.wake) || ctx.Err() != nil {
			return
		}
	}
}

func (j *Janitor) tidyNamespace(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, j.Lease)
	var claim transports.Batch
	claim.Replace(janitorTurnKey, "", []byte(j.Worker), j.Lease*9/10)
	turn, err := j.Store.Commit(brief, &claim)
	cancel()
	if err != nil || turn.GuardFailed {
		return err
	}
	queues, stats, err := j.AllStats(ctx)
	if err != nil {
		return err
	}
	var errs []error
	var ownerless []transports.Queue
	worked := false
	for i, q := range queues {
		s := &stats[i]
		switch {
		case q.Temporary() && len(s.Members) == 0:
			ownerless = append(ownerless, q)
		case role.IsForAnyApp(q) && s.Ready+s.Running > 0 && len(s.Members) == 0:
			j.serve(q)
		case q.Subscription == role.GroupsName && s.Delayed == 0 && len(s.Members) == 0:
			_, err := j.Inspector.Drop(ctx, q)
			errs = append(errs, err)
		case s.PastExpiry > 0:
			errs = append(errs, j.catalogue.SweepExpired(ctx, q))
		}
		worked = j.progressed(q, s) || worked
	}
	if worked || wait.Monotonic() >= j.nextTrim {
		errs = append(errs, j.Inspector.TrimJournals(ctx, j.JournalBytes))
		j.nextTrim = wait.Monotonic() + 30*j.Lease
	}
	return errors.Join(append(errs, j.reap(ctx, ownerless))...)
}

// progressed reports whether a queue's counters have moved since the last round, and so its journal may have grown.
func (j *Janitor) progressed(q transports.Queue, s *transports.Stats) bool {
	sum := s.Acked + s.Expired + s.Removed + s.Buried + s.Delayed
	if j.counters == nil || len(j.counters) > maxSentTo*10 {
		j.counters = map[transports.Queue]int64{}
	}
	before := j.counters[q]
	if sum != 0 {
		j.counters[q] = sum
	}
	return sum != before
}

// reap drops the temporary queues that are still ownerless a while later. Just after an outage, all seem to be.
func (j *Janitor) reap(ctx context.Context, queues []transports.Queue) error {
	if len(queues) == 0 || !wait.Sleep(ctx, j.Lease/2, nil) {
		return nil
	}
	stats, err := j.Inspector.Stats(ctx, queues)
	if err != nil {
		return err
	}
	var ownerless []transports.Queue
	for i := range stats {
		if len(stats[i].Members) == 0 {
			ownerless = append(ownerless, queues[i])
		}
	}
	_, err = j.catalogue.DropQueues(ctx, ownerless)
	return err
}

// warnUnattended logs the queues that this App keeps adding to, and that no worker has served for a day.
func (j *Janitor) warnUnattended(ctx context.Context) error {
	j.mu.Lock()
	queues := slices.Collect(maps.Keys(j.sentTo))
	j.sentTo = nil
	j.lastQueues.Store(nil)
	j.mu.Unlock()
	if len(queues) == 0 {
		return nil
	}
	stats, err := j.Inspector.Stats(ctx, queues)
	for i := range stats {
		if s := &stats[i]; len(s.Members) == 0 && s.Ready > 0 && j.AgeOf(s.LastAttended) >= unattendedAge {
			j.Log.Warn("a backlog is growing and has had no worker for a day; start one, or delete it if it is retired",
				"queue", queues[i].String(), "waiting", s.Ready+s.Blocked)
		}
	}
	return err
}
