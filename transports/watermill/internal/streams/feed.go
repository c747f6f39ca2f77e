package streams

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

const (
	// sweepEvery is also the longest that a read blocks.
	sweepEvery = 400 * time.Millisecond
	// released is the consumer that holds what was handed back. Those entries look idle for releasedIdle, so that
	// watermill-redisstream claims them too.
	released     = "onmessage/released"
	releasedIdle = 24 * time.Hour
	// nudgeField marks an entry of the retry stream that only ends a blocked read, for a retry that is due before then.
	nudgeField = "onmessage_nudge"
)

var (
	//go:embed sweep.lua
	sweepSource string
	//go:embed leave.lua
	leaveSource string
	//go:embed postpone.lua
	postponeSource string

	sweepScript, leaveScript = redis.NewScript(sweepSource), redis.NewScript(leaveSource)
)

// entryRef is the Handle of an arrival.
type entryRef struct{ stream, id string }

// feed reads a stream and its retry stream as one consumer.
type feed struct {
	*Backend
	stream, retries, waiting, dueTimes string
	// name holds the lease, which tells others how long to wait for this consumer.
	group, name string
	lease       time.Duration
	wake        func()
	stop        context.CancelFunc
	renewing    sync.WaitGroup
	sweepFailed bool
	// taking is full from the start of a take until its entries are with a caller or handed back.
	taking chan struct{}
	// claiming keeps a renewal and a hand-back apart.
	claiming sync.Mutex

	mu        sync.Mutex
	held      map[entryRef]struct{}
	nextSweep time.Time
	// The claims have been renewed without a break from contactSince to lastContact.
	contactSince, lastContact time.Time
}

// Open implements core.Backend.
func (b *Backend) Open(ctx context.Context, p core.Place, m transports.Member, wake func()) (core.Feed, error) {
	f := &feed{
		Backend: b, stream: p.Name, retries: p.Side("retry").Name, waiting: p.Side("wait").Name, dueTimes: p.Side("due").Name,
		group: p.Group(), name: fmt.Sprintf("onmessage/%d/%s", m.Lease.Milliseconds(), m.Owner), lease: m.Lease,
		wake: wake, taking: make(chan struct{}, 1), held: map[entryRef]struct{}{}, contactSince: time.Now(), lastContact: time.Now(),
	}
	if err := f.createGroups(ctx); err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.renewing.Go(func() { f.keepClaims(life) })
	return f, nil
}

func (f *feed) createGroups(ctx context.Context) error {
	if err := f.createGroup(ctx, f.stream, f.group); err != nil {
		return err
	}
	return f.createGroup(ctx, f.retries, f.group)
}

// take is never cut short, since what it took would then wait for the lease.
func (f *feed) take(limit int, block time.Duration) ([]core.Arrival, error) {
	ctx := context.Background()
	var arrivals []core.Arrival
	if f.untilSweep() <= 0 {
		arrivals = f.sweep(ctx, limit)
	}
	var err error
	if len(arrivals) == 0 {
		if arrivals, err = f.read(ctx, limit, min(block, f.untilSweep())); groupIsGone(err) {
			f.log.Warn("a stream or its consumer group has vanished; creating it again", "stream", f.stream, "group", f.group)
			err = f.createGroups(ctx)
		}
	}
	if len(arrivals) == 0 {
		f.wake() // nothing else tells of new entries
	}
	return arrivals, classify(err)
}

func (f *feed) untilSweep() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Until(f.nextSweep)
}

func (f *feed) sweepBy(at time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if at.Before(f.nextSweep) {
		f.nextSweep = at
	}
}

