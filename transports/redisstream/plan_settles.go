package redisstream

import (
	"slices"

	"github.com/onmessage/onmessage/transports"
)

func (e *encoder) addSettle(s *transports.Settle, careful bool) {
	queue, changes := e.keys.queue(s.Queue), s.Changes
	if s.Outcome == transports.Ack && !careful {
		changes = e.addParts(&e.plan.PartAcks, queue, changes)
		if len(changes) >= minAckRun {
			changes = e.addAckRuns(queue, changes)
		}
	}
	e.addParts(&e.plan.Unpacked, queue, changes)
	// Held and unheld messages go in separate settles. The script looks only at a settle's first change to tell
	// a release from the end of a delay.
	for len(changes) > 0 {
		held := changes[0].Message.Receipt != 0
		n := slices.IndexFunc(changes, func(c transports.Change) bool { return (c.Message.Receipt != 0) != held })
		if n < 0 {
			n = len(changes)
		}
		planned := plannedSettle{span: span{First: e.next()}, Queue: queue, Outcome: outcomeNames[s.Outcome], Trusted: formatReceipt(e.trusted), Lazily: e.format2 && !held}
		planned.Brief = s.Outcome == transports.Ack && !slices.ContainsFunc(changes[:n], func(c transports.Change) bool {
			m := c.Message
			return m.Receipt%2 == 0 || m.Owner != changes[0].Message.Owner || m.BodyRef != "" || m.Expires != 0 || m.UniqueKey != ""
		})
		e.addChanges(changes[:n], s.Outcome, planned.Brief)
		for _, c := range changes[:n] {
			if planned.Tenants = planned.Tenants || c.Message.Tenant != ""; c.HoldUntil != 0 {
				if planned.Holds == nil {
					planned.Holds = map[string]int64{}
				}
				planned.Holds[c.Message.Tenant] = max(planned.Holds[c.Message.Tenant], c.HoldUntil)
			}
		}
		planned.Last = e.next() - 1
		e.plan.Settles, changes = append(e.plan.Settles, planned), changes[n:]
	}
}

// addParts adds the changes of held members of packs to runs, part by part, and gives the others.
func (e *encoder) addParts(runs *[]plannedParts, queue string, changes []transports.Change) (others []transports.Change) {
	if !slices.ContainsFunc(changes, func(c transports.Change) bool { return isHeldMember(c.Message) }) {
		return changes
	}
	type key struct {
		at      transports.Position
		receipt transports.Receipt
	}
	type heldPart struct {
		key
		first *transports.Stored
		named [packSpan]bool
	}
	var parts []*heldPart
	var part *heldPart
	byKey := map[key]*heldPart{}
	for _, c := range changes {
		m := c.Message
		if !isHeldMember(m) {
			others = append(others, c)
			continue
		}
		if k := (key{partPosition(m), m.Receipt}); part == nil || part.key != k {
			if part = byKey[k]; part == nil {
				part = &heldPart{key: k, first: m}
				parts, byKey[k] = append(parts, part), part
			}
		}
		if named := &part.named[memberIndex(m.Position)]; *named {
			others = append(others, c) // the script turns down one of the two
		} else {
			*named = true
		}
	}
	for i, part := range parts {
		if i == 0 || part.first.Owner != parts[i-1].first.Owner {
			*runs = append(*runs, plannedParts{span: span{First: e.next()}, Queue: queue, Owner: part.first.Owner})
		}
		start := e.reserve(refLength+packSpan, len(parts)-i)
		e.arena = appendPosition(append(e.arena, rankOf(part.first.Priority)), part.at)
		for index, named := range part.named {
			if named {
				e.arena = append(e.arena, byte(index))
			}
		}
		e.args = append(e.args, e.arena[start:start+refLength], formatReceipt(part.receipt), e.arena[start+refLength:])
		(*runs)[len(*runs)-1].Last = e.next() - 1
	}
	return others
}

