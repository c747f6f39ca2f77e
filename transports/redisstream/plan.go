package redisstream

import (
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/onmessage/onmessage/transports"
)

const (
	// A body above inlineBody goes around Lua, which is slow on large arguments, and stays out of the stream,
	// whose reads have no limit in bytes. So does one above sharedBody whose copies would be above sharedCopies.
	inlineBody   = 8 << 10
	sharedBody   = 1 << 10
	sharedCopies = 16 << 10
	// Fewer acknowledgements than this cost less to check one by one. A run goes in one command, so it is limited.
	minAckRun = 3
	maxAckRun = maxArgs - 7
	// A stretch of acknowledged neighbours is worth a look at the stream's head from this length on.
	minStretch = 16
	// argsBeforePlan counts EVALSHA, the digest, the number of keys and the key.
	argsBeforePlan = 4
	maxKeptArgs    = 16 << 10
)

// plan tells commit.lua the shape of a batch. Its numbers are places in ARGV.
type plan struct {
	// Rehearsal stops the script before it changes anything. See tryUpload.
	Rehearsal bool `json:"rehearsal,omitempty"`

	// Unique says that some append has unique keys, and so may remove their holders.
	Unique bool `json:"unique,omitempty"`

	Admit    bool             `json:"admit,omitempty"`
	Headroom map[string]int64 `json:"headroom,omitempty"`
	Window   string           `json:"window,omitempty"`
	Guards   []plannedGuard   `json:"guards,omitempty"`
	Acks     []plannedAcks    `json:"acks,omitempty"`
	PartAcks []plannedParts   `json:"partAcks,omitempty"`
	// Unpacked has the held members of packs that are among Settles.
	Unpacked  []plannedParts  `json:"unpacked,omitempty"`
	Settles   []plannedSettle `json:"settles,omitempty"`
	Appends   []plannedAppend `json:"appends,omitempty"`
	Temporary map[string]bool `json:"temporary,omitempty"`
	// Forgets has a dedup key and then an id for each.
	Forgets *span         `json:"forgets,omitempty"`
	Puts    []plannedPut  `json:"puts,omitempty"`
	Notes   []plannedNote `json:"notes,omitempty"`
}

type span struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

type plannedGuard struct {
	Key     string `json:"key"`
	Version string `json:"version"`
}

type plannedAcks struct {
	span
	Queue string `json:"queue"`
	Owner string `json:"owner"`
	// Witnesses has the newest entry of each fetch that the span draws on. See fence.
	Witnesses []witness `json:"witnesses"`
	// Stretches are parts of the span that have no other entry between them in the stream.
	Stretches []span `json:"stretches,omitempty"`
	// Expiring has the refs of those that have an expiry.
	Expiring *span `json:"expiring,omitempty"`
	// Shared has the keys of the records of those that are stubs.
	Shared *span `json:"shared,omitempty"`
}

// plannedParts has a ref, a receipt and some members for each of one owner's parts.
type plannedParts struct {
	span
	Queue string `json:"queue"`
	Owner string `json:"owner"`
}

// witness gives the places of an entry's stream id, and of its message's id.
type witness struct {
	Entry int `json:"entry"`
	ID    int `json:"id"`
}

type plannedSettle struct {
	span
	Queue   string `json:"queue"`
	Outcome string `json:"outcome"`
	// Trusted is the receipt that vouches for a pending entry which has been deleted, and so has no id to compare.
	Trusted string `json:"trusted"`
	// Brief says that each change has only its first four arguments.
	Brief bool `json:"brief,omitempty"`
	// Lazily lets the messages leave their keys' lanes in the way of format 2.
	Lazily bool `json:"lazily,omitempty"`
	// Tenants says that some of the messages have one. Holds has the time until which each that is held rests.
	Tenants bool             `json:"tenants,omitempty"`
	Holds   map[string]int64 `json:"holds,omitempty"`
}

type plannedAppend struct {
	span
	Queues []string `json:"queues"`
	Plain  bool     `json:"plain,omitempty"`
	Bodies bool     `json:"bodies,omitempty"`
	Dead   bool     `json:"dead,omitempty"`
	// LeastSharers, if set, lets that many queues or more share records, in the way of format 2.
	LeastSharers int `json:"leastSharers,omitempty"`
	// Tenants and Unique say that some entry has a tenant, or a unique key.
	Tenants bool `json:"tenants,omitempty"`
	Unique  bool `json:"unique,omitempty"`
	// Time is that of the oldest id, and Span how much later the newest is.
	Time int64 `json:"time"`
	Span int64 `json:"span"`
	// Packs has the places of their parts' records. The span then has only the other entries, and Indexes gives their
	// places among all, of which there are Size.
	Packs   []int `json:"packs,omitempty"`
	Indexes []int `json:"indexes,omitzero"`
	Size    int   `json:"size,omitempty"`
}

