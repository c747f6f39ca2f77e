package routing

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// holdPoll is how often a sender looks at a table that is on hold.
const holdPoll = 5 * time.Millisecond

// Router caches the tables of one store.
type Router struct {
	store   transports.Transport
	tables  sync.Map // transports.Shard to *Table
	writers sync.Map // transports.Shard to *writer
}

// NewRouter reads and writes tables in store.
func NewRouter(store transports.Transport) *Router { return &Router{store: store} }

// Current gives the table to send by. It may be out of date, which its Guard will show. A shard is first
// taken to have no table, as is true of most queues, and that spares a round trip.
func (r *Router) Current(ctx context.Context, shard transports.Shard) (t *Table, err error) {
	if known, ok := r.tables.Load(shard); ok {
		t = known.(*Table)
	} else {
		t = &Table{Guard: transports.Guard{Key: Key(shard)}, assumed: true}
		r.tables.LoadOrStore(shard, t)
	}
	for err == nil && t.HoldUntil != 0 {
		if !wait.Sleep(ctx, holdPoll, nil) {
			return nil, ctx.Err()
		}
		// A hold that ran out is lifted by a new version, so that its holder cannot finish on it.
		t, err = r.Update(ctx, shard, func(rules *Rules) (bool, error) {
			lapsed := rules.HoldUntil != 0 && rules.HoldUntil < r.store.Now().UnixMilli()
			if lapsed { // the rules may be stored for another's change
				rules.HoldUntil = 0
			}
			return lapsed, nil
		})
	}
	return t, err
}

// FanOut estimates the most queues that a message to a topic of shard goes to, with no round trip.
func (r *Router) FanOut(shard transports.Shard, to message.Destination) int {
	if known, ok := r.tables.Load(shard); ok {
		match := known.(*Table).Match(to)
		return max(len(match.queues)+len(match.Copies), 1)
	}
	return 1
}

// Warm loads a shard's table if none has been seen, so that FanOut knows it. If that fails, FanOut stays a guess.
func (r *Router) Warm(ctx context.Context, shard transports.Shard) {
	if known, ok := r.tables.Load(shard); !ok || known.(*Table).assumed {
		_, _ = r.Load(ctx, shard)
	}
}

// Load reads tables afresh, in one round trip.
func (r *Router) Load(ctx context.Context, shards ...transports.Shard) ([]*Table, error) {
	keys, before := make([]transports.RecordKey, len(shards)), make([]*Table, len(shards))
	for i, shard := range shards {
		keys[i] = Key(shard)
		if known, ok := r.tables.Load(shard); ok { // now, since one that is cached later may be newer than the read
			before[i] = known.(*Table)
		}
	}
	records, err := r.store.Records(ctx, keys...)
	if err != nil {
		return nil, err
	}
	tables := make([]*Table, len(shards))
	for i, shard := range shards {
		if known, ok := r.tables.Load(shard); ok && !known.(*Table).assumed && known.(*Table).Guard.Version == records[i].Version {
			tables[i] = known.(*Table)
			continue
		}
		if tables[i], err = parse(shard, records[i]); err == nil && before[i] != nil {
			err = r.noteLost(ctx, tables[i], tables[i].follow(before[i]))
		}
		if err != nil {
			return nil, err
		}
		r.tables.Store(shard, tables[i])
	}
	return tables, nil
}

// Replace has b store rules in t's place, and gives their version. Empty rules leave nothing stored.
func (t *Table) Replace(b *transports.Batch, rules *Rules) (version string, err error) {
	var value []byte
	if len(rules.Routes)+len(rules.Retain) > 0 || rules.Reserved != nil {
		value, err = json.Marshal(rules)
	}
	b.Durable = true
	b.Replace(t.Guard.Key, t.Guard.Version, value, 0)
	return b.Puts[len(b.Puts)-1].Version, err
}
