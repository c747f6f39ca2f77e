package commit

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/transports"
)

// On a sharded store, a send that must be atomic with a change in another shard is committed there, into an
// outbox. That is a queue like any other, taken one group at a time across all workers, so it keeps its order.
// Each target shard records, in the same commit as the messages, the last position that it took from each
// outbox. So a forwarder can die or freeze at any point, and each message still arrives exactly once.
const (
	// markAge is how long a target remembers an outbox that has gone quiet.
	markAge = 30 * 24 * time.Hour
)

// The flags that a wrapped entry begins with.
const (
	wrappedExact = 1 << iota
	wrappedTenancy
	wrappedRecord
)

func wrapForOutbox(o *Outgoing) transports.Entry {
	e := &o.Entry
	if o.record {
		head := binary.AppendVarint(binary.AppendUvarint([]byte{wrappedRecord}, uint64(o.Shard)), e.Expires)
		return transports.Entry{ID: e.ID, Head: append(head, e.Key...), Body: e.Body}
	}
	var flags byte
	if o.exact {
		flags |= wrappedExact
	}
	if e.Tenant != "" || e.UniqueKey != "" {
		flags |= wrappedTenancy
	}
	head := binary.AppendVarint(binary.AppendVarint([]byte{flags, byte(e.Priority)}, e.Due), e.Expires)
	head = wire.AppendField(wire.AppendField(wire.AppendField(head, o.Target.String()), o.DedupKey), e.Key)
	if flags&wrappedTenancy != 0 {
		head = append(wire.AppendField(wire.AppendField(head, e.Tenant), e.UniqueKey), byte(e.Conflict))
	}
	return transports.Entry{ID: e.ID, Head: append(wire.AppendField(head, e.State), e.Head...), Body: e.Body}
}

func unwrapFromOutbox(stored *transports.Stored) (*Outgoing, error) {
	r := wire.NewReader(stored.Head)
	flags := r.Byte()
	if stored.Body == nil && stored.BodyRef != "" {
		return nil, client.ErrBodyGone
	} else if flags&wrappedRecord != 0 {
		shard, ttl := transports.Shard(r.Uint()), time.Duration(r.Int())*time.Millisecond
		o := Recording(transports.RecordKey{Shard: shard, Name: string(r.Rest())}, stored.Body, ttl)
		o.Entry.ID = stored.ID
		return o, r.Err()
	}
	o := &Outgoing{exact: flags&wrappedExact != 0, durable: true}
	o.Entry = transports.Entry{ID: stored.ID, Body: stored.Body, Priority: int8(r.Byte()), Due: r.Int(), Expires: r.Int()}
	target, err := transports.ParseQueue(r.Text())
	o.Target, o.Shard, o.DedupKey = target, target.Shard(), r.Text()
	if o.Entry.Key = r.Text(); flags&wrappedTenancy != 0 {
		o.Entry.Tenant, o.Entry.UniqueKey, o.Entry.Conflict = r.Text(), r.Text(), transports.Conflict(r.Byte())
	}
	o.Entry.State, o.Entry.Head = r.Field(), r.Rest()
	if r.Err() != nil {
		return nil, r.Err()
	}
	return o, err
}

// ForwardLoaded commits entries of an outbox to their targets, in order. It gives those that cannot be read to damaged.
func (cm *Committer) ForwardLoaded(ctx context.Context, outbox transports.Queue, entries []*transports.Stored, damaged func(*transports.Stored, error)) error {
	byShard := map[transports.Shard][]forwarded{}
	for _, stored := range entries {
		if o, err := unwrapFromOutbox(stored); err != nil {
			damaged(stored, err)
		} else {
			byShard[o.Shard] = append(byShard[o.Shard], forwarded{o, stored.Position})
		}
	}
	for shard, sends := range byShard {
		if err := cm.forwardTo(ctx, forwardedKey(shard, outbox), sends); err != nil {
			return err
		}
	}
	return nil
}

type forwarded struct {
	*Outgoing
	position transports.Position
}

