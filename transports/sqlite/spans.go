package sqlite

import (
	"cmp"
	"database/sql/driver"
	"iter"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

const (
	topPriority = 5
	ranks       = 10
)

// rankOf turns a priority round, so that delivery order is rising order.
func rankOf(priority int8) int64 { return topPriority - int64(priority) }

// place is a message's place in delivery order.
type place struct{ rank, seq int64 }

func placeOf(m *transports.Stored) place { return place{rankOf(m.Priority), int64(m.Position.Major)} }

func (p place) position() transports.Position { return transports.Position{Major: uint64(p.seq)} }

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(p.rank, other.rank), cmp.Compare(p.seq, other.seq))
}

// span gives one status to the messages numbered first to last, all of one rank. Every message that is not running
// is in exactly one. Only ready spans are longer than one message: they let a plain queue move a thousand messages
// by changing one row.
type span struct {
	status            transports.Status
	rank, first, last int64
	// due is set only for Delayed.
	due int64
	// behind says that an earlier message with the same key is unfinished.
	behind bool
	// stamp numbers the messages that came back to Ready, for Scan.
	stamp int64
	// tenant is empty for a span of several. If it is not, a Ready span is in one of that tenant's lines:
	// that of due messages if it has a fellDue.
	tenant  string
	fellDue int64
}

// storedStatus keeps the ready messages of tenants apart, so that the others are found without passing over them.
func (s span) storedStatus() int64 {
	if s.status == transports.Ready && s.tenant != "" {
		return inLine
	}
	return int64(s.status)
}

func spanOf(r row) span {
	s := span{status: transports.Status(r.int(0)), rank: r.int(1), first: r.int(2), last: r.int(3), due: r.int(4), behind: r.int(5) != 0, stamp: r.int(6)}
	if s.tenant = tenantOfLine(r.text(7)); r.int(0) == inLine {
		s.status = transports.Ready
	}
	return s
}

// waiting gives the span of a message that is to be delivered.
func (q *queue) waiting(p place, tenant string, due int64, behind bool) span {
	s := span{status: transports.Ready, rank: p.rank, first: p.seq, last: p.seq, behind: behind, tenant: tenant}
	if due > q.tx.now {
		s.status, s.due = transports.Delayed, due
	} else if behind {
		s.status = transports.Blocked
	}
	return s
}

// returning is like waiting, for a message that comes back to a place which a Scan's cursor may have passed.
func (q *queue) returning(p place, tenant string, due int64, behind bool) span {
	s := q.waiting(p, tenant, due, behind)
	if due != 0 { // also if it is due already, so that it takes turns with new messages
		s.status, s.due = transports.Delayed, due
	}
	if s.status == transports.Ready && q.stamp > 0 {
		q.stamp++
		s.stamp = q.stamp
	}
	return s
}

// addSpans counts and stores spans of one message each, joining ready neighbours.
func (q *queue) addSpans(spans []span) {
	slices.SortFunc(spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.status, b.status), cmp.Compare(a.rank, b.rank), cmp.Compare(a.last, b.last))
	})
	joinable := func(s span) bool { return s.status == transports.Ready && s.stamp == 0 && s.tenant == "" }
	hadReady := q.count[transports.Ready] > 0
	joined := spans[:0]
	for _, s := range spans {
		if q.countSpan(s, 1); s.storedStatus() == inLine {
			q.enterTurns(s.line(), s.rank)
		}
		if n := len(joined) - 1; n >= 0 && joinable(s) && joinable(joined[n]) && joined[n].rank == s.rank && joined[n].last+1 == s.first {
			joined[n].last = s.last
		} else {
			joined = append(joined, s)
		}
	}
	if len(joined) > 0 && hadReady && joinable(joined[0]) {
		if s := joined[0]; q.tx.exec("extend_span", q.id, s.rank, s.first, s.last) > 0 {
			joined = joined[1:]
		}
	}
	q.insertSpans(joined...)
}

func (q *queue) insertSpans(spans ...span) {
	const width = 10
	values, id := make([]driver.Value, 0, width*len(spans)), driver.Value(q.id)
	for _, s := range spans {
		values = append(values, id, s.storedStatus(), s.rank, s.last, s.first, s.due, s.behind, s.stamp, s.line(), s.fellDue)
	}
	q.tx.execRows("add_spans", width, values)
}

// countSpan notes that n messages entered s, or left it if n is negative.
func (q *queue) countSpan(s span, n int64) {
	q.count[s.status] += n
	if s.status == transports.Delayed {
		q.countDue(s.due, n)
	}
}

