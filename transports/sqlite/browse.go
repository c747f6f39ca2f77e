package sqlite

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// Browse implements transports.Inspector.
func (t *Transport) Browse(ctx context.Context, name transports.Queue, status transports.Status,
	after *transports.Stored, limit int,
) (page []transports.Stored, err error) {
	if status < transports.Ready || status > transports.Expired {
		return nil, fmt.Errorf("cannot browse the unknown status %d", status)
	}
	if limit <= 0 {
		return nil, nil
	}
	var from place
	if after != nil {
		from = placeOf(after)
	}
	err = t.readQueue(ctx, name, func(q *queue) {
		switch page = nil; status {
		case transports.Expired:
			page = q.listExpired(limit)
		case transports.Running:
			page = slices.DeleteFunc(q.running(), func(m transports.Stored) bool { return placeOf(&m).compare(from) <= 0 })
			page = page[:min(len(page), limit)]
			for i := range page {
				page[i].Receipt = 0
			}
		default:
			for p := range q.placesAfter(status, from) {
				if page = append(page, p.stub(status)); len(page) == limit {
					break
				}
			}
		}
		q.load(page)
	})
	if err != nil {
		return nil, err
	}
	return page, nil
}

func (q *queue) listExpired(limit int) (page []transports.Stored) {
	for r := range q.tx.query("expired", q.id, q.tx.now) {
		p := place{seq: r.int(0), rank: r.int(1)}
		if s, waiting := q.locate(p); waiting {
			if page = append(page, p.stub(s.status)); len(page) == limit {
				break
			}
		}
	}
	return page
}

// Find implements transports.Inspector. Of several messages with the id, it gives the one appended closest to near.
func (t *Transport) Find(ctx context.Context, name transports.Queue, id transports.ID, near time.Time) (found *transports.Stored, err error) {
	err = t.readQueue(ctx, name, func(q *queue) {
		found = nil
		for _, seq := range q.candidates(id, near.UnixMilli()) {
			if m := q.stubAt(seq); m != nil {
				if q.load(m); m[0].ID == id {
					found = &m[0]
					return
				}
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// candidates lists the messages that may have the id, the likeliest first.
func (q *queue) candidates(id transports.ID, near int64) (seqs []int64) {
	distance := map[int64]int64{}
	for r := range q.tx.query("find_id", q.id, id.Millis(), id[:], int64(idRangeSize)) {
		seqs = append(seqs, r.int(0))
		distance[r.int(0)] = max(r.int(1)-near, near-r.int(1))
	}
	slices.SortStableFunc(seqs, func(a, b int64) int { return cmp.Compare(distance[a], distance[b]) })
	if seq := seqInMadeUpID(id); id == madeUpID(seq, q.name.Shard()) {
		seqs = append(seqs, seq)
	}
	return seqs
}

// stubAt gives the one message with this number, or none.
func (q *queue) stubAt(seq int64) []transports.Stored {
	for rank := range int64(ranks) {
		if s, ok := q.locate(place{rank, seq}); ok {
			return []transports.Stored{place{rank, seq}.stub(s.status)}
		}
	}
	for _, m := range q.running() {
		if placeOf(&m).seq == seq {
			m.Receipt = 0
			return []transports.Stored{m}
		}
	}
	return nil
}
