package commit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// ErrAwaitingSubscriptions is the outcome of a message for a topic whose subscriptions the store may have lost.
var ErrAwaitingSubscriptions = errors.New("the topic has no subscriptions, or fewer than before; waiting up to one lease, in case the store has lost them")

// RouteWatch keeps a forwarder from emptying its source into a store that has lost subscriptions, which would miss
// those messages. Live workers declare them again within a lease. Unlike a sender, a forwarder can afford to wait
// for a table that is missing, even if it never saw that table. The zero value is ready.
type RouteWatch struct {
	tables map[transports.Shard]*watchedTable
}

type watchedTable struct {
	// read says that the table has been read in this turn, and missing that the store then had none.
	read, missing bool
	waitUntil     time.Time
}

// Doubt has the routing tables read again.
func (w *RouteWatch) Doubt() {
	for _, t := range w.tables {
		t.read = false
	}
}

// Check says why a message for this destination must wait, if it must. For a missing table it waits the whole lease,
// since the first worker to come back need not be the only one.
func (w *RouteWatch) Check(ctx context.Context, cm *Committer, to message.Destination) error {
	if !to.IsTopic() || cm.About.System != "redis" || !cm.KeepsMarkers() {
		return nil
	}
	if w.tables == nil {
		w.tables = map[transports.Shard]*watchedTable{}
	}
	shard := transports.ShardOf(to)
	t := cmp.Or(w.tables[shard], &watchedTable{})
	if w.tables[shard] = t; !t.read {
		ctx, cancel := context.WithTimeout(ctx, cm.Lease)
		defer cancel()
		if _, err := cm.Router.Load(ctx, shard); err != nil {
			return err
		}
		t.read = true
	}
	table, err := cm.Router.Current(ctx, shard)
	if err != nil {
		return err
	}
	missing := table.Guard.Version == ""
	if missing && !t.missing {
		t.waitUntil = time.Now().Add(cm.Lease)
	}
	if t.missing = missing; time.Now().Before(t.waitUntil) || table.Awaits(to, cm.Lease) {
		return ErrAwaitingSubscriptions
	}
	return nil
}
