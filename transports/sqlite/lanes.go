package sqlite

import (
	"database/sql/driver"

	"github.com/onmessage/onmessage/transports"
)

// A lane lists the unfinished messages of one key. Only its head may be ready or running.

// joinLanes adds the keyed entries to their lanes, and reports for each entry whether another is ahead of it.
func (q *queue) joinLanes(entries []newEntry, seqs []int64) (behind []bool) {
	behind = make([]bool, len(entries))
	var keys, lanes []driver.Value
	busy := map[string]bool{}
	id := driver.Value(q.id)
	for i, e := range entries {
		if e.Key == "" || e.dead {
			continue
		}
		key := driver.Value(e.Key)
		lanes = append(lanes, id, key, seqs[i], rankOf(e.Priority))
		if _, behind[i] = busy[e.Key]; !behind[i] {
			busy[e.Key] = false
			keys = append(keys, id, key)
		}
	}
	if len(keys) == 0 {
		return behind
	}
	for r := range q.tx.queryRows("busy_lanes", 2, keys) {
		busy[r.text(0)] = true
	}
	for i, e := range entries {
		behind[i] = behind[i] || busy[e.Key]
	}
	q.tx.execRows("add_lanes", 4, lanes)
	return behind
}

// advanceLanes gives the turn to the next message of each key, whose head has just left.
func (q *queue) advanceLanes(keys []string) {
	var wanted []driver.Value
	for _, key := range keys {
		wanted = append(wanted, q.id, key)
	}
	var ready []span
	var blocked, delayed []place
	for r := range q.tx.queryRows("lane_heads", 2, wanted) {
		if p := (place{seq: r.int(0), rank: r.int(1)}); r[2] == nil {
			delayed = append(delayed, p)
		} else {
			blocked, ready = append(blocked, p), append(ready, q.returning(p, tenantOfLine(r.text(2)), 0, false))
		}
	}
	for _, p := range delayed {
		q.tx.exec("give_turn", q.id, p.rank, p.seq)
	}
	q.deleteSingleSpans(int64(transports.Blocked), blocked)
	q.count[transports.Blocked] -= int64(len(blocked))
	q.addSpans(ready)
}
