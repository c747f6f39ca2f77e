package routing

import (
	"context"
	"crypto/rand"
	"maps"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// A durable subscription that is deleted leaves a tombstone. One that leaves its table with none was lost by the
// store, as in a flush, and its workers are about to declare it again.
const tombstoneTTL = 30 * 24 * time.Hour

func tombstoneKey(q transports.Queue) transports.RecordKey {
	return transports.RecordKey{Shard: q.Shard(), Name: "unsubscribed/" + q.String()}
}

// Awaits reports whether the store has lost a subscription to this topic, and that was noticed within patience.
func (t *Table) Awaits(to message.Destination, patience time.Duration) bool {
	if len(t.lost) == 0 {
		return false
	}
	since := wait.Monotonic() - patience
	if t.lastLoss <= since { // every send asks, and those that never come back stay in lost
		return false
	}
	for q, noticed := range t.lost {
		if noticed > since && q.Destination.Matches(to) {
			return true
		}
	}
	return false
}

// follow is for a table that is not in use yet. It takes over what is still lost of before, and gives the durable
// subscriptions that have gone since.
func (t *Table) follow(before *Table) (gone []transports.Queue) {
	present := make(map[transports.Queue]bool, len(t.Routes))
	for _, route := range t.Routes {
		present[route.Queue()] = true
	}
	t.lost, t.lastLoss = map[transports.Queue]time.Duration{}, before.lastLoss
	maps.Copy(t.lost, before.lost)
	maps.DeleteFunc(t.lost, func(q transports.Queue, _ time.Duration) bool { return present[q] })
	for _, route := range before.Routes {
		if q := route.Queue(); !present[q] && !q.Temporary() {
			gone = append(gone, q)
		}
	}
	return gone
}

func addTombstones(b *transports.Batch, deleted []transports.Queue) {
	for _, q := range deleted {
		b.Puts = append(b.Puts, transports.Put{Key: tombstoneKey(q), Record: transports.Record{Version: rand.Text()}, TTL: tombstoneTTL})
	}
}

// noteLost has t await those of gone that have no tombstone.
func (r *Router) noteLost(ctx context.Context, t *Table, gone []transports.Queue) error {
	if len(gone) == 0 {
		return nil
	}
	keys := make([]transports.RecordKey, len(gone))
	for i, q := range gone {
		keys[i] = tombstoneKey(q)
	}
	tombstones, err := r.store.Records(ctx, keys...)
	for i, tombstone := range tombstones {
		if tombstone.Version == "" {
			t.lastLoss = wait.Monotonic()
			t.lost[gone[i]] = t.lastLoss
		}
	}
	return err
}
