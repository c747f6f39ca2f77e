package redisstream_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func packKeys(t *testing.T, client *redis.Client) []string {
	return client.Keys(t.Context(), "*|body|*[0-9]").Val()
}

func awaitQueue(t *testing.T, app *framework.App, done func(framework.QueueInfo) bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		info, err := app.Admin().Describe(t.Context(), orders)
		return err == nil && len(info) == 1 && done(info[0])
	}, patience, 10*time.Millisecond)
}

func TestSlowMessagesOfOnePackSpreadOverAllWorkersAtOnce(t *testing.T) {
	t.Parallel()
	const workers, slots = 8, 8
	server := testserver.StartRedis(t)
	sender := newApp(t, server.URL(), 0)
	sendNumbers(t, sender, workers*slots, 1)
	require.Len(t, packKeys(t, server.Client()), 1)

	var all sync.WaitGroup
	all.Add(workers * slots)
	for range workers {
		app := newApp(t, server.URL(), 0)
		app.OnMessage(framework.Binding{Queue: "orders", Concurrency: slots}, func(context.Context, *message.Message) error {
			all.Done()
			all.Wait()
			return nil
		})
		require.NoError(t, app.Start(t.Context()))
	}
	awaitQueue(t, sender, func(q framework.QueueInfo) bool { return q.Acked == workers*slots })
	assert.Empty(t, server.Client().Keys(t.Context(), "*|body|*").Val())
}

func TestATakeoverRepeatsOnlyTheMembersThatWereNotAcknowledged(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	app := newApp(t, server.URL(), framework.MinLease)
	sendNumbers(t, app, 100, 1)
	r := &rewinder{T: t, store: opener(server.URL())(t, "n")}
	defer r.store.Close()
	dead := join(t, r.store, "dead")
	var acked []transports.Change
	var want []string
	for i, change := range r.fetch(dead, 100) {
		if i%3 == 0 {
			want = append(want, strconv.Itoa(i))
		} else {
			acked = append(acked, change)
		}
	}
	require.Empty(t, r.ack(acked...))
	require.NoError(t, dead.Close(t.Context()))

	bodies := handle(t, app)
	awaitQueue(t, app, func(q framework.QueueInfo) bool { return q.Acked == 100 })
	var got []string
	for len(bodies) > 0 {
		got = append(got, <-bodies)
	}
	assert.ElementsMatch(t, want, got)
	assert.Empty(t, server.Client().Keys(t.Context(), "*|body|*").Val())
}

func TestAPackIsStoredOnceForAllSubscriptionsAndFreedByTheLast(t *testing.T) {
	t.Parallel()
	const subscriptions, count, size = 10, 2000, 256
	server := testserver.StartRedis(t)
	client, app := server.Client(), newApp(t, server.URL(), 0)
	var handled atomic.Int64
	for i := range subscriptions {
		app.OnMessage(framework.Binding{Topic: "news", Subscription: fmt.Sprint("s", i)}, func(context.Context, *message.Message) error {
			handled.Add(1)
			return nil
		})
	}
	ms := make([]*message.Message, count)
	for i := range ms {
		ms[i] = message.Bytes(make([]byte, size))
	}
	_, err := app.SendBatch(t.Context(), message.Topic("news"), ms)
	require.NoError(t, err)
	assert.InDelta(t, size+100, usedMemory(t, client)/count, 100)

	require.NoError(t, app.Start(t.Context()))
	require.Eventually(t, func() bool { return len(client.Keys(t.Context(), "*|body|*").Val()) == 0 }, patience, 10*time.Millisecond)
	assert.EqualValues(t, subscriptions*count, handled.Load())
}

func TestTheMembersOfADeletedPackBecomeDeadLettersAndTheRestFlows(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client, app := server.Client(), newApp(t, server.URL(), 0)
	sendNumbers(t, app, 20, 1)
	require.EqualValues(t, 1, client.Del(t.Context(), packKeys(t, client)...).Val())
	sendNumbers(t, app, 30, 1)
	handle(t, app)
	awaitQueue(t, app, func(q framework.QueueInfo) bool { return q.Dead == 20 && q.Acked == 30 && q.Waiting+q.Running == 0 })
}

