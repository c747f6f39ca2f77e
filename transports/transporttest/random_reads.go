package transporttest

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func (w *walk) fetchSome() {
	ready := w.model.with(transports.Ready)
	if len(ready) == 0 {
		return // a fetch might wait; the counts show that nothing is ready
	}
	c, req := pick(w, w.members...), transports.FetchRequest{Max: 1 + w.IntN(3*w.size)}
	room := req.Max
	if w.groupSize > 1 {
		req.GroupSize, req.MaxGroups = w.groupSize, 1<<20
	} else if w.chance(0.3) {
		room = pick(w, 1, 1+w.IntN(req.Max))
		req.MaxGroups = len(w.model.with(transports.Running)) + room
	}
	got := c.gather(1, func(int) transports.Fetched { return c.fetch(req) })
	w.LessOrEqual(len(got), room, "step %d", w.step)
	if w.tenants {
		ready = inTurnsLike(ready, got)
	}
	w.noteTaken(c, ready[:min(len(ready), len(got))], got)
}

// chooseSome takes some of what a scan shows, as a consumer with a selector does.
func (w *walk) chooseSome() {
	c := pick(w, w.members...)
	var want []*modelled
	var chosen []transports.Stored
	for _, m := range c.scan(message.MinPriority, 1+w.IntN(3*w.size)).Messages {
		i := w.model.index(m.ID)
		w.True(i >= 0 && w.model.status(i) == transports.Ready, "step %d: %s is shown, and not ready", w.step, m.Head)
		if x := w.model.messages[i]; w.chance(0.3) && !slices.Contains(want, x) {
			want, chosen = append(want, x), append(chosen, m)
		}
	}
	w.noteTaken(c, want, c.choose(chosen...))
}

func (w *walk) noteTaken(c *member, want []*modelled, got []transports.Stored) {
	w.requireSame(want, got)
	for i, m := range got {
		w.True(bytes.Equal(want[i].Body, w.bodyOf(m)), "step %d: %s has another body", w.step, m.Head)
		want[i].take, want[i].owner = w.step, c.owner
		w.sightings = append(w.sightings, sighting{m, w.step})
	}
}

// compareHeld reads the first of what c holds, as a takeover does.
func (w *walk) compareHeld(c *member) []transports.Stored {
	want := slices.DeleteFunc(w.model.with(transports.Running), func(x *modelled) bool { return x.owner != c.owner })
	limit := 1 + w.IntN(10*w.size)
	got, err := w.store.Held(w.ctx, w.queue, c.owner, limit, nil)
	w.NoError(err)
	w.requireSame(want[:min(len(want), limit)], got)
	for i, m := range got {
		if w.chance(0.3) {
			w.sightings = append(w.sightings, sighting{m, want[i].take})
		}
	}
	return got
}

// finish compares all that is left, and then acknowledges or removes it.
func (w *walk) finish() {
	for status := transports.Ready; status <= transports.Dead; status++ {
		w.compare(status)
	}
	w.compareTenants()
	end := func(outcome transports.Outcome, messages []transports.Stored) {
		if len(messages) > 0 {
			w.settle(outcome, messages...)
		}
		for i := range messages {
			w.model.settle(outcome, transports.Change{Message: &messages[i]})
		}
	}
	for _, status := range []transports.Status{transports.Blocked, transports.Delayed, transports.Dead} {
		end(transports.Remove, w.browse(status))
	}
	for w.size *= 8; len(w.model.messages) > 0; {
		w.step++
		w.sightings = nil
		w.fetchSome()
		var fetched []transports.Stored
		for _, s := range w.sightings {
			fetched = append(fetched, s.Stored)
		}
		end(transports.Ack, fetched)
		end(transports.Ack, w.compareHeld(pick(w, w.members...)))
	}
	s := w.stats()
	w.Zero(s.Ready | s.Blocked | s.Delayed | s.Running | s.Dead)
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
		return fmt.Sprintf("%s %s priority %d key %q unique key %q tenant %q state %q expires %d",
			e.Head, e.ID, e.Priority, e.Key, e.UniqueKey, e.Tenant, e.State, e.Expires)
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
