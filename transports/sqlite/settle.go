package sqlite

import "github.com/onmessage/onmessage/transports"

// settlement gathers the work of one Settle that is cheaper in bulk.
type settlement struct {
	*queue
	outcome transports.Outcome
	deleted []int64
	// expiring has the messages that leave the list of expiries, by their time.
	expiring map[int64][]int64
	spans    []span
	// freedKeys are those whose head has finished.
	freedKeys []string
}

// settle applies the changes, and lists those that are stale.
func (tx *txn) settle(settles []transports.Settle) (stale []int) {
	index := 0
	for _, s := range settles {
		work := settlement{queue: tx.queue(s.Queue), outcome: s.Outcome}
		for i := range s.Changes {
			if work.queue == nil || !work.apply(&s.Changes[i]) {
				stale = append(stale, index)
			}
			index++
		}
		if work.queue != nil {
			work.finish()
		}
	}
	return stale
}

// apply reports false for a stale change.
func (s *settlement) apply(c *transports.Change) bool {
	m := c.Message
	from, ok := s.lift(m)
	if !ok {
		return false
	}
	p := place{from.rank, placeOf(m).seq}
	if s.outcome != transports.Keep {
		s.countForTenant(c, from.status, s.outcome)
	}
	switch s.outcome {
	case transports.Keep:
		s.replaceState(p, c.State)
		return true
	case transports.Release:
		if c.State != nil || c.Due != m.Due || m.Receipt == 0 {
			s.tx.exec("change_message", p.seq, c.Due, c.State)
		}
		s.spans = append(s.spans, s.returning(p, m.Tenant, c.Due, from.behind))
		return true
	case transports.Bury:
		s.buried++
		s.replaceState(p, c.State)
		s.spans = append(s.spans, span{status: transports.Dead, rank: p.rank, first: p.seq, last: p.seq})
	case transports.Ack:
		s.acked++
	case transports.Expire:
		s.expired++
	case transports.Remove:
		s.removed++
	}
	if s.outcome != transports.Bury {
		s.deleted = append(s.deleted, p.seq)
		if m.BodyRef != "" {
			s.tx.letGoOfBody(m.BodyRef)
		}
	}
	if from.status != transports.Dead {
		s.retire(m, from.behind)
	}
	return true
}

// lift takes m out of its take or span, unless it is to be kept, and says where it was.
func (s *settlement) lift(m *transports.Stored) (from span, ok bool) {
	if m.Receipt != 0 {
		t, h := s.holdFor(m)
		if h == nil {
			return span{}, false
		}
		if s.outcome != transports.Keep {
			h.settled, t.changed = true, true
			s.count[transports.Running]--
		}
		return span{status: transports.Running, rank: h.rank}, true
	}
	from, ok = s.locate(placeOf(m))
	dead := from.status == transports.Dead
	// A dead letter has given up its key's turn, and so cannot go back to its position.
	if !ok || dead != (m.Status == transports.Dead) || dead && s.outcome == transports.Release {
		return span{}, false
	}
	if s.outcome != transports.Keep {
		s.cut(from, placeOf(m).seq)
	}
	return from, true
}

func (s *settlement) replaceState(p place, state []byte) {
	if state != nil {
		s.tx.exec("change_message", p.seq, nil, state)
	}
}

// retire takes a message that has finished out of its lane and off the list of expiries.
func (s *settlement) retire(m *transports.Stored, behind bool) {
	seq, key, expires := placeOf(m).seq, m.Key, m.Expires
	if m.Damaged { // its key and expiry cannot be read from its row
		key, expires = s.tx.first("key_of", s.id, seq).text(0), s.tx.first("expiry_of", s.id, seq).int(0)
	}
	if m.UniqueKey != "" {
		s.tx.exec("free_unique_key", s.id, m.UniqueKey, seq)
	}
	if expires != 0 {
		if s.expiring == nil {
			s.expiring = map[int64][]int64{}
		}
		s.expiring[expires] = append(s.expiring[expires], seq)
	}
	if key != "" {
		s.tx.exec("delete_lane", s.id, key, seq)
		if !behind {
			s.freedKeys = append(s.freedKeys, key)
		}
	}
}

func (s *settlement) finish() {
	for at, seqs := range s.expiring {
		for first, last := range runs(seqs) {
			s.tx.exec("delete_expiries", s.id, at, first, last)
		}
	}
	for first, last := range runs(s.deleted) {
		s.tx.exec("delete_messages", first, last)
	}
	s.addSpans(s.spans)
	s.advanceLanes(s.freedKeys)
	// With nothing left to hand out, a wake-up would only cost each consumer an empty fetch.
	s.wake = s.wake || s.outcome != transports.Keep && s.count[transports.Ready]+s.count[transports.Delayed] > 0
}
