// Package commit encodes and routes messages, and applies changes to the store.
package commit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// journalsPerNamespace is how many destinations' journals fit in Config.JournalBytes at their largest.
const journalsPerNamespace = 8

// restoredState marks a message that was stored again after its store lost it. A handler may have had it.
var restoredState = (&envelope.State{Redelivered: true}).Encode()

// ErrUnconfirmed marks a commit that got no answer.
var ErrUnconfirmed = errors.New("it may have been stored all the same")

// Committer is the one way by which an App changes its store.
type Committer struct {
	*client.Client
	// OnAppend is told of what a commit has stored. Serve has this App take from an outbox, or a queue of notices about groups.
	OnAppend func(*transports.Append)
	Serve    func(transports.Queue)

	ids     transports.IDSource
	uploads client.PerShard[wait.Progress]
}

// Change is one all-or-nothing commit, before its sends are routed. Everything that the App stores goes this way.
type Change struct {
	transports.Batch
	// Home is the shard to commit in, on a store that is sharded. Sends to other shards go to an outbox.
	Home  transports.Shard
	Sends []*Outgoing
	// Bounded refuses it past the limits of a batch, as Admit does too.
	Bounded bool
}

// KeepThroughCrash has c's sends and records stored again if the store loses them. It is for a change that no
// worker would make again.
func (c *Change) KeepThroughCrash() { c.Durable, c.RestoredState = true, restoredState }

// Commit routes c's sends and commits it, routing again for as long as a table turns out to be stale.
// A Result with GuardFailed is about c's own guards.
func (cm *Committer) Commit(ctx context.Context, c *Change) (transports.Result, error) {
	for backoff := (wait.Backoff{}); ; {
		p := plan{commits: cm, home: c.Home, batch: c.Batch}
		result, err := p.commit(ctx, c)
		if err == nil && result.GuardFailed {
			var stale bool
			if stale, err = p.reloadTables(ctx); err == nil && (stale || len(c.Guards) == 0) {
				continue
			}
		}
		if errors.Is(err, ErrAwaitingSubscriptions) {
			cm.Warnings.Trouble("a send to a topic must wait", "error", err)
			if !backoff.Pause(ctx) {
				return result, fmt.Errorf("%w: %w", err, ctx.Err())
			}
			_, _ = p.reloadTables(ctx) // after a failure, the next round reads them again
			continue
		}
		// Only reading a table fails this way while ctx lives, and then nothing was stored.
		if !p.committing && transports.IsUnreachable(err) && backoff.Pause(ctx) {
			continue
		}
		if err == nil && !result.Refused() {
			p.stored(ctx, c.Sends, result)
		} else if p.committing && cutShort(err) {
			err = Unconfirmed(err)
		}
		return result, err
	}
}

// NewID gives an id for a message in shard.
func (cm *Committer) NewID(shard transports.Shard) transports.ID {
	return cm.ids.Next(cm.Store.Now(), shard)
}

// cutShort tells a call that got no answer from one that was refused.
func cutShort(err error) bool {
	return !errors.Is(err, transports.ErrFull) && slices.ContainsFunc([]error{context.Canceled, context.DeadlineExceeded, transports.ErrUnreachable, transports.ErrClosed},
		func(kind error) bool { return errors.Is(err, kind) })
}

// Unconfirmed marks err as that of a commit which may have been stored.
func Unconfirmed(err error) error { return fmt.Errorf("%w; %w", err, ErrUnconfirmed) }

// UpdateRecord commits what edit makes of a record's value, with whatever else it adds to the change, and begins
// again if the record has changed meanwhile. If edit gives no value, nothing is committed.
func (cm *Committer) UpdateRecord(ctx context.Context, key transports.RecordKey, ttl time.Duration, edit func(old []byte, c *Change) ([]byte, error)) error {
	for {
		records, err := cm.Store.Records(ctx, key)
		if err != nil {
			return err
		}
		c := &Change{Home: key.Shard}
		value, err := edit(records[0].Value, c)
		if err != nil || value == nil {
			return err
		}
		c.Replace(key, records[0].Version, value, ttl)
		if result, err := cm.Commit(ctx, c); err != nil || !result.GuardFailed {
			return err
		}
	}
}
