package sqlite

import "github.com/onmessage/onmessage/transports"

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

// promote ends the delays that are over.
func (q *queue) promote() {
	if !q.hasOverdue() {
		return
	}
	var spans []span
	for r := range q.tx.query("spans_due", q.id, q.tx.now) {
		if spans = append(spans, spanOf(r)); len(spans) == maxPromoted {
			break
		}
	}
	for i, s := range spans {
		q.cut(s, s.last)
		spans[i] = q.returning(place{s.rank, s.last}, 0, s.behind)
	}
	q.addSpans(spans)
	q.lostNextDue, q.wake = true, true
	q.saveDueTimes()
}

// overdue counts the messages that are still Delayed past their due time.
func (q *queue) overdue() int64 {
	if q.count[transports.Delayed] == 0 || !q.hasOverdue() {
		return 0
	}
	return q.tx.first("count_overdue", q.id, tickOf(q.tx.now), q.tx.now).int(0)
}
