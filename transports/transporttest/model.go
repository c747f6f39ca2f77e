package transporttest

import (
	"cmp"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

// model is one queue, kept in the plainest way. Its due times are either none or far off.
type model struct {
	// messages are in the order appended.
	messages []*modelled
	dedup    map[string]transports.ID
	maxDepth int64
	outcomes [transports.Keep + 1]int64
}

type modelled struct {
	transports.Entry
	dead bool
	// take numbers the fetch that holds it, and is 0 if none does.
	take  int
	owner string
}

// sighting is a message as it was once read from the store.
type sighting struct {
	transports.Stored
	// take is 0 for one that was browsed.
	take int
}

func (m *model) index(id transports.ID) int {
	return slices.IndexFunc(m.messages, func(x *modelled) bool { return x.ID == id })
}

func (m *model) status(i int) transports.Status {
	x := m.messages[i]
	switch {
	case x.dead:
		return transports.Dead
	case x.take != 0:
		return transports.Running
	case x.Due != 0:
		return transports.Delayed
	case x.Key != "" && slices.ContainsFunc(m.messages[:i], func(y *modelled) bool { return y.Key == x.Key && !y.dead }):
		return transports.Blocked
	}
	return transports.Ready
}

// with lists the messages of one status in delivery order.
func (m *model) with(status transports.Status) (list []*modelled) {
	for i, x := range m.messages {
		if m.status(i) == status {
			list = append(list, x)
		}
	}
	slices.SortStableFunc(list, func(a, b *modelled) int { return cmp.Compare(b.Priority, a.Priority) })
	return list
}

func (m *model) stale(s sighting) bool {
	i := m.index(s.ID)
	return i < 0 || m.messages[i].take != s.take || s.take == 0 && m.messages[i].dead != (s.Status == transports.Dead)
}

// commit applies a batch for queue, whose changes name the sightings in turn, and gives the result that is due.
func (m *model) commit(queue transports.Queue, b *transports.Batch, sightings []sighting) (result transports.Result) {
	var fresh []*modelled
	keys := map[string]transports.ID{}
	duplicates := map[int]transports.ID{}
	for _, a := range b.Appends {
		for i, entry := range a.Entries {
			k := a.DedupKeys[i]
			if first := cmp.Or(m.dedup[k], keys[k]); k != "" && first != (transports.ID{}) {
				duplicates[len(fresh)+len(duplicates)] = first
				continue
			}
			keys[k], fresh = entry.ID, append(fresh, &modelled{Entry: entry})
		}
	}
	depth := len(m.messages) - len(m.with(transports.Dead))
	if b.Admit && m.maxDepth > 0 && len(fresh) > 0 && int64(depth+len(fresh)) > m.maxDepth {
		return transports.Result{Full: queue, MaxDepth: m.maxDepth}
	}
	for i, s := range sightings {
		if m.stale(s) {
			result.Stale = append(result.Stale, i)
		}
	}
	if result.Refused() {
		return result
	}
	for _, s := range b.Settles {
		for _, c := range s.Changes {
			m.settle(s.Outcome, c)
		}
	}
	m.messages = append(m.messages, fresh...)
	for k, id := range keys {
		m.dedup[k] = id
	}
	return transports.Result{Duplicates: duplicates}
}

func (m *model) settle(outcome transports.Outcome, c transports.Change) {
	m.outcomes[outcome]++
	i := m.index(c.Message.ID)
	x := m.messages[i]
	if c.State != nil {
		x.State = c.State
	}
	switch outcome {
	case transports.Release:
		x.take, x.Due = 0, c.Due
	case transports.Bury:
		x.take, x.dead = 0, true
	case transports.Keep:
	default:
		m.messages = slices.Delete(m.messages, i, i+1)
	}
}
