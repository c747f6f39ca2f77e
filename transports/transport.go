// Package transports is the seam between the framework, which decides, and a store, which only keeps.
//
// To a store everything is a queue of opaque entries. It orders them, holds them back by due time and key, hands
// them to owners, and applies commits. It knows nothing of topics, selectors, attempts or encodings.
// Package transporttest checks an implementation against the rules stated here.
//
// Times given as int64 are Unix milliseconds on the store's clock, and 0 is none.
package transports

import (
	"context"
	"errors"
	"time"
)

// Transport is a store. All of its methods are safe for concurrent use.
type Transport interface {
	// Describe does not touch the store.
	Describe() Description

	// Now is the store's clock, as well as it is known without a round trip.
	Now() time.Time

	// Declare creates q if it does not exist.
	Declare(ctx context.Context, q Queue) error

	// Commit applies all of b or none of it, and never twice. It rides out a store that is away or locked until
	// ctx ends. After an error, b may have been applied. It keeps no reference to b or to b's bytes.
	Commit(ctx context.Context, b *Batch) (Result, error)

	// Join declares m.Queue and makes m a live member of it for one lease. An owner name is never used again.
	Join(ctx context.Context, m Member) (Consumer, error)

	// Heartbeat renews each consumer's lease, and answers with one Pulse for each Beat. It tries once.
	// With no beats, it checks that the store can be reached.
	Heartbeat(ctx context.Context, beats []Beat) ([]Pulse, error)

	// Held lists up to limit of the messages that owner holds in q, with their receipts, in delivery order,
	// passing over those for which skip, if not nil, is true.
	Held(ctx context.Context, q Queue, owner string, limit int, skip func(Position, Receipt) bool) ([]Stored, error)

	// LoadBodies fills in Body for messages that came with a BodyRef. One whose body is gone keeps a nil Body.
	LoadBodies(ctx context.Context, messages []*Stored) error

	// Records reads one Record for each key. One that does not exist has an empty Version. They need not be of one
	// instant: those of one shard are read in order, and the shards in any order.
	Records(ctx context.Context, keys ...RecordKey) ([]Record, error)

	// Close releases connections and ends the transport's goroutines. Calling it again does nothing.
	Close() error
}

// Description says what a transport is and can do.
type Description struct {
	// System names the kind of store, such as "redis".
	System string
	// Address says where it is, with no password.
	Address   string
	Namespace string
	Features  Features
	// Serial says that commits run one at a time, so that nothing is gained by having several in flight.
	Serial bool
	// Ungathered says that a commit of many appends costs as much as many commits, so each send makes its own.
	Ungathered bool
	// Private says that no other transport can reach this store, even with the same Address.
	Private bool
	// Sharded says that one Batch may touch only one Shard. Without Transactions, replies may go to any.
	Sharded bool
	// Selecting says that the store applies Member.Selector itself, on queues and durable subscriptions.
	Selecting bool
	// Transacted says that, even without Transactions, what a handler sends on acknowledgement commits with it.
	Transacted bool
	// Carries has the features whose headers the store takes and applies by rules of its own, as JMS does with a Key.
	Carries Features
}

var (
	// ErrUnreachable marks a failure that waiting may cure.
	ErrUnreachable = errors.New("store is unreachable")
	// ErrFull marks a refusal for lack of room. With Transactions, nothing of the call was stored. Without, the
	// subscriptions of a topic that had room may have their copies, and a PartialError says which entries failed.
	ErrFull = errors.New("full")
	// ErrNotMember is what a consumer gets once it was evicted or its queue is gone. A heartbeat tells which.
	ErrNotMember = errors.New("no longer a member of the queue")
	// ErrNewerFormat marks stored data that a later release wrote. It is left untouched.
	ErrNewerFormat = errors.New("stored data has a newer format")
	// ErrClosed is what a closed transport answers.
	ErrClosed = errors.New("shut down")
)

// DefaultNamespace keeps this framework's data apart from other data in the store.
const DefaultNamespace = "onmessage"

// IsUnreachable reports whether err matches ErrUnreachable.
func IsUnreachable(err error) bool { return errors.Is(err, ErrUnreachable) }
