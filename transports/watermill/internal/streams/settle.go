package streams

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

func idsByStream(refs iter.Seq[entryRef]) map[string][]string {
	ids := map[string][]string{}
	for ref := range refs {
		ids[ref.stream] = append(ids[ref.stream], ref.id)
	}
	return ids
}

func refsOf(arrivals []*core.Arrival) iter.Seq[entryRef] {
	return func(yield func(entryRef) bool) {
		for _, a := range arrivals {
			if !yield(a.Handle.(entryRef)) {
				return
			}
		}
	}
}

func (f *feed) forget(arrivals []*core.Arrival) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ref := range refsOf(arrivals) {
		delete(f.held, ref)
	}
}

// Ack leaves the entries of the shared stream in it, since other groups may read them.
func (f *feed) Ack(ctx context.Context, arrivals []*core.Arrival) error {
	pipe := f.client.Pipeline()
	for stream, ids := range idsByStream(refsOf(arrivals)) {
		if stream == f.retries {
			pipe.XDel(ctx, stream, ids...)
		}
		pipe.XAck(ctx, stream, f.group, ids...)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return classify(err)
	}
	f.forget(arrivals)
	return nil
}

// Return forgets the entries first, or a renewal could take them back, or a sweep pass them over.
func (f *feed) Return(ctx context.Context, arrivals []*core.Arrival) error {
	f.claiming.Lock()
	defer f.claiming.Unlock()
	f.forget(arrivals)
	defer f.sweepBy(time.Time{})
	return f.claim(ctx, idsByStream(refsOf(arrivals)), released, releasedIdle)
}

// claim gives entries to a consumer, as if it had held them for idle.
func (f *feed) claim(ctx context.Context, ids map[string][]string, consumer string, idle time.Duration) error {
	pipe := f.client.Pipeline()
	for stream, ids := range ids {
		args := []any{"XCLAIM", stream, f.group, consumer, 0}
		for _, id := range ids {
			args = append(args, id)
		}
		pipe.Do(ctx, append(args, "IDLE", idle.Milliseconds(), "JUSTID")...)
	}
	if _, err := pipe.Exec(ctx); !groupIsGone(err) {
		return classify(err)
	}
	return nil
}

func (f *feed) Postpone(ctx context.Context, retries []core.Retry) error {
	now := time.Now()
	return f.transact(ctx, func(pipe redis.Pipeliner) error {
		soon := false
		for _, r := range retries {
			if !r.Due.After(now) {
				if err := add(ctx, pipe, f.retries, r.Message); err != nil {
					return err
				}
				continue
			}
			values, err := marshaller.Marshal(f.waiting, r.Message)
			if err != nil {
				return err
			}
			args := []any{r.Due.UnixMilli()}
			for field, value := range values {
				args = append(args, field, value)
			}
			pipe.Eval(ctx, postponeSource, []string{f.waiting, f.dueTimes}, args...)
			soon = soon || r.Due.Sub(now) < sweepEvery
		}
		if soon {
			pipe.XAdd(ctx, &redis.XAddArgs{Stream: f.retries, Values: []string{nudgeField, ""}})
		}
		return nil
	})
}

// keepClaims keeps what is held from looking idle, to our workers and to watermill-redisstream's.
func (f *feed) keepClaims(ctx context.Context) {
	const renewalsPerLease = 4
	for period := min(f.lease, redisstream.DefaultMaxIdleTime) / renewalsPerLease; core.Sleep(ctx, period); {
		if f.renew(ctx) != nil {
			continue // a Take reports the outage
		}
		now := time.Now()
		f.mu.Lock()
		if now.Sub(f.lastContact) > f.lease/2 {
			f.contactSince = now
		}
		f.lastContact = now
		f.mu.Unlock()
	}
}

func (f *feed) renew(ctx context.Context) error {
	f.claiming.Lock()
	defer f.claiming.Unlock()
	f.mu.Lock()
	held := slices.Collect(maps.Keys(f.held))
	f.mu.Unlock()
	if len(held) == 0 {
		return f.Ping(ctx)
	}
	return f.claim(ctx, idsByStream(slices.Values(held)), f.name, 0)
}

func (f *feed) Close(ctx context.Context) error {
	f.stop()
	f.renewing.Wait()
	if f.beginTake(ctx) == nil { // a read that was left behind must not come after the leaving
		defer f.endTake()
	}
	err := leaveScript.Run(ctx, f.client, []string{f.stream, f.retries}, f.group, f.name, released, releasedIdle.Milliseconds()).Err()
	if groupIsGone(err) || errors.Is(err, redis.ErrClosed) {
		return nil
	}
	return classify(err)
}
