package sqlite

import (
	"database/sql/driver"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

const (
	// idRangeSize is how many messages share one row of id_ranges, which stands in for an index on ids.
	idRangeSize = 1024
	// messagesPerInsert bounds the memory that encoding a batch takes.
	messagesPerInsert = 64
)

// arrival is all that a batch appends to one queue.
type arrival struct {
	queue   *queue
	entries []newEntry
	// holders has, by unique key, the index of the entry that will hold it. replaced are those that make way.
	holders  map[string]int
	replaced []transports.Stored
}

type newEntry struct {
	*transports.Entry
	bodyID int64
	// holdsKey says that it gets its UniqueKey.
	holdsKey bool
	dead     bool
}

// planAppends drops duplicates, stores shared bodies, and sorts the entries by queue.
func (tx *txn) planAppends(b *transports.Batch) (arrivals []*arrival, result transports.Result) {
	byQueue := map[transports.Queue]*arrival{}
	var targets []*arrival
	index, keys := -1, 0
	for _, a := range b.Appends {
		targets = targets[:0]
		for _, name := range a.Queues {
			if byQueue[name] == nil {
				if name.Temporary() && tx.queue(name) == nil {
					continue
				}
				byQueue[name] = &arrival{queue: tx.declare(name), entries: make([]newEntry, 0, len(a.Entries))}
				arrivals = append(arrivals, byQueue[name])
			}
			targets = append(targets, byQueue[name])
		}
		for i := range a.Entries {
			index++
			e := &a.Entries[i]
			takers, first := targets, transports.ID{}
			if a.DedupKeys != nil && a.DedupKeys[i] != "" {
				keys++
				if id, seen := tx.remember(a.DedupKeys[i], e.ID, b.DedupWindow); seen {
					takers, first = nil, id
				}
			}
			if e.UniqueKey != "" && !a.Dead {
				takers = slices.DeleteFunc(slices.Clone(takers), func(target *arrival) bool {
					holder, refused := target.claimKey(e, &result)
					if refused {
						first = holder
					}
					return refused
				})
			}
			if len(takers) == 0 && first != (transports.ID{}) {
				if result.Duplicates == nil {
					result.Duplicates = map[int]transports.ID{}
				}
				result.Duplicates[index] = first
			}
			bodyID := tx.shareBody(e.Body, len(takers))
			for _, target := range takers {
				target.entries = append(target.entries, newEntry{Entry: e, bodyID: bodyID, dead: a.Dead})
			}
		}
	}
	for _, target := range arrivals {
		target.dropReplacedEntries()
	}
	tx.sweepFor("sweep_dedup", keys)
	return arrivals, result
}

func (q *queue) append(entries []newEntry) {
	if len(entries) == 0 {
		return
	}
	seqs := make([]int64, len(entries))
	for i := range seqs {
		seqs[i] = q.newSeq()
	}
	q.insertMessages(entries, seqs)
	q.widenIDRanges(entries, seqs)
	behind := q.joinLanes(entries, seqs)
	spans := make([]span, len(entries))
	var expiries []driver.Value
	for i, e := range entries {
		p := place{rankOf(e.Priority), seqs[i]}
		if e.dead {
			spans[i] = span{status: transports.Dead, rank: p.rank, first: p.seq, last: p.seq}
			continue
		}
		if spans[i] = q.waiting(p, e.Tenant, e.Due, behind[i]); e.Tenant != "" {
			q.tenant(e.Tenant).unfinished++
		}
		if e.holdsKey {
			q.tx.exec("hold_unique_key", q.id, e.UniqueKey, p.seq)
		}
		if e.Expires != 0 {
			expiries = append(expiries, q.id, e.Expires, p.seq, p.rank)
		}
	}
	q.addSpans(spans)
	q.tx.execRows("add_expiries", 4, expiries)
	q.wake = true
}

func (q *queue) insertMessages(entries []newEntry, seqs []int64) {
	const width = 5
	values := make([]driver.Value, 0, width*min(len(entries), messagesPerInsert))
	now, encoded := driver.Value(q.tx.now), q.tx.scratch[:0]
	for i, e := range entries {
		start := len(encoded)
		encoded = appendEntry(encoded, e.Entry, e.bodyID)
		values = append(values, seqs[i], now, e.Due, e.State, encoded[start:])
		if len(values) == cap(values) || i == len(entries)-1 {
			q.tx.execRows("add_messages", width, values)
			q.tx.appendedBytes += int64(len(encoded))
			values, encoded = values[:0], encoded[:0]
		}
	}
	q.tx.scratch = encoded
}

func (q *queue) widenIDRanges(entries []newEntry, seqs []int64) {
	for i := 0; i < len(entries); {
		first := seqs[i] - seqs[i]%idRangeSize
		earliest, latest := entries[i].ID.Millis(), entries[i].ID.Millis()
		for i++; i < len(entries) && seqs[i]-seqs[i]%idRangeSize == first; i++ {
			earliest, latest = min(earliest, entries[i].ID.Millis()), max(latest, entries[i].ID.Millis())
		}
		q.tx.exec("widen_id_range", q.id, first, earliest, latest)
	}
}
