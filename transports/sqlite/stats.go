package sqlite

import (
	"context"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// Stats implements transports.Inspector.
func (t *Transport) Stats(ctx context.Context, names []transports.Queue) ([]transports.Stats, error) {
	stats := make([]transports.Stats, len(names))
	err := t.read(ctx, func(tx *txn) {
		clear(stats)
		for i, name := range names {
			if q := tx.queue(name); q != nil {
				stats[i] = q.stats()
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return stats, nil
}

func (q *queue) stats() transports.Stats {
	tx, overdue := q.tx, q.overdue()
	s := transports.Stats{
		Exists: true, Paused: q.paused != 0, MaxDepth: q.maxDepth, LastAttended: q.attended,
		Ready: q.count[transports.Ready] + overdue, Delayed: q.count[transports.Delayed] - overdue, Overdue: overdue,
		Blocked: q.count[transports.Blocked], Running: q.count[transports.Running], Dead: q.count[transports.Dead],
		Acked: q.acked, Expired: q.expired, Removed: q.removed, Buried: q.buried,
	}
	if q.depth() > s.Running {
		s.PastExpiry = tx.first("count_expired", q.id, tx.now).int(0)
	}
	s.OldestReady, s.OldestBlocked = q.oldest(transports.Ready), q.oldest(transports.Blocked)
	if q.hasTenants() {
		if at := tx.first("oldest", q.id, inLine).int(0); at != 0 && (s.OldestReady == 0 || at < s.OldestReady) {
			s.OldestReady = at
		}
	}
	if overdue > 0 {
		if at := tx.first("oldest_overdue", q.id, tx.now).int(0); s.OldestReady == 0 || at < s.OldestReady {
			s.OldestReady = at
		}
	}
	for r := range tx.query("live_members", q.id, tx.now) {
		s.Members = append(s.Members, transports.Member{Queue: q.name, Owner: r.text(0), Info: r.bytes(1)})
	}
	return s
}

// oldest gives when the oldest message with a status was appended or fell due, or 0.
func (q *queue) oldest(status transports.Status) int64 {
	if q.count[status] == 0 {
		return 0
	}
	return q.tx.first("oldest", q.id, int64(status)).int(0)
}

// Samples implements transports.Inspector.
func (t *Transport) Samples(ctx context.Context, name transports.Queue, since time.Time) (samples [][]byte, err error) {
	err = t.readQueue(ctx, name, func(q *queue) {
		samples = nil
		for r := range q.tx.query("samples_since", q.id, max(since.UnixMilli(), q.tx.now-transports.SampleAge.Milliseconds())) {
			samples = append(samples, r.bytes(0))
		}
	})
	return samples, err
}
