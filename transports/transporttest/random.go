package transporttest

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

const randomSteps = 250

// Those with large appends, or many queues, are for a store that keeps entries together or shares them.
var modelChecks = randomChecks(
	mix{variety: 0.1, size: 3}, mix{variety: 0.4, size: 3}, mix{variety: 0.7, size: 3},
	mix{variety: 0.3, size: 3, tenants: true}, mix{variety: 0.6, size: 3, tenants: true},
	mix{variety: 0.01, size: 16}, mix{variety: 0.05, size: 16}, mix{variety: 0.1, size: 20}, mix{variety: 0.03, size: 16, tenants: true},
	mix{variety: 0.03, size: 16, groupSize: 3}, mix{variety: 0.05, size: 3, peers: 3}, mix{variety: 0.05, size: 8, peers: 3},
	mix{variety: 0.04, size: 24, unique: true}, mix{variety: 0.04, size: 12, unique: true, tenants: true, peers: 1},
)

// mix is what a random walk is made of.
type mix struct {
	// variety is the chance that an entry has each unusual trait, and size the most entries in an append.
	variety         float64
	size            int
	tenants, unique bool
	groupSize       int
	// peers is how many other subscriptions get each append. They fall behind, and are worked off at the end.
	peers int
}

// randomChecks compare the store with the model. Each leaves its queues empty.
func randomChecks(mixes ...mix) (checks []check) {
	for i, mix := range mixes {
		seed := uint64(i + 1)
		checks = append(checks, check{fmt.Sprint("random steps agree with the model, seed ", seed), transports.AllFeatures, func(e *env) {
			queues := []*env{e}
			if mix.peers > 0 {
				queues = e.subscriptions(numbered("s", 1+mix.peers)...)
			}
			random := rand.New(rand.NewPCG(seed, 0))
			var walks []*walk
			for _, q := range queues {
				walks = append(walks, &walk{
					env: q, Rand: random, mix: mix, members: []*member{q.join(), q.elsewhere().join()}, model: model{dedup: map[string]transports.ID{}},
				})
			}
			walks[0].followers = walks[1:]
			walks[0].takeSteps(randomSteps)
			for _, w := range walks[1:] {
				w.takeSteps(randomSteps / 5)
			}
			for _, w := range walks {
				w.finish()
			}
		}})
	}
	return checks
}

// walk makes the same random changes to one queue of a store and to the model.
type walk struct {
	*env
	*rand.Rand
	mix
	members []*member
	model   model
	// followers have the queues that get its appends too.
	followers []*walk
	// sightings are what later steps may settle. Some are stale by then.
	sightings  []sighting
	step, sent int
}

func (w *walk) chance(p float64) bool { return w.Float64() < p }

func pick[T any](w *walk, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *walk) takeSteps(count int) {
	for range count {
		w.step++
		w.takeStep()
	}
}

func (w *walk) takeStep() {
	switch n := w.IntN(100); {
	case n < 60:
		w.commitSome(n < 35, n >= 20)
	case n < 78:
		w.fetchSome()
	case n < 82:
		w.chooseSome()
	case n < 86:
		w.compareHeld(pick(w, w.members...))
	case n < 98:
		w.compare(transports.Ready + transports.Status(w.IntN(5)))
	default:
		w.model.maxDepth = pick[int64](w, 0, 0, 7, 14) * int64(w.size)
		w.configure(transports.Settings{MaxDepth: &w.model.maxDepth})
	}
	s, m := w.stats(), &w.model
	m.outcomes[transports.Remove] += min(max(s.Removed-m.outcomes[transports.Remove], 0), m.fleeting)
	m.fleeting = 0
	want := []int64{m.outcomes[transports.Ack], m.outcomes[transports.Expire], m.outcomes[transports.Remove], m.outcomes[transports.Bury]}
	for status := transports.Ready; status <= transports.Dead; status++ {
		want = append(want, int64(len(m.with(status))))
	}
	w.Equal(want, []int64{s.Acked, s.Expired, s.Removed, s.Buried, s.Ready, s.Blocked, s.Delayed, s.Running, s.Dead},
		"step %d: acked, expired, removed, buried, ready, blocked, delayed, running, dead", w.step)
}

func (w *walk) commitSome(appends, settles bool) {
	b := transports.Batch{Admit: w.chance(0.8), DedupWindow: never}
	var named []sighting
	for i := w.IntN(2); appends && i < 2; i++ {
		b.Appends = append(b.Appends, w.randomAppend()...)
	}
	if settles {
		b.Settles, named = w.randomSettles()
	}
	got, want := pick(w, w.members...).e.try(b), w.model.commit(w.queue, &b, named)
	w.Equal(want.Full, got.Full, "step %d", w.step)
	w.True(slices.Equal(want.Stale, got.Stale), "step %d: stale %v, and not %v", w.step, got.Stale, want.Stale)
	if !want.Refused() {
		wants := []transports.Result{want}
		for _, f := range w.followers {
			wants = append(wants, f.model.commit(f.queue, &transports.Batch{Appends: b.Appends}, nil))
		}
		w.compareConflicts(wants, got)
	}
	// Most stale sightings are forgotten, or hardly a batch would be accepted.
	w.sightings = slices.DeleteFunc(w.sightings, func(s sighting) bool { return w.model.stale(s) && w.chance(0.8) })
}

