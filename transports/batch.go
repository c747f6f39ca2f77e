package transports

import (
	"crypto/rand"
	"time"
)

// Batch is one all-or-nothing change. Its checks come first, in the order guards, depth limits, receipts.
// Then settles, appends, forgets, puts and notes are applied, each in the order given.
//
// The framework merges the work of many goroutines into one Batch, and takes out what a Result refuses.
// So a Batch with a thousand settles or entries is the usual case, and must be fast.
type Batch struct {
	Guards  []Guard
	Settles []Settle
	Appends []Append
	Forgets []Forget
	Puts    []Put
	Notes   []Note

	// Durable asks not to return before the change is as safe as the store can make it: on disk, or on the
	// replicas. That covers all changes before it, too.
	Durable bool
	// Admit subjects the appends to depth limits and to the store's own lack of room. Without it they go in
	// whenever that is possible, since they belong to work that frees room.
	Admit bool
	// Headroom is added to the depth limits of these queues, for this batch. Room that others wait for is negative.
	Headroom map[Queue]int64
	// Reducible lets a store that lacks room refuse the batch with ErrFull, since the caller has a smaller one.
	Reducible bool
	// RestoredState, if not nil, asks a store that can lose its latest writes to see to it that the appends of a
	// Durable batch survive. Entries that it has to store again get this state, unless they have one.
	// The batch's puts go with them, if their guards still hold.
	RestoredState []byte

	// DedupWindow is how long the dedup keys of this batch are remembered. Their records then vanish by themselves.
	DedupWindow time.Duration
	// JournalBytes is the most that each shard's journal may hold after the notes are added.
	JournalBytes int64
}

// Result says what became of a Batch. If Refused, nothing was changed.
type Result struct {
	// GuardFailed: a record is not at its guarded version.
	GuardFailed bool
	// Full is a queue that the appends would take past its depth limit. Depth counts all but dead messages, and
	// duplicates add none. It is the zero Queue if there is room.
	Full Queue
	// MaxDepth is the limit of Full.
	MaxDepth int64
	// Stale lists every change whose message has moved on, in rising order, counting through all Settles.
	Stale []int
	// Duplicates gives the first message's id for each entry that was dropped for its dedup key, or from all of its
	// queues for its UniqueKey, by the entry's index, counting through all Appends.
	Duplicates map[int]ID
	// Replaced lists the entries that made way for others.
	Replaced []Replacement
}

// Replacement says that KeepNew removed Old from a queue.
type Replacement struct {
	Queue    Queue
	Old, New ID
}

// Refused reports whether the batch was left unapplied.
func (r *Result) Refused() bool {
	return r.GuardFailed || r.Full != Queue{} || len(r.Stale) > 0
}

// Append adds each of Entries, in order, to each of Queues, creating those that are missing and not Temporary.
// All its queues are in Shard. Queues may be empty; dedup keys are recorded even then.
type Append struct {
	Shard   Shard
	Queues  []Queue
	Entries []Entry
	// DedupKeys is nil, or has one key for each entry, empty for none. A key already names its destination.
	// An entry whose key is remembered, or came earlier in the batch, is dropped, and the window is not renewed.
	DedupKeys []string
	// Dead, with Administration, adds the entries as dead letters, which hold no key. Each must have a State.
	Dead bool
}

// Forget frees a dedup key before its window ends, if it is still remembered for the message with this ID.
type Forget struct {
	Shard    Shard
	DedupKey string
	ID       ID
}

// Outcome is what a Settle does.
type Outcome uint8

// The outcomes. Those that finish a message release the next one with its key.
const (
	// Ack, Expire and Remove delete the message, and differ only in the counter that they raise.
	Ack Outcome = iota + 1
	Expire
	Remove
	// Release puts it back at its own position, Delayed if there is a Change.Due. It keeps its key's turn.
	Release
	// Bury makes it a dead letter.
	Bury
	// Keep only replaces its state. It stays held, and its receipt stays good.
	Keep
)

// Settle gives one outcome to some messages of one queue. No message is named twice in a Batch.
type Settle struct {
	Queue   Queue
	Outcome Outcome
	Changes []Change
}

// Change names one message to settle, as it was read from the store, Head and Body aside.
//
// With a Receipt, it is stale unless the message is still held from that take; whoever commits it need not be the
// owner. With none, it is stale if the message is gone or Running, or is Dead now but was not when read, or the
// reverse. A change with no Receipt is an Expire, a Remove, or a Release that ends a delay.
type Change struct {
	Message *Stored
	// State replaces the message's state, for Release, Bury and Keep. Nil leaves it alone.
	State []byte
	// Due is for Release.
	Due int64
	// HoldUntil, if not 0, lets no message of this one's Tenant be fetched from the queue until then.
	HoldUntil int64
}

// RecordKey names a record, a small versioned value.
type RecordKey struct {
	Shard Shard
	Name  string
}

// Record is a value with its version. Versions are random, since counters would repeat after a flush.
type Record struct {
	Version string
	Value   []byte
}

// Guard refuses the batch unless the record is at Version. An empty Version asks that it not exist.
type Guard struct {
	Key     RecordKey
	Version string
}

// Put writes a record, or deletes it if its Version is empty. With a TTL it vanishes after that long.
type Put struct {
	Key RecordKey
	Record
	TTL time.Duration
}

// Replace has the batch write a record under a new version, or delete it if value is nil, unless it has changed
// since it was read at the given version.
func (b *Batch) Replace(key RecordKey, version string, value []byte, ttl time.Duration) {
	put := Put{Key: key, TTL: ttl}
	if value != nil {
		put.Record = Record{Version: rand.Text(), Value: value}
	}
	b.Guards, b.Puts = append(b.Guards, Guard{key, version}), append(b.Puts, put)
}

// Note is an opaque addition to a shard's journal. The journal drops its oldest notes to stay within its size,
// and those older than JournalAge.
type Note struct {
	Shard Shard
	// Trouble notes have a quarter of the journal to themselves, so that successes cannot push them out.
	Trouble bool
	Data    []byte
}

// JournalAge is how long a note is kept at most.
const JournalAge = 7 * 24 * time.Hour

// JournalShare splits a journal's size between its two kinds of note.
func JournalShare(journalBytes int64, trouble bool) int64 {
	if trouble {
		return journalBytes / 4
	}
	return journalBytes - journalBytes/4
}
