package sqlite

import (
	"cmp"

	"github.com/onmessage/onmessage/transports"
)

const (
	// dueTick is the milliseconds by which delayed messages are counted, so that Stats need not count rows.
	dueTick = 1000
	// maxPromoted bounds one transaction's work when many messages fall due together. The highest priorities go first.
	maxPromoted = 4096
)

func tickOf(at int64) int64 { return at - at%dueTick }

// countDue notes that n more messages, or fewer, wait for a due time.
func (q *queue) countDue(due, n int64) {
	if q.dueCounts == nil {
		q.dueCounts = map[int64]int64{}
	}
	q.dueCounts[tickOf(due)] += n
	if n < 0 {
		q.lostNextDue = q.lostNextDue || due <= q.nextDue
	} else if q.nextDue == 0 || due < q.nextDue {
		q.nextDue = due
	}
}

func (q *queue) saveDueTimes() {
	for tick, n := range q.dueCounts {
		if n != 0 {
			q.tx.exec("add_due_count", q.id, tick, n)
		}
		if n < 0 {
			q.tx.exec("delete_due_count", q.id, tick)
		}
	}
	if q.lostNextDue {
		q.nextDue = q.tx.first("next_due", q.id).int(0)
	}
	q.dueCounts, q.lostNextDue = nil, false
}

func (q *queue) hasOverdue() bool { return q.nextDue != 0 && q.nextDue <= q.tx.now }

// promote ends the delays that are over, for a fetch of wanted messages. With 0, it ends as many as it can.
func (q *queue) promote(wanted int64) {
	if !q.hasOverdue() {
		return
	}
	var spans []span
	// From here on, room is what the higher priorities leave of the fetch.
	room := cmp.Or(wanted, maxPromoted)
	for rank := int64(0); rank < ranks && room > 0; rank++ {
		var ready int64
		if wanted > 0 {
			ready = q.countReady(rank, room)
		}
		share := transports.DueShare(room, ready, q.receipt)
		room -= ready
		for r := range q.tx.query("spans_due", q.id, rank, q.tx.now) {
			if share == 0 || len(spans) == maxPromoted {
				break
			}
			if spans = append(spans, spanOf(r)); !spanOf(r).behind {
				share, room = share-1, room-1
			}
		}
	}
	q.endDelays(spans)
}

// lineUpDue ends all delays of tenants' messages that are over, since those take turns in lines of their own.
func (q *queue) lineUpDue() {
	if !q.hasOverdue() {
		return
	}
	var spans []span
	for r := range q.tx.query("tenants_due", q.id, q.tx.now) {
		if spans = append(spans, spanOf(r)); len(spans) == maxPromoted {
			break
		}
	}
	q.endDelays(spans)
}

func (q *queue) endDelays(spans []span) {
	if len(spans) == 0 {
		return
	}
	places := make([]place, len(spans))
	for i, s := range spans {
		places[i] = place{s.rank, s.last}
		q.countSpan(s, -1)
		if spans[i] = q.returning(places[i], s.tenant, 0, s.behind); !s.behind && s.tenant != "" {
			spans[i].fellDue = s.due
		}
	}
	q.deleteSingleSpans(int64(transports.Delayed), places)
	q.addSpans(spans)
	q.lostNextDue, q.wake = true, true
	q.saveDueTimes()
}

// countReady counts the ready messages of one rank, up to limit.
func (q *queue) countReady(rank, limit int64) (n int64) {
	if q.count[transports.Ready] == 0 {
		return 0
	}
	for p := range q.readyWithNoTenant(place{rank: rank}) {
		if p.rank != rank || n == limit {
			break
		}
		n++
	}
	return n
}

// overdue counts the messages that are still Delayed past their due time.
func (q *queue) overdue() int64 {
	if q.count[transports.Delayed] == 0 || !q.hasOverdue() {
		return 0
	}
	return q.tx.first("count_overdue", q.id, tickOf(q.tx.now), q.tx.now).int(0)
}