// sweep does not report a failure, since reading must go on: it is what makes room in a full server.
func (f *feed) sweep(ctx context.Context, limit int) (arrivals []core.Arrival) {
	now := time.Now()
	f.mu.Lock()
	f.nextSweep = now.Add(sweepEvery)
	// Sooner than a lease after an outage, all others would look dead.
	mayJudge := now.Sub(f.lastContact) <= f.lease/2 && now.Sub(f.contactSince) >= f.lease
	f.mu.Unlock()
	keys := []string{f.stream, f.retries, f.waiting, f.dueTimes}
	reply, err := sweepScript.Run(ctx, f.client, keys, f.group, f.name, limit, now.UnixMilli(), mayJudge, released,
		redisstream.DefaultMaxIdleTime.Milliseconds()).Slice()
	if err != nil && !f.sweepFailed && !groupIsGone(err) {
		f.log.Warn("looking for due retries and abandoned entries failed; trying again", "stream", f.stream, "error", err)
	}
	if f.sweepFailed = err != nil; err != nil {
		return nil
	}
	if due := reply[0].(int64); due != 0 {
		f.sweepBy(time.UnixMilli(due))
	}
	for _, claimed := range reply[1:] {
		row := claimed.([]any)
		fields, values := row[3].([]any), map[string]any{}
		for pair := range slices.Chunk(fields, 2) {
			values[pair[0].(string)] = pair[1]
		}
		a := arrivalOf(entryRef{keys[row[0].(int64)-1], row[1].(string)}, values)
		a.Redelivered = row[2].(int64) == 0
		arrivals = append(arrivals, a)
	}
	if len(arrivals) == limit {
		f.sweepBy(now)
	}
	return f.hold(ctx, arrivals)
}

func (f *feed) read(ctx context.Context, limit int, block time.Duration) ([]core.Arrival, error) {
	streams, err := f.readers.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: f.group, Consumer: f.name, Streams: []string{f.retries, f.stream, ">", ">"}, Count: int64(limit),
		Block: max(block, 0) + time.Millisecond,
	}).Result()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var arrivals []core.Arrival
	for _, stream := range streams {
		arrivals = slices.Grow(arrivals, len(stream.Messages))
		for _, entry := range stream.Messages {
			arrivals = append(arrivals, arrivalOf(entryRef{stream.Stream, entry.ID}, entry.Values))
		}
	}
	if arrivals = f.hold(ctx, arrivals); len(arrivals) <= limit {
		return arrivals, nil
	}
	// The count is for each stream.
	f.giveBack(arrivals[limit:])
	return arrivals[:limit], nil
}

func (f *feed) giveBack(arrivals []core.Arrival) {
	unwanted := make([]*core.Arrival, len(arrivals))
	for i := range arrivals {
		unwanted[i] = &arrivals[i]
	}
	_ = f.Return(context.Background(), unwanted) // or they are claimed after the lease
}

// hold lists arrivals for renewal. It takes out nudges, and those that are held already.
func (f *feed) hold(ctx context.Context, arrivals []core.Arrival) []core.Arrival {
	var nudges []*core.Arrival
	f.mu.Lock()
	arrivals = slices.DeleteFunc(arrivals, func(a core.Arrival) bool {
		ref := a.Handle.(entryRef)
		if a.Damage != nil && ref.stream == f.retries && strings.HasPrefix(string(a.Message.Payload), nudgeField) {
			nudges, f.nextSweep = append(nudges, &core.Arrival{Handle: ref}), time.Time{}
			return true
		}
		_, held := f.held[ref]
		f.held[ref] = struct{}{}
		return held
	})
	f.mu.Unlock()
	if len(nudges) > 0 {
		_ = f.Ack(ctx, nudges) // or a later sweep finds them
	}
	return arrivals
}

func arrivalOf(ref entryRef, values map[string]any) core.Arrival {
	a := core.Arrival{Handle: ref}
	millis, _, _ := strings.Cut(ref.id, "-")
	a.StoredAt, _ = strconv.ParseInt(millis, 10, 64)
	if a.Message, a.Damage = marshaller.Unmarshal(values); a.Damage != nil {
		var raw []byte
		for _, field := range slices.Sorted(maps.Keys(values)) {
			raw = fmt.Appendf(raw, "%s=%s\n", field, values[field])
		}
		a.Message = wm.NewMessage(ref.id, raw)
	}
	return a
}