// compareConflicts takes what is due in each queue. A duplicate is what all of them drop, and has the id from any.
func (w *walk) compareConflicts(wants []transports.Result, got transports.Result) {
	var replaced []transports.Replacement
	dropped := slices.Collect(maps.Keys(wants[0].Duplicates))
	for _, want := range wants {
		replaced = append(replaced, want.Replaced...)
		dropped = slices.DeleteFunc(dropped, func(i int) bool { return want.Duplicates[i] == transports.ID{} })
	}
	w.ElementsMatch(replaced, got.Replaced, "step %d: replaced", w.step)
	w.ElementsMatch(dropped, slices.Collect(maps.Keys(got.Duplicates)), "step %d: duplicates", w.step)
	for i, first := range got.Duplicates {
		w.True(slices.ContainsFunc(wants, func(want transports.Result) bool { return want.Duplicates[i] == first }),
			"step %d: entry %d is no duplicate of %v", w.step, i, first)
	}
}

func (w *walk) randomAppend() []transports.Append {
	entries := make([]transports.Entry, 1+w.IntN(w.size))
	keys := make([]string, len(entries))
	usual := pick[int8](w, 0, 0, 0, int8(min(w.size/4, 1)))
	for i := range entries {
		w.sent++
		entry := w.entry(fmt.Sprint("m", w.sent))
		if entry.Body = bytes.Repeat(entry.Body, pick(w, 1, 20)); w.chance(w.variety / 4) {
			entry.Body = bytes.Repeat(entry.Head, 5000)
		}
		if entry.Priority = usual; w.chance(w.variety) {
			entry.Priority = pick[int8](w, -4, -1, 1, 5)
		}
		if w.chance(w.variety) {
			entry.Key = pick(w, "a", "b", "c", "d", "e", "f")
		}
		if w.chance(w.variety / 4) {
			entry.Due = w.in(never)
		}
		if w.chance(max(w.variety/2, 0.1)) {
			entry.Expires = w.in(never)
		}
		if w.chance(w.variety / 2) {
			keys[i] = fmt.Sprint(w.queue.Subscription, w.step/20, "-", w.IntN(6))
		}
		if w.tenants && w.chance(3*w.variety) {
			entry.Tenant = pick(w, "", "x", "xy", "é")
		}
		if w.unique && keys[i] == "" && w.chance(2*w.variety) {
			// As in the framework, no key is used both to keep the old and to keep the new.
			kind := pick(w, transports.KeepOld, transports.KeepNew)
			entry.UniqueKey, entry.Conflict = fmt.Sprint(kind, pick(w, 0, 0, 1+w.step/10)), pick(w, kind, kind, kind, transports.KeepBoth)
		}
		entries[i] = entry
	}
	appends := w.deduped(entries, keys...)
	for _, f := range w.followers {
		appends[0].Queues = append(appends[0].Queues, f.queue)
	}
	return appends
}

func (w *walk) randomSettles() (settles []transports.Settle, named []sighting) {
	for range min(len(w.sightings), 1+w.IntN(3*w.size)) {
		s := pick(w, w.sightings[max(len(w.sightings)-pick(w, 4*w.size, len(w.sightings)), 0):]...)
		if slices.ContainsFunc(named, func(other sighting) bool { return other.ID == s.ID }) {
			continue
		}
		outcome := pick(w, transports.Expire, transports.Remove)
		if s.take != 0 {
			outcome = pick(w, outcome, transports.Ack, transports.Ack, transports.Release, transports.Release, transports.Bury, transports.Keep)
		} else if s.Status == transports.Delayed && w.chance(0.7) {
			outcome = transports.Release
		}
		settle := w.settling(outcome, s.Stored)[0]
		if outcome >= transports.Release && s.take != 0 && w.chance(0.5) {
			settle.Changes[0].State = fmt.Append(nil, "step ", w.step)
		}
		if outcome == transports.Release && s.take != 0 && w.chance(0.3) {
			settle.Changes[0].Due = w.in(never)
		}
		if last := len(settles) - 1; last >= 0 && settles[last].Outcome == outcome {
			settles[last].Changes = append(settles[last].Changes, settle.Changes...)
		} else {
			settles = append(settles, settle)
		}
		named = append(named, s)
	}
	return settles, named
}
