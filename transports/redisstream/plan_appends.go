package redisstream

import (
	"slices"
	"strconv"

	"github.com/onmessage/onmessage/transports"
)

// stretch is neighbouring entries of an append, with the packs that hold some of them.
type stretch struct {
	transports.Append
	packs []pack
}

// split notes a as one stretch for each run of entries that has packs, and one for what lies between those.
func (e *encoder) split(a *transports.Append) {
	note := func(from, to int, packs []pack) {
		s := stretch{*a, packs}
		if s.Entries = a.Entries[from:to]; a.DedupKeys != nil {
			s.DedupKeys = a.DedupKeys[from:to]
		}
		e.stretches = append(e.stretches, s)
	}
	loose := 0
	for at := 0; e.packing && at < len(a.Entries); {
		packs, size := choosePacks(a, at)
		if len(packs) > 0 {
			if loose < at {
				note(loose, at, nil)
			}
			note(at, at+size, packs)
			loose = at + size
		}
		at += size
	}
	if loose == 0 || loose < len(a.Entries) {
		note(loose, len(a.Entries), nil)
	}
}

// addSimpleSend lays b out for the fast path of send.lua, and reports whether it could.
func (e *encoder) addSimpleSend(b *transports.Batch) bool {
	if !b.Admit || len(b.Guards) != 1 || len(e.stretches) != 1 || len(b.Headroom)+len(b.Settles)+len(b.Forgets)+len(b.Puts)+len(b.Notes) > 0 {
		return false
	}
	a, packs := &e.stretches[0].Append, e.stretches[0].packs
	if len(a.Queues) != 1 || a.Queues[0].Temporary() || len(a.Entries) == 0 {
		return false
	}
	onePack := len(packs) == 1 && len(packs[0].members) == len(a.Entries)
	if !onePack && (packs != nil || !e.streamsAll(a)) {
		return false
	}
	kind := "r" // as send.lua has them
	if onePack {
		kind = "p"
	} else if slices.ContainsFunc(a.Entries, func(entry transports.Entry) bool { return entry.Expires != 0 }) {
		kind = "e"
	}
	oldest, span := idTimes(a.Entries)
	e.args = append(e.args, kind, e.keys.record(b.Guards[0].Key), b.Guards[0].Version, e.keys.queue(a.Queues[0]), oldest, span)
	if onePack {
		e.addPack(packs[0], a.Entries, e.keys.shard(a.Shard))
	} else {
		e.addPlainEntries(a.Entries)
	}
	return true
}

// streams reports whether entry may wait in the stream.
func (e *encoder) streams(entry *transports.Entry) bool {
	return entry.Priority == 0 && (entry.Expires == 0 || e.packing) && isUnordered(entry)
}

func (e *encoder) streamsAll(a *transports.Append) bool {
	for i := range a.Entries {
		if !e.streams(&a.Entries[i]) || keptApart(&a.Entries[i], len(a.Queues)) {
			return false
		}
	}
	return a.DedupKeys == nil
}

func keptApart(e *transports.Entry, copies int) bool {
	return copies > 0 && (len(e.Body) > inlineBody || len(e.Body) > sharedBody && len(e.Body)*copies > sharedCopies)
}

func idTimes(entries []transports.Entry) (oldest, span int64) {
	var newest int64
	for i := range entries {
		at := entries[i].ID.Millis()
		if newest = max(newest, at); i == 0 || at < oldest {
			oldest = at
		}
	}
	// Redis's clock runs on during a long append, so the span allows a millisecond more for each hundred entries.
	return oldest, newest - oldest + int64(len(entries)/100)
}

func (e *encoder) addRecord(entry *transports.Entry, bodyName string, toCome int) {
	size := 64 + len(entry.Key) + len(entry.UniqueKey) + len(entry.Head)
	if bodyName == "" {
		size += len(entry.Body)
	}
	start := e.reserve(size, toCome)
	e.arena = appendRecord(e.arena, entry, bodyName)
	e.args = append(e.args, e.arena[start:])
}

func (e *encoder) addPlainEntries(entries []transports.Entry) {
	for i := range entries {
		e.addRecord(&entries[i], "", len(entries)-i)
	}
}