// forwardTo commits the sends that come after the target's mark. It writes the mark even if there is none,
// since the commit that put them there may not have reached the target's replicas.
func (cm *Committer) forwardTo(ctx context.Context, mark transports.RecordKey, sends []forwarded) error {
	return cm.UpdateRecord(ctx, mark, markAge, func(old []byte, c *Change) ([]byte, error) {
		last, err := lastForwarded(mark, old)
		if err != nil {
			return nil, err
		}
		for _, f := range sends {
			if f.position.Compare(last) > 0 {
				c.Sends, last = append(c.Sends, f.Outgoing), f.position
			}
		}
		c.KeepThroughCrash() // the outbox is about to delete them
		return fmt.Append(nil, last.Major, last.Minor), nil
	})
}

func forwardedKey(target transports.Shard, outbox transports.Queue) transports.RecordKey {
	return transports.RecordKey{Shard: target, Name: "forwarded/" + outbox.String()}
}

func lastForwarded(mark transports.RecordKey, value []byte) (last transports.Position, err error) {
	if len(value) > 0 {
		if _, err := fmt.Sscan(string(value), &last.Major, &last.Minor); err != nil {
			return last, fmt.Errorf("record %q is damaged: %w", mark.Name, err)
		}
	}
	return last, nil
}

// Unforwarded gives the entries of an outbox that are wanted and that their targets have not taken yet.
// wanted gets nil for one that cannot be read.
func Unforwarded(ctx context.Context, store transports.Transport, outbox transports.Queue, entries []*transports.Stored,
	wanted func(*Outgoing) bool,
) (left []*transports.Stored, err error) {
	taken := map[transports.Shard]transports.Position{}
	for _, stored := range entries {
		o, damage := unwrapFromOutbox(stored)
		if damage != nil {
			if wanted(nil) {
				left = append(left, stored)
			}
			continue
		}
		if _, known := taken[o.Shard]; !known {
			mark := forwardedKey(o.Shard, outbox)
			records, err := store.Records(ctx, mark)
			if err == nil {
				taken[o.Shard], err = lastForwarded(mark, records[0].Value)
			}
			if err != nil {
				return nil, err
			}
		}
		if stored.Position.Compare(taken[o.Shard]) > 0 && wanted(o) {
			left = append(left, stored)
		}
	}
	return left, nil
}

// AwaitForwarded waits until those of sends that went into an outbox have left it. They are safe either way,
// so it gives up without an error.
func (cm *Committer) AwaitForwarded(ctx context.Context, sends []*Outgoing) {
	for _, o := range slices.Backward(sends) {
		if outbox := role.OutboxOf(o.Via); cm.About.Sharded && o.Shard != outbox.Shard() {
			_ = cm.AwaitGone(ctx, outbox, o.Entry.ID)
			return
		}
	}
}

// AwaitGone waits until a message has left one of the framework's own queues, for Timeout at most.
func (cm *Committer) AwaitGone(ctx context.Context, q transports.Queue, id transports.ID) error {
	return cm.await(ctx, q, func(ctx context.Context) (bool, error) {
		found, err := cm.Inspector.Find(ctx, q, id, cm.Store.Now())
		return found == nil, err
	})
}

// AwaitPassed is AwaitGone for all that is ready or running in the queue now.
func (cm *Committer) AwaitPassed(ctx context.Context, q transports.Queue) error {
	const clockError = 20 * time.Millisecond
	until := cm.Store.Now().Add(clockError).UnixMilli()
	return cm.await(ctx, q, func(ctx context.Context) (bool, error) {
		for _, status := range [...]transports.Status{transports.Ready, transports.Running} {
			if first, err := cm.Inspector.Browse(ctx, q, status, nil, 1); err != nil || len(first) > 0 && first[0].ID.Millis() <= until {
				return false, err
			}
		}
		return true, nil
	})
}

// await has this App serve q meanwhile, since whoever filled it may be gone.
func (cm *Committer) await(ctx context.Context, q transports.Queue, over func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for backoff := (wait.Backoff{Max: 50 * time.Millisecond}); ; {
		done, err := over(ctx)
		if done && err == nil {
			return nil
		} else if err == nil {
			cm.Serve(q)
		}
		if !backoff.Pause(ctx) {
			return cmp.Or(err, ctx.Err())
		}
	}
}
