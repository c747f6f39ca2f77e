package transporttest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/onmessage/onmessage/transports"
)

const randomSteps = 250

// Those with large appends are for a store that keeps the small entries of one append together.
var modelChecks = []check{
	randomCheck(1, 0.1, 3, false), randomCheck(2, 0.4, 3, false), randomCheck(3, 0.7, 3, false), randomCheck(4, 0.3, 3, true), randomCheck(5, 0.6, 3, true),
	randomCheck(6, 0.01, 16, false), randomCheck(7, 0.05, 16, false), randomCheck(8, 0.1, 20, false), randomCheck(9, 0.03, 16, true),
}

// randomCheck compares the store with the model. variety is the chance that an entry has each unusual trait,
// and size the most entries in an append.
func randomCheck(seed uint64, variety float64, size int, tenants bool) check {
	return check{fmt.Sprint("random steps agree with the model, seed ", seed), transports.AllFeatures, func(e *env) {
		w := &walk{
			env: e, Rand: rand.New(rand.NewPCG(seed, 0)), variety: variety, size: size, tenants: tenants,
			members: []*member{e.join(), e.elsewhere().join()},
			model:   model{dedup: map[string]transports.ID{}},
		}
		for w.step = 1; w.step <= randomSteps; w.step++ {
			w.takeStep()
		}
		for status := transports.Ready; status <= transports.Dead; status++ {
			w.compare(status)
		}
		w.compareTenants()
	}}
}

// walk makes the same random changes to a store and to the model.
type walk struct {
	*env
	*rand.Rand
	variety float64
	size    int
	tenants bool
	members []*member
	model   model
	// sightings are what later steps may settle. Some are stale by then.
	sightings  []sighting
	step, sent int
}

func (w *walk) chance(p float64) bool { return w.Float64() < p }

func pick[T any](w *walk, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *walk) takeStep() {
	switch n := w.IntN(100); {
	case n < 60:
		w.commitSome(n < 35, n >= 20)
	case n < 85:
		w.fetchSome()
	case n < 98:
		w.compare(transports.Ready + transports.Status(w.IntN(5)))
	default:
		w.model.maxDepth = pick[int64](w, 0, 0, 7, 14) * int64(w.size)
		w.configure(transports.Settings{MaxDepth: &w.model.maxDepth})
	}
	s, m := w.stats(), &w.model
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
		w.True(maps.Equal(want.Duplicates, got.Duplicates), "step %d: duplicates %v, and not %v", w.step, got.Duplicates, want.Duplicates)
	}
	// Most stale sightings are forgotten, or hardly a batch would be accepted.
	w.sightings = slices.DeleteFunc(w.sightings, func(s sighting) bool { return w.model.stale(s) && w.chance(0.8) })
}

func (w *walk) randomAppend() []transports.Append {
	entries := make([]transports.Entry, 1+w.IntN(w.size))
	keys := make([]string, len(entries))
	usual := pick[int8](w, 0, 0, 0, int8(min(w.size/4, 1)))
	for i := range entries {
		w.sent++
		entry := w.entry(fmt.Sprint("m", w.sent))
		if entry.Priority = usual; w.chance(w.variety) {
			entry.Priority = pick[int8](w, -4, -1, 1, 5)
		}
		if w.chance(w.variety) {
			entry.Key = pick(w, "a", "b", "c", "d", "e", "f")
		}
		if w.chance(w.variety / 4) {
			entry.Due = w.in(never)
		}
		if w.chance(w.variety / 2) {
			entry.Expires = w.in(never)
		}
		if w.chance(w.variety / 2) {
			keys[i] = fmt.Sprint(w.step/20, "-", w.IntN(6))
		}
		if w.tenants && w.chance(3*w.variety) {
			entry.Tenant = pick(w, "", "x", "xy", "é")
		}
		entries[i] = entry
	}
	return w.deduped(entries, keys...)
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

func (w *walk) fetchSome() {
	ready := w.model.with(transports.Ready)
	if len(ready) == 0 {
		return // a fetch might wait; the counts show that nothing is ready
	}
	c, req := pick(w, w.members...), transports.FetchRequest{Max: 1 + w.IntN(3*w.size)}
	got := c.gather(1, func(int) transports.Fetched { return c.fetch(req) })
	if w.tenants {
		ready = inTurnsLike(ready, got)
	}
	w.requireSame(ready[:min(len(ready), len(got))], got)
	for i, m := range got {
		ready[i].take = w.step
		w.sightings = append(w.sightings, sighting{m, w.step})
	}
}

// inTurnsLike gives what must come if the tenants go in the order that they do in got: the highest priority that is
// left, and the tenant's oldest of it. It puts got in order of priority, as the framework does.
func inTurnsLike(ready []*modelled, got []transports.Stored) (want []*modelled) {
	slices.SortStableFunc(got, func(a, b transports.Stored) int { return transports.CompareDelivery(&a, &b) })
	for _, m := range got {
		if i := slices.IndexFunc(ready, func(x *modelled) bool { return x.Tenant == m.Tenant && x.Priority == ready[0].Priority }); i >= 0 {
			want, ready = append(want, ready[i]), slices.Delete(ready, i, i+1)
		}
	}
	return want
}

func (w *walk) compare(status transports.Status) {
	got := w.browse(status)
	w.requireSame(w.model.with(status), got)
	if len(got) > 0 {
		m := pick(w, got...)
		found, err := w.admin.Find(w.ctx, w.queue, m.ID, time.UnixMilli(m.ID.Millis()))
		w.NoError(err)
		w.NotNil(found, "step %d: %s is not found", w.step, m.Head)
		w.Equal([]any{m.Position, status, m.Head}, []any{found.Position, found.Status, found.Head}, "step %d", w.step)
	}
	for _, m := range got {
		if status != transports.Running && w.chance(1.2/float64(w.size)) {
			w.sightings = append(w.sightings, sighting{Stored: m})
		}
	}
}

func (w *walk) compareTenants() {
	want := map[string]transports.TenantStats{}
	for _, m := range w.model.messages {
		if s := want[m.Tenant]; m.Tenant != "" && !m.dead {
			want[m.Tenant] = transports.TenantStats{Tenant: m.Tenant, Unfinished: s.Unfinished + 1, Running: s.Running + int64(min(m.take, 1))}
		}
	}
	got, err := w.admin.Tenants(w.ctx, w.queue, 10)
	w.NoError(err)
	w.ElementsMatch(slices.Collect(maps.Values(want)), got)
}

func (w *walk) requireSame(want []*modelled, got []transports.Stored) {
	describe := func(e *transports.Entry) string {
		return fmt.Sprintf("%s %s priority %d key %q tenant %q state %q expires %d", e.Head, e.ID, e.Priority, e.Key, e.Tenant, e.State, e.Expires)
	}
	var wantTexts, gotTexts []string
	for _, m := range want {
		wantTexts = append(wantTexts, describe(&m.Entry))
	}
	for _, m := range got {
		gotTexts = append(gotTexts, describe(&m.Entry))
	}
	w.Equal(wantTexts, gotTexts, "step %d", w.step)
}