func (e *encoder) addStretch(a *transports.Append, packs []pack) {
	planned := plannedAppend{Queues: make([]string, len(a.Queues)), Plain: packs == nil && e.streamsAll(a), Dead: a.Dead}
	if e.packing && len(a.Queues) >= leastSharers {
		planned.LeastSharers = leastSharers
	}
	planned.Time, planned.Span = idTimes(a.Entries)
	shard := e.keys.shard(a.Shard)
	for i, q := range a.Queues {
		if planned.Queues[i] = shard + q.String() + "|"; q.Temporary() {
			if e.plan.Temporary == nil {
				e.plan.Temporary = map[string]bool{}
			}
			e.plan.Temporary[planned.Queues[i]] = true
		}
	}
	var packed [packSpan]bool
	for _, p := range packs {
		planned.Packs, planned.Indexes, planned.Size = append(planned.Packs, e.addPack(p, a.Entries, shard)), []int{}, len(a.Entries)
		for _, index := range p.members {
			packed[index] = true
		}
	}
	planned.First = e.next()
	if bodies := len(e.bodies); planned.Plain {
		e.addPlainEntries(a.Entries)
	} else {
		for i := range a.Entries {
			if packs != nil && packed[i] {
				continue
			} else if packs != nil {
				planned.Indexes = append(planned.Indexes, i)
			}
			// An entry of the stream would come after all the members of a pack.
			e.addEntry(a, i, shard, packs == nil && e.streams(&a.Entries[i]))
			planned.Tenants, planned.Unique = planned.Tenants || a.Entries[i].Tenant != "", planned.Unique || a.Entries[i].UniqueKey != ""
		}
		planned.Bodies = len(e.bodies) > bodies
	}
	planned.Last = e.next() - 1
	e.plan.Appends, e.plan.Unique = append(e.plan.Appends, planned), e.plan.Unique || planned.Unique
}

// addPack gives the place of the first of p's arguments.
func (e *encoder) addPack(p pack, entries []transports.Entry, shard string) int {
	start, at := e.reserve(p.bytes, 1), e.next()
	e.arena = p.appendTo(e.arena, entries)
	name, key := e.addBody(shard, e.arena[start:])
	part, earliest := p.partRecord(name, entries)
	e.args = append(e.args, part, key, string(rankOf(p.priority)), len(p.members), optional(earliest))
	return at
}

// addBody has body written ahead of the script. It expires unless the script makes it permanent, and NX keeps a repeat
// from setting the expiry again.
func (e *encoder) addBody(shard string, body []byte) (name, key string) {
	name = e.bodyPrefix + strconv.Itoa(len(e.bodies))
	key = bodyKey(shard, name)
	e.bodies = append(e.bodies, &call{args: []any{"SET", key, body, "NX", "PX", e.bodyAge.Milliseconds()}, size: len(body)})
	return name, key
}

func (e *encoder) addEntry(a *transports.Append, i int, shard string, streamed bool) {
	entry := &a.Entries[i]
	var bodyName, keyOfBody, rank, dedupKey, unique string
	if keptApart(entry, len(a.Queues)) {
		bodyName, keyOfBody = e.addBody(shard, entry.Body)
	}
	if !streamed {
		rank = string(rankOf(entry.Priority)) + entry.Tenant
	}
	if entry.UniqueKey != "" {
		unique = string(rune('0'+entry.Conflict)) + entry.UniqueKey
	}
	var state []byte
	if len(entry.State) > 0 {
		state = encodeState(entry.Due, entry.State)
	}
	if a.DedupKeys != nil && a.DedupKeys[i] != "" {
		dedupKey = e.keys.dedup(a.Shard, a.DedupKeys[i])
	}
	if len(a.Queues) == 0 {
		entry = &transports.Entry{ID: entry.ID} // only its dedup key is kept
	}
	e.addRecord(entry, bodyName, len(a.Entries)-i)
	if a.Dead { // it joins no lane, and waits for no time
		entry, unique = &transports.Entry{}, ""
	}
	e.args = append(e.args, rank, entry.Key, optional(entry.Due), optional(entry.Expires), state, keyOfBody, dedupKey, unique)
}