func TestPacksWorkUnderAnACLWithoutTheCommandsThatAddSpeed(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	app := newApp(t, userWith(t, server, "u", "-getrange", "-zlexcount", "-xrevrange"), 0)
	ms := make([]*message.Message, 3000)
	for i := range ms {
		if ms[i] = message.Bytes(make([]byte, 500)); i >= 900 {
			ms[i].DeliverAt = time.Now().Add(time.Hour)
		}
	}
	ids, err := app.SendBatch(t.Context(), orders.Destination, ms)
	require.NoError(t, err)
	require.NotEmpty(t, packKeys(t, server.Client()))
	require.NoError(t, app.Cancel(t.Context(), ids[500]))
	require.NoError(t, app.Cancel(t.Context(), ids[2999]))
	await(t, handle(t, app), 899)
	awaitQueue(t, app, func(q framework.QueueInfo) bool { return q.Acked == 899 && q.Delayed == 2099 })
}

func TestExpiredMessagesAreCountedAndFreedInPacksAndInTheStream(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	r := &rewinder{T: t, client: server.Client(), store: opener(server.URL())(t, "n")}
	defer r.store.Close()
	admin, now := r.store.(transports.Inspector), r.store.Now().UnixMilli()
	add := func(count int, expires func(i int) int64) {
		entries := make([]transports.Entry, count)
		for i := range entries {
			entries[i].Expires = expires(i)
		}
		_, err := r.store.Commit(t.Context(), &transports.Batch{Appends: []transports.Append{{Shard: orders.Shard(), Queues: []transports.Queue{orders}, Entries: entries}}})
		require.NoError(t, err)
	}
	stats := func() transports.Stats {
		stats, err := admin.Stats(t.Context(), []transports.Queue{orders})
		require.NoError(t, err)
		return stats[0]
	}
	add(600, func(int) int64 { return now - 1 })
	add(2, func(int) int64 { return now - 1 })
	assert.EqualValues(t, 602, stats().PastExpiry)
	add(90, func(i int) int64 { return []int64{0, now - 1, now + 60_000}[i%3] })
	add(3, func(int) int64 { return now + 60_000 })
	assert.EqualValues(t, 632, stats().PastExpiry)
	require.EqualValues(t, 5, r.client.XLen(t.Context(), streamKey(t, r.client)).Val())

	for stats().PastExpiry > 0 {
		page, err := admin.Browse(t.Context(), orders, transports.Expired, nil, 100)
		require.NoError(t, err)
		require.NotEmpty(t, page)
		settle := transports.Settle{Queue: orders, Outcome: transports.Expire}
		for i := range page {
			require.Equal(t, now-1, page[i].Expires)
			settle.Changes = append(settle.Changes, transports.Change{Message: &page[i]})
		}
		result, err := r.store.Commit(t.Context(), &transports.Batch{Settles: []transports.Settle{settle}})
		require.NoError(t, err)
		require.False(t, result.Refused())
	}
	assert.Equal(t, []int64{632, 63}, []int64{stats().Expired, stats().Ready})

	add(50, func(int) int64 { return now + 60_000 })
	require.Empty(t, r.ack(r.fetch(join(t, r.store, "me"), 113)...))
	assert.Empty(t, r.client.Keys(t.Context(), "*[eE]xpiry*").Val())
	assert.Empty(t, r.client.Keys(t.Context(), "*|body|*").Val())
}

