package transports

import (
	"context"
	"time"
)

// Inspector is the administrative side of a Transport that offers Administration.
// Reading a queue that does not exist gives nothing, and creates nothing.
type Inspector interface {
	// Queues lists every queue in the namespace, in any order.
	Queues(ctx context.Context) ([]Queue, error)

	// Stats gives one Stats for each queue. Its cost does not depend on how many messages wait.
	Stats(ctx context.Context, queues []Queue) ([]Stats, error)

	// Tenants gives up to limit of q's tenants, those with the most unfinished messages first. It leaves out "".
	Tenants(ctx context.Context, q Queue, limit int) ([]TenantStats, error)

	// Configure declares q and changes the settings that are not nil.
	Configure(ctx context.Context, q Queue, s Settings) error

	// Browse reads up to limit messages with one status, in delivery order, after the given one if it is not nil.
	// That one need not exist any more; only its Priority and Position are read. Only an empty page is the end.
	// Expired ignores after and has no order; each message comes with its real status.
	Browse(ctx context.Context, q Queue, status Status, after *Stored, limit int) ([]Stored, error)

	// Find gives the message with this id, or nil. near is the likeliest time of its append.
	Find(ctx context.Context, q Queue, id ID, near time.Time) (*Stored, error)

	// Drop deletes q with its members, settings and samples, unless it holds a message of any status.
	Drop(ctx context.Context, q Queue) (dropped bool, err error)

	// Journal calls visit with a shard's notes from since on, in order within each of the two kinds. It returns
	// the time of the newest note that was dropped for lack of room, or the zero time.
	Journal(ctx context.Context, shard Shard, since time.Time, visit func(data []byte)) (rolled time.Time, err error)

	// TrimJournals drops notes past JournalAge, and trims the largest journals until all fit in totalBytes.
	// It is called now and then, and is also the place for a store's other tidying.
	TrimJournals(ctx context.Context, totalBytes int64) error

	// Samples gives a queue's samples from since on, oldest first.
	Samples(ctx context.Context, q Queue, since time.Time) ([][]byte, error)

	// Memos calls visit with each of the namespace's memos of one kind, once, in the order of CompareMemos, until it
	// fails. It is no snapshot, and its memory does not grow with their number.
	Memos(ctx context.Context, kind MemoKind, visit func(Memo) error) error

	// AddMemos stores those that do not exist and have not expired. A Durable commit in their shard then covers them.
	AddMemos(ctx context.Context, kind MemoKind, memos []Memo) error

	// RaiseFormat marks the store as holding format 2, which a release that reads only format 1 refuses from then on.
	// The caller has made sure that no such worker is live.
	RaiseFormat(ctx context.Context) error

	// Diagnose checks the store's own health and settings.
	Diagnose(ctx context.Context) ([]Finding, error)
}

// Settings are a queue's stored settings.
type Settings struct {
	Paused *bool
	// MaxDepth of 0 is no limit.
	MaxDepth *int64
}

// Stats is a queue's state.
type Stats struct {
	Exists   bool
	Paused   bool
	MaxDepth int64

	// A message that is Delayed past its due time counts as Ready.
	Ready, Blocked, Delayed, Running, Dead int64
	// Overdue is how many of Ready are such messages, which Browse still shows as Delayed.
	Overdue int64
	// PastExpiry counts the messages that a Browse of Expired would find, and may include some that are Running.
	// Among thousands that are stored together and have not all expired, it may be an estimate.
	PastExpiry int64
	// OldestReady and OldestBlocked are when the oldest message with that status was appended, or 0. One that was
	// delayed counts from its due time.
	OldestReady, OldestBlocked int64

	// Acked, Expired, Removed and Buried count those outcomes since the queue was created.
	Acked, Expired, Removed, Buried int64

	// Members are those whose lease has not run out. Their Lease is left 0.
	Members []Member
	// LastAttended is the time of the last Join or heartbeat, or of the queue's creation if there was none.
	LastAttended int64
}

// TenantStats is one tenant's part of a queue.
type TenantStats struct {
	Tenant string
	// Unfinished includes Running.
	Unfinished, Running int64
	// RestsUntil is the end of a hold, or of a wait for its rate.
	RestsUntil int64
}

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Advice says what to do, unless Level is OK.
	Advice string `json:"advice,omitempty"`
}

// Level is how bad a finding is.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Problem Level = "problem"
)

// QuickFinder is for an Inspector whose Find can take as long as a queue's backlog.
type QuickFinder interface {
	// FindQuickly is Find in bounded time. It may miss a message that is out of the order of ids.
	FindQuickly(ctx context.Context, q Queue, id ID) (*Stored, error)
}

// FindQuickly uses in's FindQuickly if it has one, and else its Find.
func FindQuickly(ctx context.Context, in Inspector, q Queue, id ID) (*Stored, error) {
	if quick, ok := in.(QuickFinder); ok {
		return quick.FindQuickly(ctx, q, id)
	}
	return in.Find(ctx, q, id, time.UnixMilli(id.Millis()))
}

// JournalCap gives the largest size, at most, to which journals can be cut so that together they fit in total.
// sizes must be in rising order.
func JournalCap(sizes []int64, total int64) int64 {
	for i, size := range sizes {
		if share := total / int64(len(sizes)-i); size > share {
			return share
		}
		total -= size
	}
	return 1<<63 - 1
}
