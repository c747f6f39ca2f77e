package commit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// ErrAwaitingSubscriptions is the outcome of a message for a topic whose subscriptions Redis may have lost.
var ErrAwaitingSubscriptions = errors.New("the topic has no subscriptions, or fewer than before; waiting one lease, in case the store has lost them")

// RouteWatch keeps a forwarder from emptying its source into a Redis that has lost subscriptions, which would miss
// those messages. Live workers declare them again within a lease. The zero value is ready.
type RouteWatch struct {
	tables map[transports.Shard]*watchedTable
}

type watchedTable struct {
	last *routing.Table
	// read says that the table has been read in this turn.
	read      bool
	waitUntil time.Time
}

// Doubt has the routing tables read again.
func (w *RouteWatch) Doubt() {
	for _, t := range w.tables {
		t.read = false
	}
}

// Check says why a message for this destination must wait, if it must. It waits the whole lease, since the first
// worker to come back need not be the only one.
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
	if table != t.last && mayHaveLost(t.last, table) {
		t.waitUntil = time.Now().Add(cm.Lease)
	}
	if t.last = table; time.Now().Before(t.waitUntil) {
		return ErrAwaitingSubscriptions
	}
	return nil
}

// mayHaveLost compares a table with the one seen before it, if any. A subscription that was deleted looks the same
// as one that is lost.
func mayHaveLost(before, now *routing.Table) bool {
	if now.Guard.Version == "" {
		return before == nil || before.Guard.Version != ""
	}
	if before == nil {
		return false
	}
	present := make(map[transports.Queue]bool, len(now.Routes))
	for _, route := range now.Routes {
		present[route.Queue()] = true
	}
	return slices.ContainsFunc(before.Routes, func(route routing.Route) bool {
		return !present[route.Queue()] && !strings.HasPrefix(route.Subscription, routing.NonDurablePrefix)
	})
}
