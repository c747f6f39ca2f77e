package redisstream

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports"
)

const (
	// memosPerScan bounds the keys that are held to be sorted. More memos than this take several scans.
	memosPerScan = 250_000
	memosPerCall = 512
	// memoCallBytes bounds the values that one script moves.
	memoCallBytes = 4 << 20
	// expiryOfGone is what PEXPIRETIME gives for a key that does not exist.
	expiryOfGone = -2
)

var (
	memosScript    = newScript(allowOOM, "memos")
	addMemosScript = newScript("", "add_memos")
)

// foundMemo is a memo's name, and the Redis key that holds it.
type foundMemo struct {
	transports.RecordKey
	key string
}

// Memos scans every master for their keys, which Redis gives in no order, and sorts those.
func (t *Transport) Memos(ctx context.Context, kind transports.MemoKind, visit func(transports.Memo) error) error {
	return t.memos(ctx, kind, memosPerScan, visit)
}

func (t *Transport) memos(ctx context.Context, kind transports.MemoKind, perScan int, visit func(transports.Memo) error) error {
	for after := (transports.RecordKey{}); ; {
		found, err := t.firstMemos(ctx, kind, after, perScan)
		for rest := found; len(rest) > 0 && err == nil; {
			var n int
			n, err = t.visitMemos(ctx, kind, rest[:min(len(rest), memosPerCall)], visit)
			rest = rest[n:]
		}
		if err != nil || len(found) < perScan {
			return err
		}
		after = found[len(found)-1].RecordKey
	}
}

// firstMemos gives up to limit of the memos after a given one, in order.
func (t *Transport) firstMemos(ctx context.Context, kind transports.MemoKind, after transports.RecordKey, limit int) (found []foundMemo, err error) {
	trim := func() {
		slices.SortFunc(found, func(x, y foundMemo) int { return transports.CompareMemos(x.RecordKey, y.RecordKey) })
		found = slices.Compact(found) // a scan may give a key twice
		found = slices.Delete(found, min(len(found), limit), len(found))
	}
	infix, suffix := "record|", "|"
	if kind == transports.DedupMemo {
		infix, suffix = "dedup|", ""
	}
	err = t.scanMasters(ctx, string(t.keys)+"|{??????}|"+infix+"*"+suffix, func(key string) {
		prefix := shardOfKey(key)
		memo := foundMemo{transports.RecordKey{Name: key[len(prefix)+len(infix) : len(key)-len(suffix)]}, key}
		if kind == transports.RecordMemo {
			shard, _ := strconv.ParseUint(strings.Trim(prefix[len(t.keys):], "|{}"), 16, 24) // keyspace.shard wrote it
			memo.Shard = transports.Shard(shard)
		}
		if transports.CompareMemos(memo.RecordKey, after) > 0 {
			if found = append(found, memo); len(found) >= 2*limit {
				trim()
			}
		}
	})
	trim()
	return found, err
}

// scanMasters calls visit, from one goroutine at a time, with each key that matches.
func (t *Transport) scanMasters(ctx context.Context, pattern string, visit func(key string)) error {
	var mu sync.Mutex
	scan := func(ctx context.Context, client *redis.Client) error {
		for cursor := "0"; ; {
			c := &call{args: []any{"SCAN", cursor, "MATCH", pattern, "COUNT", 4000}}
			if t.send(ctx, t.nodeOf(client), c); c.err != nil {
				return c.err
			}
			mu.Lock()
			for _, key := range c.reply.at(1).texts() {
				visit(key)
			}
			mu.Unlock()
			if cursor = c.reply.at(0).text(); cursor == "0" {
				return nil
			}
		}
	}
	if t.life.Err() != nil {
		return transports.ErrClosed
	} else if client, single := t.client.(*redis.Client); single {
		return t.explain(ctx, scan(ctx, client))
	}
	return t.explain(ctx, t.cluster.ForEachMaster(ctx, scan))
}

// visitMemos reads the first n of found, which are in one shard.
func (t *Transport) visitMemos(ctx context.Context, kind transports.MemoKind, found []foundMemo, visit func(transports.Memo) error) (n int, err error) {
	shard, args := shardOfKey(found[0].key), []any{"", memoCallBytes}
	if kind == transports.RecordMemo {
		args[0] = "records"
	}
	for i := 0; i < len(found) && strings.HasPrefix(found[i].key, shard); i++ {
		args = append(args, found[i].key)
	}
	r, err := t.run(ctx, memosScript, shard, args...)
	for ; n < r.len()/3 && err == nil; n++ {
		if expires := r.at(3*n + 2).int(); expires != expiryOfGone {
			err = visit(transports.Memo{Key: found[n].RecordKey, Record: transports.Record{Version: r.at(3 * n).text(), Value: r.at(3*n + 1).bytes()}, Expires: max(expires, 0)})
		}
	}
	return n, err
}

// AddMemos stores those that are missing, in one round trip to each node.
func (t *Transport) AddMemos(ctx context.Context, kind transports.MemoKind, memos []transports.Memo) error {
	var calls []*call
	filling := map[transports.Shard]*call{}
	for _, m := range memos {
		key, c := t.keys.record(m.Key), filling[m.Key.Shard]
		if kind == transports.DedupMemo {
			key = t.keys.dedup(m.Key.Shard, m.Key.Name)
		}
		if c == nil || len(c.args) > 4*memosPerCall || c.size >= memoCallBytes {
			c = t.scriptCall(addMemosScript, shardOfKey(key))
			calls, filling[m.Key.Shard] = append(calls, c), c
		}
		c.args, c.size = append(c.args, key, m.Version, m.Value, m.Expires), c.size+len(m.Value)
	}
	return t.repeatable(ctx, calls...)
}
