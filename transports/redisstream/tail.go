package redisstream

import (
	"encoding/binary"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/transports"
)

// Redis can answer a write and then lose it: in a crash before its next sync, or in a failover. So a transport keeps
// its latest sends, its tail. What Redis loses is always the end of what it did, and each commit stores its number
// under a token. So the tokens tell exactly which commits are gone, and restore.go stores those again.
const (
	// tailAge outlasts a slow sync, and the time for which a master that is cut off still takes writes.
	tailAge   = time.Minute
	tailBytes = 64 << 20
	// noCommit sorts before every commit's number.
	noCommit = "0"
)

// tails are a transport's tails: one for each shard of a cluster, or else just one. mu guards all that is in them.
type tails struct {
	mu      sync.Mutex
	byShard map[transports.Shard]*tail
	bytes   int
	// made counts the tokens. Those of a tail that has ended are about to expire, so no name is used again.
	made int
	// restoredAt is the monotonic time at which a restore last began or made progress.
	restoredAt atomic.Int64
	keepers    sync.WaitGroup
}

type tail struct {
	shard   transports.Shard
	commits []keptCommit
	bytes   int
	// lastBegan is the latest began of its commits. Redis ran that one after all that were kept by then.
	lastBegan time.Duration
	// tokens are apart from those of other commits, which would overwrite their numbers unchecked.
	tokens, free []*tailToken
	keeping      bool
	// checked is not nil while the tail is in doubt. Sends wait for it to be closed, so that none overtakes a lost one.
	checked chan struct{}
	doubts  int
	wake    wait.Signal
	// trouble is why the last check failed.
	trouble error
	// server is the run of the server on which all was last found in place.
	server string
}

type tailToken struct {
	key string
	// expected is the number of its last commit that is kept. Redis must have that, or a later one.
	expected string
}

type keptCommit struct {
	token  *tailToken
	number string
	// origin is the number that it had before any restore, and gives the order of restoring.
	origin string
	// began is when its last try set out, and at when it was kept.
	began, at time.Duration
	// server names the last run of the server that had it, to tell a flush from a loss.
	server  string
	appends []byte
	// records has its puts and their guards, or is nil.
	records *transports.Batch
}

// take gives a token that no other commit of the shard is using, or with unused one that none ever has.
func (all *tails) take(t *Transport, shard transports.Shard, unused bool) (*tail, *tailToken) {
	all.mu.Lock()
	defer all.mu.Unlock()
	l := all.byShard[shard]
	if l == nil {
		if all.byShard == nil {
			all.byShard = map[transports.Shard]*tail{}
		}
		l = &tail{shard: shard, wake: wait.NewSignal()}
		all.byShard[shard] = l
	}
	if last := len(l.free) - 1; last >= 0 && !unused {
		token := l.free[last]
		l.free = l.free[:last]
		return l, token
	}
	all.made++
	token := &tailToken{key: t.keys.shard(shard) + "call|" + t.instance + ".kept" + strconv.Itoa(all.made), expected: noCommit}
	l.tokens = append(l.tokens, token)
	return l, token
}

// put frees a token, and keeps its commit if that has appends.
func (all *tails) put(t *Transport, l *tail, commit keptCommit) {
	all.mu.Lock()
	defer all.mu.Unlock()
	l.free = append(l.free, commit.token)
	if !l.keeping && t.life.Err() == nil {
		l.keeping = true
		all.keepers.Go(func() { t.keep(l) })
	}
	if commit.appends == nil {
		return
	}
	commit.at, commit.token.expected = wait.Monotonic(), commit.number
	l.commits, l.lastBegan = append(l.commits, commit), max(l.lastBegan, commit.began)
	all.grow(l, commit.size())
	for all.bytes > tailBytes {
		largest := l
		if l.bytes < tailBytes/2 {
			for _, other := range all.byShard {
				if other.bytes > largest.bytes && other.checked == nil {
					largest = other
				}
			}
		}
		if len(largest.commits) == 0 {
			break
		}
		all.dropOldest(largest)
	}
}

func (c *keptCommit) size() int { return cap(c.appends) + 96 }

func (all *tails) grow(l *tail, bytes int) { l.bytes, all.bytes = l.bytes+bytes, all.bytes+bytes }

