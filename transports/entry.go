package transports

import "cmp"

// Entry is a message as a store sees it.
//
// It is ready once Due has come and no earlier entry with its Key is unfinished (dead counts as finished).
// Ready entries are delivered by Priority, highest first, and then by Position.
//
// Delayed entries become ready in order of Due, as a Fetch has room for them. Those of one priority get half of a
// fetch, and whatever the entries that are ready already leave of it, so that neither kind starves the other.
type Entry struct {
	// ID need not be unique in a queue: a replay appends it again.
	ID ID
	// Head is the encoded headers and properties. Head and Body never change.
	Head, Body []byte
	// State is what the framework remembers between deliveries. A settle may replace it.
	State []byte
	Key   string
	Due   int64
	// Expires only makes the entry show under Expired. The framework is what removes it.
	Expires int64
	// Tenant is whose work it is. Within a priority, the tenants that have ready entries take turns, "" among them.
	Tenant string
	// UniqueKey is held by the latest entry that was appended with it, until that is finished or has expired.
	// Conflict says what an append does if the key is held, and is not stored.
	UniqueKey string
	Conflict  Conflict
	// Priority runs from -4 to 5.
	Priority int8
}

// Conflict is what becomes of an entry whose UniqueKey another holds in the same queue.
type Conflict uint8

// The ways to settle a conflict.
const (
	// KeepBoth appends the entry, and leaves the key with its holder.
	KeepBoth Conflict = iota
	// KeepOld drops the entry.
	KeepOld
	// KeepNew gives the entry the key. The holder is removed, unless it is Running or has a State.
	KeepNew
)

// Position is an entry's place in its queue. It is set by the append and never changes. A later append gets a
// greater one, also after the queue was empty, dropped or flushed. The zero Position comes before all others.
type Position struct{ Major, Minor uint64 }

// Compare orders positions.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Major, other.Major), cmp.Compare(p.Minor, other.Minor))
}

// Receipt proves, together with a Position, that a message is still held from one take. It is never 0.
// Once the message is settled, other than by Keep, the pair does not work again.
type Receipt uint64

// Status is where in its life a stored message is.
type Status uint8

// The statuses. A message has exactly one of the first five.
const (
	// Ready: it can be fetched.
	Ready Status = iota + 1
	// Blocked: it waits behind its key.
	Blocked
	// Delayed: it waits for its due time, and perhaps behind its key as well. It keeps this status past that
	// time, until a Fetch has room for it or a Scan looks at the queue.
	Delayed
	// Running: an owner holds it.
	Running
	// Dead: it is a dead letter, and never expires.
	Dead
	// Expired is only an argument of Browse: the Ready, Blocked and Delayed messages whose Expires has passed.
	Expired
)

// Stored is an entry that was read from a store. Its byte slices belong to the reader.
type Stored struct {
	Entry
	Position Position
	// Receipt is set by Fetch and Held, and is 0 from Scan, Browse and Find.
	Receipt Receipt
	// BodyRef, if not empty, says that Body was left out for its size. LoadBodies reads it.
	// A store keeps such a body once, however many queues hold the entry.
	BodyRef string
	// Owner is set by Held, and by Browse and Find for a Running message.
	Owner string
	// Hint is the transport's own note on a message, which it gets back in a Change.
	Hint uint64
	// BodySize is the body's length, loaded or not.
	BodySize int32
	Status   Status
	// Damaged says that the store could not read the entry as its own. Body holds its raw bytes, Head is empty, and
	// the ID is made up: the same each time, with the queue's shard. It can be settled like any other, and keeps
	// the State that it is given.
	Damaged bool
	// Anonymous says that another program sent it with no id. The ID is made from its body, so others may share it.
	Anonymous bool
}

// CompareDelivery orders messages as they would be delivered.
func CompareDelivery(a, b *Stored) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), a.Position.Compare(b.Position))
}
