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
	// fleeting counts the entries that their own batch has replaced. A store need not count those as removed.
	fleeting int64
}

type modelled struct {
	transports.Entry
	dead, holdsKey bool
	// take numbers the fetch that holds it, and is 0 if none does.
	take  int
	owner string
}

func (x *modelled) started() bool { return x.take != 0 || len(x.State) > 0 }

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
	var indexes []int
	keys := map[string]transports.ID{}
	duplicates := map[int]transports.ID{}
	for _, a := range b.Appends {
		for i, entry := range a.Entries {
			k, index := a.DedupKeys[i], len(fresh)+len(duplicates)
			if first := cmp.Or(m.dedup[k], keys[k]); k != "" && first != (transports.ID{}) {
				duplicates[index] = first
				continue
			}
			keys[k], fresh, indexes = entry.ID, append(fresh, &modelled{Entry: entry}), append(indexes, index)
		}
	}
	depth, added := len(m.messages)-len(m.with(transports.Dead)), m.depthAddedBy(fresh)
	if b.Admit && m.maxDepth > 0 && added > 0 && int64(depth+added) > m.maxDepth {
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
	for i, x := range fresh {
		holder := m.holder(x.UniqueKey)
		if holder != nil && x.Conflict == transports.KeepOld {
			duplicates[indexes[i]] = holder.ID
			continue
		}
		if holder != nil && x.Conflict == transports.KeepNew {
			if holder.holdsKey = false; !holder.started() {
				m.replace(holder, slices.Contains(fresh, holder))
				result.Replaced = append(result.Replaced, transports.Replacement{Queue: queue, Old: holder.ID, New: x.ID})
			}
		}
		x.holdsKey = x.UniqueKey != "" && (holder == nil || !holder.holdsKey)
		m.messages = append(m.messages, x)
	}
	for k, id := range keys {
		m.dedup[k] = id
	}
	result.Duplicates = duplicates
	return result
}

func (m *model) replace(holder *modelled, fleeting bool) {
	m.messages = slices.DeleteFunc(m.messages, func(x *modelled) bool { return x == holder })
	if fleeting {
		m.fleeting++
	} else {
		m.outcomes[transports.Remove]++
	}
}

// holder gives the message that holds a unique key, or nil.
func (m *model) holder(key string) *modelled {
	for _, x := range m.messages {
		if x.holdsKey && !x.dead && x.UniqueKey == key {
			return x
		}
	}
	return nil
}

// depthAddedBy leaves out the entries that their unique keys drop, and those that take another's place.
func (m *model) depthAddedBy(fresh []*modelled) (added int) {
	seen := map[string]bool{}
	for _, x := range fresh {
		if x.Conflict == transports.KeepBoth {
			added++
			continue
		}
		if holder := m.holder(x.UniqueKey); !seen[x.UniqueKey] && (holder == nil || x.Conflict == transports.KeepNew && holder.started()) {
			added++
		}
		seen[x.UniqueKey] = true
	}
	return added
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
