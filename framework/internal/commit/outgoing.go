package commit

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// SmallBody is the largest body that is copied beside its head, and that shares a round trip with others.
const SmallBody = 256 << 10

// Outgoing is an encoded message that has not been routed yet.
type Outgoing struct {
	Entry transports.Entry
	// Target is the destination. If exact, it is the one queue to append to, and there is no routing.
	Target transports.Queue
	exact  bool
	// record says that it writes a record, and is no message.
	record bool
	// part says that it belongs to a group.
	part  bool
	Shard transports.Shard
	// Via is whose outbox it goes through, if it is committed in another shard than its own.
	Via      message.Destination
	DedupKey string
	durable  bool
	// buffer backs the entry's bytes. An outgoing that is encoded again uses it again.
	buffer []byte

	// The rest is set by the commit: the queues that took it, and the id of the message that it repeats.
	Routed   []transports.Queue
	Unrouted bool
	FirstID  transports.ID
}

// Reset readies o for another message, which uses its buffer again.
func (o *Outgoing) Reset() { *o = Outgoing{buffer: o.buffer} }

// ID gives the id that the sender is told.
func (o *Outgoing) ID() string {
	if o.FirstID != (transports.ID{}) {
		return o.FirstID.String()
	}
	return o.Entry.ID.String()
}

func (o *Outgoing) size() int { return len(o.Entry.Head) + len(o.Entry.Body) }

// Encode checks m and fills in o. A body above SmallBody is shared with m, unless detach is set.
func (cm *Committer) Encode(o *Outgoing, to message.Destination, m *message.Message, extras envelope.Extras, detach bool) error {
	room := 64
	if m != nil && len(m.Body) <= SmallBody {
		room += len(m.Body)
	}
	head, err := envelope.AppendHead(slices.Grow(o.buffer[:0], room), to, m, extras)
	if err != nil {
		return err
	}
	if cm.About.Features != transports.AllFeatures {
		if err := cm.About.Require(featuresOf(m) &^ cm.About.Carries); err != nil {
			return err
		}
	}
	*o = Outgoing{Target: transports.Queue{Destination: to}, Shard: transports.ShardOf(to), durable: !m.NonPersistent, part: !extras.GroupHome.IsZero(), buffer: head}
	o.Entry = codec.EntryOf(m)
	o.Entry.ID = cm.NewID(o.Shard)
	switch n := len(head); {
	case len(m.Body) <= SmallBody:
		o.buffer = append(head, m.Body...)
		o.Entry.Head, o.Entry.Body = o.buffer[:n:n], o.buffer[n:]
	case detach:
		o.Entry.Head, o.Entry.Body = head, bytes.Clone(m.Body)
	default:
		o.Entry.Head, o.Entry.Body = head, m.Body
	}
	if m.DedupKey != "" {
		o.DedupKey = DedupKeyOf(to, m.DedupKey)
	}
	return nil
}

// DedupKeyOf keeps the keys of one destination, or of one queue of copies, apart from those of others.
func DedupKeyOf[T fmt.Stringer](scope T, key string) string { return scope.String() + "|" + key }

func featuresOf(m *message.Message) (features transports.Features) {
	for _, use := range [...]struct {
		used    bool
		feature transports.Features
	}{
		{m.Priority != 0, transports.Priority},
		{!m.DeliverAt.IsZero(), transports.Delay},
		{!m.ExpiresAt.IsZero(), transports.Expiry},
		{m.Key != "", transports.KeyOrder},
		{m.DedupKey != "", transports.Dedup},
		{m.Tenant != "", transports.Tenants},
		{m.UniqueKey+m.ReplaceKey != "", transports.UniqueKeys},
	} {
		if use.used {
			features |= use.feature
		}
	}
	return features
}

// Exactly makes an outgoing that appends entry to q alone.
func Exactly(q transports.Queue, entry transports.Entry) *Outgoing {
	return &Outgoing{Entry: entry, Target: q, exact: true, Shard: q.Shard(), durable: true}
}

// Following makes an outgoing like Exactly's that only tells of the rest of its commit, and so need be no safer than that.
func Following(q transports.Queue, entry transports.Entry) *Outgoing {
	return &Outgoing{Entry: entry, Target: q, exact: true, Shard: q.Shard()}
}

// Recording makes an outgoing that writes a record. So a record goes wherever a send can: with an acknowledgement,
// or through an outbox. A ttl of 0 is none.
func Recording(key transports.RecordKey, value []byte, ttl time.Duration) *Outgoing {
	return &Outgoing{Entry: transports.Entry{Key: key.Name, Body: value, Expires: ttl.Milliseconds()}, record: true, Shard: key.Shard, durable: true}
}

// Record gives the record that o writes, if it is a Recording.
func (o *Outgoing) Record() (key transports.RecordKey, ok bool) {
	return transports.RecordKey{Shard: o.Shard, Name: o.Entry.Key}, o.record
}

// SendError names the destination in a failure to send.
func SendError(to message.Destination, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("send to %.220q: %w", to.String(), err)
}

// CheckFormat makes sure that the store may hold o, or names a worker that would misread it.
func (cm *Committer) CheckFormat(ctx context.Context, o *Outgoing) error {
	if o.Entry.Tenant == "" && o.Entry.UniqueKey == "" && !o.part {
		return nil
	}
	return cm.NeedFormat2(ctx)
}

// NeedFormat2 is CheckFormat for what is known to need it.
func (cm *Committer) NeedFormat2(ctx context.Context) error {
	if err := cm.RaiseFormat(ctx); err != nil {
		return fmt.Errorf("a group, or a message with a Tenant, UniqueKey or ReplaceKey, cannot be stored yet: %w", err)
	}
	return nil
}