type plannedPut struct {
	plannedGuard
	At  int   `json:"at"`
	TTL int64 `json:"ttl,omitempty"`
}

type plannedNote struct {
	Key   string `json:"key"`
	At    int    `json:"at"`
	Limit int64  `json:"limit"`
}

// outcomeNames are also the counters' fields.
var outcomeNames = [...]string{
	transports.Ack: "acked", transports.Expire: "expired", transports.Remove: "removed",
	transports.Release: "release", transports.Bury: "buried", transports.Keep: "keep",
}

// encoder turns a batch into the calls that commit it.
type encoder struct {
	keys keyspace
	// format2 says that the store is known to have it, and packing that appends may use it for speed.
	format2, packing bool
	plan             plan
	args             []any
	stretches        []stretch
	// arena holds the bytes of many arguments in one allocation.
	arena []byte
	// bodies write the large bodies and the packs, whose names begin with bodyPrefix.
	bodies     []*call
	bodyPrefix string
	bodyAge    time.Duration
	// trusted is the receipt of the stream entries that may be acknowledged by stream id alone.
	trusted transports.Receipt
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// newEncoder begins with a copy of args.
func newEncoder(keys keyspace, args []any) *encoder {
	e := encoders.Get().(*encoder)
	e.keys, e.args = keys, append(e.args, args...)
	return e
}

// recycle lets a later commit overwrite the arguments.
func (e *encoder) recycle() {
	clear(e.args)
	clear(e.stretches)
	*e = encoder{args: e.args[:0], stretches: e.stretches[:0], arena: e.arena[:0]}
	if cap(e.args) <= maxKeptArgs {
		encoders.Put(e)
	}
}

// next gives the place in ARGV of the next argument.
func (e *encoder) next() int { return len(e.args) - argsBeforePlan + 1 }

// reserve makes room in the arena for an argument of about size bytes, and gives where it will start.
func (e *encoder) reserve(size, toCome int) int {
	if cap(e.arena)-len(e.arena) < size {
		e.arena = make([]byte, 0, max(size, min(max(size*toCome, 2*cap(e.arena)), 1<<20)))
	}
	return len(e.arena)
}

// encode appends b's arguments. With careful, acknowledgements are not checked by their count.
func (e *encoder) encode(b *transports.Batch, careful bool) error {
	for i := range b.Appends {
		e.split(&b.Appends[i])
	}
	if e.addSimpleSend(b) {
		return nil
	}
	planAt := len(e.args)
	e.args = append(e.args, nil)
	e.plan.Admit = b.Admit
	for q, room := range b.Headroom {
		if e.plan.Headroom == nil {
			e.plan.Headroom = map[string]int64{}
		}
		e.plan.Headroom[e.keys.queue(q)] = room
	}
	for _, g := range b.Guards {
		e.plan.Guards = append(e.plan.Guards, plannedGuard{e.keys.record(g.Key), g.Version})
	}
	for i := range b.Settles {
		e.addSettle(&b.Settles[i], careful)
	}
	for i := range e.stretches {
		s := &e.stretches[i]
		if e.addStretch(&s.Append, s.packs); s.DedupKeys != nil {
			e.plan.Window = strconv.FormatInt(max(b.DedupWindow.Milliseconds(), 1), 10)
		}
	}
	if first := e.next(); len(b.Forgets) > 0 {
		for _, f := range b.Forgets {
			e.args = append(e.args, e.keys.dedup(f.Shard, f.DedupKey), f.ID[:])
		}
		e.plan.Forgets = &span{first, e.next() - 1}
	}
	for _, p := range b.Puts {
		put := plannedPut{plannedGuard: plannedGuard{e.keys.record(p.Key), p.Version}, At: e.next()}
		if p.TTL > 0 {
			put.TTL = max(p.TTL.Milliseconds(), 1)
		}
		e.plan.Puts, e.args = append(e.plan.Puts, put), append(e.args, p.Value)
	}
	for _, n := range b.Notes {
		if limit := transports.JournalShare(b.JournalBytes, n.Trouble); limit > 0 {
			e.plan.Notes, e.args = append(e.plan.Notes, plannedNote{e.keys.journal(n.Shard, n.Trouble), e.next(), limit}), append(e.args, n.Data)
		}
	}
	encoded, err := json.Marshal(&e.plan)
	e.args[planAt] = encoded
	return err
}

// optional gives a number as an argument, and nothing for 0.
func optional(n int64) any {
	if n == 0 {
		return ""
	}
	return n
}
