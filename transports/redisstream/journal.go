package redisstream

import (
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// Journal calls visit with a shard's notes from since on.
func (t *Transport) Journal(ctx context.Context, shard transports.Shard, since time.Time, visit func(data []byte)) (rolled time.Time, err error) {
	for _, trouble := range []bool{true, false} {
		key := t.keys.journal(shard, trouble)
		if err := t.readStream(ctx, key, since, visit); err != nil {
			return rolled, err
		}
		r, err := t.command(ctx, "HGET", key+"|size", "rolled")
		if err != nil {
			return rolled, err
		}
		if millis, _ := strconv.ParseInt(r.text(), 10, 64); millis > max(rolled.UnixMilli(), 0) {
			rolled = time.UnixMilli(millis)
		}
	}
	return rolled, nil
}

// TrimJournals drops old notes, and trims the largest journals until all fit in totalBytes.
func (t *Transport) TrimJournals(ctx context.Context, totalBytes int64) error {
	listed, err := t.command(ctx, "SMEMBERS", t.keys.journals())
	limits := map[string]int64{}
	for _, key := range listed.texts() {
		limits[key] = math.MaxInt32
	}
	if len(limits) == 0 {
		return err
	}
	sizes, err := t.trim(ctx, limits)
	if err != nil {
		return err
	}
	byShard := map[string]int64{}
	for key, size := range sizes {
		if byShard[shardOfKey(key)] += max(size, 0); size < 0 {
			_, _ = t.command(ctx, "SREM", t.keys.journals(), key) // it has expired, and the next round tries again
		}
	}
	limit := transports.JournalCap(slices.Sorted(maps.Values(byShard)), totalBytes)
	for key := range limits {
		limits[key] = transports.JournalShare(limit, strings.HasSuffix(key, "troubles"))
	}
	// Each script drops a bounded number of notes.
	for err == nil {
		if maps.DeleteFunc(limits, func(key string, share int64) bool { return byShard[shardOfKey(key)] <= limit || sizes[key] <= share }); len(limits) == 0 {
			break
		}
		sizes, err = t.trim(ctx, limits)
	}
	return err
}

// trim gives each journal's size afterwards, or -1 if it no longer exists.
func (t *Transport) trim(ctx context.Context, limits map[string]int64) (map[string]int64, error) {
	var calls []*call
	for key, limit := range limits {
		calls = append(calls, t.scriptCall(trimScript, key, limit))
	}
	err := t.repeatable(ctx, calls...)
	sizes := make(map[string]int64, len(calls))
	for _, c := range calls {
		sizes[c.key] = c.reply.int()
	}
	return sizes, err
}