// addAckRuns adds the acknowledgements that need only a stream id, in the stream's order, and gives the others.
func (e *encoder) addAckRuns(queue string, changes []transports.Change) (others []transports.Change) {
	plain := make([]*transports.Stored, 0, len(changes))
	for _, c := range changes {
		if c.Message.Receipt == e.trusted && c.Message.BodyRef == "" && c.Message.Hint != 0 {
			plain = append(plain, c.Message)
		} else {
			others = append(others, c)
		}
	}
	slices.SortFunc(plain, func(x, y *transports.Stored) int { return x.Position.Compare(y.Position) })
	e.args = slices.Grow(e.args, len(plain)+4)
	// go-redis takes a pointer to a string as it is, where anything else would be boxed.
	ids, ends := make([]string, len(plain)), make([]int, len(plain))
	text := make([]byte, 0, 20*len(plain))
	for i, m := range plain {
		text = appendStreamID(text, m.Position)
		ends[i] = len(text)
	}
	all, start, firstRun := string(text), 0, len(e.plan.Acks)
	var run *plannedAcks
	var stretch span
	var witnesses []*transports.Stored
	for i, m := range plain {
		if i == 0 || m.Owner != run.Owner || e.next()-run.First >= maxAckRun {
			e.plan.Acks = append(e.plan.Acks, plannedAcks{span: span{First: e.next()}, Queue: queue, Owner: m.Owner})
			run, stretch.First = &e.plan.Acks[len(e.plan.Acks)-1], e.next()
		} else if !neighbours(plain[i-1], m) {
			stretch.First = e.next()
		}
		run.Last, stretch.Last = e.next(), e.next()
		if length := stretch.Last - stretch.First + 1; length == minStretch {
			run.Stretches = append(run.Stretches, stretch)
		} else if length > minStretch {
			run.Stretches[len(run.Stretches)-1] = stretch
		}
		if e.next() == run.First || !sameFetch(m, plain[i-1]) {
			// The message ids go after the last stream id.
			run.Witnesses = append(run.Witnesses, witness{ID: e.next() + len(plain) - i + len(witnesses)})
			witnesses = append(witnesses, nil)
		}
		run.Witnesses[len(run.Witnesses)-1].Entry, witnesses[len(witnesses)-1] = e.next(), m
		ids[i], start = all[start:ends[i]], ends[i]
		e.args = append(e.args, &ids[i])
	}
	for _, m := range witnesses {
		e.args = append(e.args, m.ID[:])
	}
	for i := firstRun; i < len(e.plan.Acks); i++ {
		run := &e.plan.Acks[i]
		size := run.Last - run.First + 1
		run.Expiring = e.addForEach(plain[:size], func(m *transports.Stored) bool { return m.Expires != 0 }, appendRef)
		run.Shared = e.addForEach(plain[:size], isShared, func(b []byte, m *transports.Stored) []byte { return appendSharedKey(b, shardOfKey(queue), m.ID) })
		plain = plain[size:]
	}
	return others
}

// addForEach adds a short argument for each of the messages that has a trait, and gives nil if none has.
func (e *encoder) addForEach(messages []*transports.Stored, has func(*transports.Stored) bool, write func([]byte, *transports.Stored) []byte) *span {
	first := e.next()
	for i, m := range messages {
		if has(m) {
			start := e.reserve(64, len(messages)-i)
			e.arena = write(e.arena, m)
			e.args = append(e.args, e.arena[start:])
		}
	}
	if e.next() == first {
		return nil
	}
	return &span{first, e.next() - 1}
}

// withdrawWitnesses makes a repeat of the commit, unless it was applied, ask for its acknowledgements one by one.
// The fence may have revoked their receipt since the first try.
func (e *encoder) withdrawWitnesses() {
	for _, run := range e.plan.Acks {
		e.args[argsBeforePlan+run.Witnesses[0].ID-1] = "withdrawn"
	}
}

func (e *encoder) addChanges(changes []transports.Change, outcome transports.Outcome, brief bool) {
	e.args = slices.Grow(e.args, 10*len(changes)+4)
	// Most changes share these, and boxing them once saves an allocation each.
	var lastReceipt transports.Receipt
	var receipt, owner any
	for i, c := range changes {
		m := c.Message
		switch {
		case m.Receipt == 0 && m.Status == transports.Dead:
			receipt, owner = "dead", ""
		case m.Receipt == 0:
			receipt, owner = "", ""
		case m.Receipt != lastReceipt || owner != m.Owner:
			receipt, owner = formatReceipt(m.Receipt), m.Owner
		}
		lastReceipt = m.Receipt
		start := e.reserve(refLength+len(m.Tenant), len(changes)-i)
		e.arena = appendRef(e.arena, m)
		if e.args = append(e.args, e.arena[start:], receipt, owner, &m.Key); brief {
			continue
		}
		var id, state any = "", ""
		if !m.Damaged && counterOf(m.Position) == 0 {
			id = m.ID[:]
		}
		switch released := outcome == transports.Release; {
		case c.State != nil && released:
			state = encodeState(c.Due, c.State)
		case c.State != nil:
			state = encodeState(m.Due, c.State)
		case released && c.Due != m.Due:
			state = encodeState(c.Due, nil)[1:] // one byte short, to tell it from an empty state
		}
		e.args = append(e.args, id, &m.BodyRef, optional(m.Expires), optional(c.Due), state, &m.UniqueKey)
	}
}