func (all *tails) dropOldest(l *tail) {
	oldest := l.commits[0]
	l.commits[0], l.commits = keptCommit{}, l.commits[1:]
	recycleBuffer(oldest.appends)
	if all.grow(l, -oldest.size()); oldest.token.expected == oldest.number {
		oldest.token.expected = noCommit
	}
}

// recordsOf copies b's puts, with the guards on them.
func recordsOf(b *transports.Batch) *transports.Batch {
	if len(b.Puts) == 0 {
		return nil
	}
	records := new(transports.Batch)
	for _, put := range b.Puts {
		put.Value = slices.Clone(put.Value)
		records.Puts = append(records.Puts, put)
		for _, guard := range b.Guards {
			if guard.Key == put.Key {
				records.Guards = append(records.Guards, guard)
			}
		}
	}
	return records
}

// packAppends copies what it takes to append b's entries again. It gives nil if they are more than a tail holds.
func packAppends(b *transports.Batch) []byte {
	size := 16 + len(b.RestoredState)
	for i := range b.Appends {
		a := &b.Appends[i]
		size += 8
		for _, q := range a.Queues {
			size += len(q.Destination.String()) + len(q.Subscription) + 4
		}
		for j := range a.Entries {
			e := &a.Entries[j]
			if size += 36 + len(e.Key) + len(e.Tenant) + len(e.UniqueKey) + len(e.Head) + len(e.Body) + len(e.State); !isPlain(e) || a.DedupKeys != nil {
				size += 32
			}
			if a.DedupKeys != nil {
				size += len(a.DedupKeys[j])
			}
		}
	}
	if size > tailBytes {
		return nil
	}
	packed := wire.AppendField(binary.AppendVarint(newBuffer(size), int64(b.DedupWindow)), b.RestoredState)
	for i := range b.Appends {
		a := &b.Appends[i]
		packed = binary.AppendUvarint(binary.AppendUvarint(packed, uint64(a.Shard)), uint64(len(a.Queues)))
		for _, q := range a.Queues {
			packed = wire.AppendField(wire.AppendField(packed, q.Destination.String()), q.Subscription)
		}
		packed = binary.AppendUvarint(packed, uint64(len(a.Entries)))
		for j := range a.Entries {
			e, dedupKey := &a.Entries[j], ""
			if a.DedupKeys != nil {
				dedupKey = a.DedupKeys[j]
			}
			packed = binary.AppendVarint(binary.AppendVarint(append(append(packed, e.ID[:]...), byte(e.Priority)), e.Due), e.Expires)
			packed = wire.AppendField(wire.AppendField(packed, e.Key), dedupKey)
			packed = wire.AppendField(wire.AppendField(wire.AppendField(packed, e.Head), e.Body), e.State)
			packed = append(wire.AppendField(wire.AppendField(packed, e.Tenant), e.UniqueKey), byte(e.Conflict))
		}
	}
	return packed
}

// unpackAppends gives the batch that stores them again, past any depth limit.
func unpackAppends(packed []byte) *transports.Batch {
	r := wire.NewReader(packed)
	b := &transports.Batch{Durable: true, DedupWindow: time.Duration(r.Int()), RestoredState: r.Field()}
	for r.More() {
		a := transports.Append{Shard: transports.Shard(r.Uint()), Queues: make([]transports.Queue, r.Count())}
		for i := range a.Queues {
			a.Queues[i], _ = transports.ParseQueue(r.Text()) // packAppends wrote it from a valid queue
			a.Queues[i].Subscription = r.Text()
		}
		for range r.Count() {
			e := transports.Entry{ID: r.Bytes16(), Priority: int8(r.Byte()), Due: r.Int(), Expires: r.Int(), Key: r.Text()}
			a.DedupKeys = append(a.DedupKeys, r.Text())
			if e.Head, e.Body, e.State = r.Field(), r.Field(), r.Field(); len(e.State) == 0 {
				e.State = b.RestoredState
			}
			// Another sender's message with its key may be newer, and must not make way for it.
			if e.Tenant, e.UniqueKey = r.Text(), r.Text(); transports.Conflict(r.Byte()) == transports.KeepOld {
				e.Conflict = transports.KeepOld
			}
			a.Entries = append(a.Entries, e)
		}
		b.Appends = append(b.Appends, a)
	}
	return b
}