func TestNothingIsPackedWhileAWorkerOfTheFirstReleaseMayComeBack(t *testing.T) {
	t.Parallel()
	const queue = "n|{%v}|queue:other|"
	other := transports.Queue{Destination: message.Queue("other")}
	ago := func(d time.Duration) int64 { return time.Now().Add(-d).UnixMilli() }
	for name, c := range map[string]struct {
		commands [][]any
		packs    int
	}{
		"one has just stopped":   {[][]any{{"HSET", "meta", "attended", ago(time.Minute)}}, 0},
		"one stopped long ago":   {[][]any{{"HSET", "meta", "attended", ago(time.Hour)}}, 1},
		"one may be cut off":     {[][]any{{"ZADD", "members", ago(time.Hour), "silent"}}, 0},
		"one was killed in 2020": {[][]any{{"ZADD", "members", 1600000000000, "silent"}}, 1},
		"one has a long lease":   {[][]any{{"HSET", "meta", "attended", ago(15 * time.Minute)}, {"ZADD", "members", ago(-105 * time.Minute), "slow"}}, 0},
	} {
		server := testserver.StartRedis(t)
		store := opener(server.URL())(t, "n")
		require.NoError(t, store.Declare(t.Context(), other))
		for _, command := range c.commands {
			command[1] = fmt.Sprintf(queue, other.Shard()) + command[1].(string)
			require.NoError(t, server.Client().Do(t.Context(), command...).Err())
		}
		_, err := store.Join(t.Context(), transports.Member{Queue: other, Owner: "new", Lease: time.Minute})
		require.NoError(t, err)
		require.NoError(t, store.Close())

		sendNumbers(t, newApp(t, server.URL(), 0), 100, 1)
		assert.Len(t, packKeys(t, server.Client()), c.packs, name)
		assert.Equal(t, strconv.Itoa(1+c.packs), server.Client().Get(t.Context(), "n|{000000}|format").Val(), name)
	}
}

func TestSubscriptionsThatAreBehindShareWhatOneSenderSends(t *testing.T) {
	t.Parallel()
	const count, size = 800, 256
	server := testserver.StartRedis(t)
	client, app := server.Client(), newApp(t, server.URL(), 0)
	var handled atomic.Int64
	// Each takes its copies out of the stream in another way.
	for i, b := range []framework.Binding{{}, {}, {}, {}, {}, {}, {}, {Concurrency: 1}, {GlobalConcurrency: 2}, {Backoff: time.Millisecond}} {
		b.Topic, b.Subscription = "news", fmt.Sprint("s", i)
		check := func(_ context.Context, m *message.Message) error {
			if assert.Len(t, m.Body, size); b.Backoff != 0 && m.Attempt == 1 {
				return assert.AnError
			}
			handled.Add(1)
			return nil
		}
		if b.GlobalConcurrency == 0 {
			app.OnMessage(b, check)
			continue
		}
		app.Handle(b, handlers.Batch(10, time.Millisecond, func(ctx context.Context, ms []*message.Message) (err error) {
			for _, m := range ms {
				err = errors.Join(err, check(ctx, m))
			}
			return err
		}))
	}
	var last string
	for range count {
		var err error
		last, err = app.Send(t.Context(), message.Topic("news"), message.Bytes(make([]byte, size)))
		require.NoError(t, err)
	}
	assert.Less(t, usedMemory(t, client)/count, int64(5*size), "copies would take 12 times its size")
	require.NoError(t, app.Cancel(t.Context(), last))
	for m, err := range app.Admin().Browse(t.Context(), framework.Target{Destination: message.Topic("news"), Subscription: "s0"}, framework.BrowseOptions{}) {
		require.NoError(t, err)
		require.Len(t, m.Body, size)
	}

	require.NoError(t, app.Start(t.Context()))
	require.Eventually(t, func() bool { return handled.Load() == 10*(count-1) }, patience, 10*time.Millisecond)
	require.Eventually(t, func() bool { return len(client.Keys(t.Context(), "*|body|*").Val()) == 0 }, patience, 10*time.Millisecond)
}

func TestAMemberIsFoundAmongManyPacksWhoseIDsOverlap(t *testing.T) {
	t.Parallel()
	const packs, size = 100, 8
	store := opener(testserver.StartRedis(t).URL())(t, "n")
	defer store.Close()
	var source transports.IDSource
	b, ids := new(transports.Batch), make([]transports.ID, packs*size)
	for i := range ids {
		ids[i] = source.Next(store.Now(), orders.Shard())
	}
	for p := range packs {
		a := transports.Append{Shard: orders.Shard(), Queues: []transports.Queue{orders}}
		for i := range size {
			a.Entries = append(a.Entries, transports.Entry{ID: ids[i*packs+p]})
		}
		b.Appends = append(b.Appends, a)
	}
	_, err := store.Commit(t.Context(), b)
	require.NoError(t, err)
	for _, id := range ids[3*packs : 4*packs] {
		found, err := store.(transports.Inspector).Find(t.Context(), orders, id, store.Now())
		require.NoError(t, err)
		require.NotNil(t, found)
		require.Equal(t, id, found.ID)
	}
}