// spanWith finds the span of one status that holds p.
func (q *queue) spanWith(status transports.Status, p place) (span, bool) {
	if q.count[status] == 0 {
		return span{}, false
	}
	r := q.tx.first("span_from", q.id, int64(status), p.rank, p.seq)
	if status == transports.Ready && (r == nil || spanOf(r).first > p.seq) && q.hasTenants() {
		r = q.tx.first("span_from", q.id, inLine, p.rank, p.seq)
	}
	s := spanOf(r)
	return s, r != nil && s.first <= p.seq
}

// locate finds the span that holds p, unless that message is running or gone.
func (q *queue) locate(p place) (span, bool) {
	for _, status := range [...]transports.Status{transports.Ready, transports.Blocked, transports.Delayed, transports.Dead} {
		if s, ok := q.spanWith(status, p); ok {
			return s, true
		}
	}
	return span{}, false
}

// cut takes one message out of s.
func (q *queue) cut(s span, seq int64) {
	q.countSpan(s, -1)
	if seq < s.last {
		q.tx.exec("shorten_span", q.id, s.storedStatus(), s.rank, s.last, seq+1)
	} else {
		q.tx.exec("delete_span", q.id, s.storedStatus(), s.rank, s.last)
	}
	if s.storedStatus() == inLine {
		q.shortened(s.tenant)
	}
	if s.first < seq {
		s.last = seq - 1
		q.insertSpans(s)
	}
}

// placesAfter walks the messages of one status in order of priority and position.
func (q *queue) placesAfter(status transports.Status, after place) iter.Seq2[place, span] {
	if status == transports.Ready && q.hasTenants() {
		return placesIn(q.tx.query("ready_spans_after", q.id, after.rank, after.seq), after)
	}
	return placesIn(q.tx.query("spans_after", q.id, int64(status), after.rank, after.seq), after)
}

// readyWithNoTenant is placesAfter for the ready messages that have no tenant.
func (q *queue) readyWithNoTenant(after place) iter.Seq2[place, span] {
	return placesIn(q.tx.query("spans_after", q.id, int64(transports.Ready), after.rank, after.seq), after)
}

func placesIn(spans iter.Seq[row], after place) iter.Seq2[place, span] {
	return func(yield func(place, span) bool) {
		for r := range spans {
			s := spanOf(r)
			p := place{s.rank, s.first}
			if s.rank == after.rank {
				p.seq = max(p.seq, after.seq+1)
			}
			for ; p.seq <= s.last; p.seq++ {
				if !yield(p, s) {
					return
				}
			}
		}
	}
}

// cutFirstReady takes up to n messages with no tenant off the front of the queue.
func (q *queue) cutFirstReady(n int) []place {
	if n == 0 {
		return nil
	}
	places := make([]place, 0, min(int64(n), q.count[transports.Ready]))
	var emptied [ranks]int64 // for each rank, the end of the last span that is taken whole
	var rest span            // what is left of one that is not
	for r := range q.tx.query("first_ready", q.id) {
		s := span{rank: r.int(0), first: r.int(1), last: r.int(2)}
		for ; s.first <= s.last && len(places) < n; s.first++ {
			places = append(places, place{s.rank, s.first})
		}
		if s.first > s.last {
			emptied[s.rank] = s.last
		} else {
			rest = s
		}
		if len(places) == n {
			break
		}
	}
	for rank, last := range emptied {
		if last > 0 {
			q.tx.exec("delete_spans", q.id, int64(transports.Ready), int64(rank), int64(0), last)
		}
	}
	if rest.last != 0 {
		q.tx.exec("shorten_span", q.id, int64(transports.Ready), rest.rank, rest.last, rest.first)
	}
	q.count[transports.Ready] -= int64(len(places))
	return places
}

// deleteSingleSpans deletes spans of one message each. It does not count them.
func (q *queue) deleteSingleSpans(storedStatus int64, places []place) {
	var seqs [ranks][]int64
	for _, p := range places {
		seqs[p.rank] = append(seqs[p.rank], p.seq)
	}
	for rank := range seqs {
		for first, last := range runs(seqs[rank]) {
			q.tx.exec("delete_spans", q.id, storedStatus, int64(rank), first, last)
		}
	}
}

// runs yields the first and last of each stretch of consecutive numbers. It sorts them in place.
func runs(seqs []int64) iter.Seq2[int64, int64] {
	slices.Sort(seqs)
	return func(yield func(int64, int64) bool) {
		for i := 0; i < len(seqs); i++ {
			first := seqs[i]
			for i+1 < len(seqs) && seqs[i+1] <= seqs[i]+1 {
				i++
			}
			if !yield(first, seqs[i]) {
				return
			}
		}
	}
}
