package redisstream_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
)

const patience = 30 * time.Second

var orders = transports.Queue{Destination: message.Queue("orders")}

func newApp(t *testing.T, url string, lease time.Duration, opts ...redisstream.Option) *framework.App {
	app := framework.New(opener(url, opts...)(t, "n"), framework.Config{Logger: slog.New(slog.DiscardHandler), Lease: lease})
	t.Cleanup(func() { assert.NoError(t, app.Shutdown(context.Background())) })
	return app
}

func sendNumbers(t *testing.T, app *framework.App, count, size int) {
	ms := make([]*message.Message, count)
	for i := range ms {
		number := strconv.Itoa(i)
		ms[i] = message.Text(strings.Repeat("0", max(size-len(number), 0)) + number)
	}
	_, err := app.SendBatch(t.Context(), orders.Destination, ms)
	require.NoError(t, err)
}

func streamKey(t *testing.T, client *redis.Client) string {
	keys := client.Keys(t.Context(), "*|queue:orders|stream").Val()
	require.Len(t, keys, 1)
	return keys[0]
}

func TestTrimmingAcknowledgedEntriesSparesTheirNeighbours(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	sendNumbers(t, newApp(t, server.URL(), 0, redisstream.WithoutPacks()), 300, 1)
	store := opener(server.URL())(t, "n")
	defer store.Close()
	consumer, err := store.Join(t.Context(), transports.Member{Queue: orders, Owner: "me", Lease: time.Minute})
	require.NoError(t, err)
	fetched, err := consumer.Fetch(t.Context(), transports.FetchRequest{Max: 200})
	require.NoError(t, err)
	require.Len(t, fetched.Messages, 200)

	// A stretch at the head, a single one, and a stretch behind one that stays.
	var changes []transports.Change
	var left []string
	for i := range 300 {
		if i < 50 || i == 51 || i > 52 && i < 150 {
			changes = append(changes, transports.Change{Message: &fetched.Messages[i]})
		} else {
			left = append(left, strconv.Itoa(i))
		}
	}
	slices.Reverse(changes)
	result, err := store.Commit(t.Context(), &transports.Batch{Settles: []transports.Settle{{Queue: orders, Outcome: transports.Ack, Changes: changes}}})
	require.NoError(t, err)
	require.False(t, result.Refused())

	var stored []string
	for _, status := range []transports.Status{transports.Running, transports.Ready} {
		page, err := store.(transports.Inspector).Browse(t.Context(), orders, status, nil, 300)
		require.NoError(t, err)
		for _, m := range page {
			stored = append(stored, string(m.Body))
		}
	}
	assert.Equal(t, left, stored)
	assert.Contains(t, server.Client().Info(t.Context(), "commandstats").Val(), "cmdstat_xtrim:calls=1,")
}

func TestEntriesOfAConsumerDeletedByHandAreTakenOver(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client, app := server.Client(), newApp(t, server.URL(), framework.MinLease)
	sendNumbers(t, app, 3, 1)
	key := streamKey(t, client)
	require.NoError(t, client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "onmessage", Consumer: "old", Streams: []string{key, ">"}, Block: -1}).Err())
	require.EqualValues(t, 3, client.XGroupDelConsumer(t.Context(), key, "onmessage", "old").Val())

	app.OnMessage(framework.Binding{Queue: "orders"}, func(context.Context, *message.Message) error { return nil })
	require.NoError(t, app.Start(t.Context()))
	require.Eventually(t, func() bool {
		queues, err := app.Admin().List(t.Context())
		return err == nil && queues[0].Acked == 3
	}, patience, 10*time.Millisecond)
}

func usedMemory(t *testing.T, client *redis.Client) (used int64) {
	for _, key := range client.Keys(t.Context(), "*").Val() {
		used += client.MemoryUsage(t.Context(), key, 0).Val()
	}
	return used
}

func TestAWaitingMessageTakesLittleMemory(t *testing.T) {
	t.Parallel()
	const count, size = 5000, 256
	for _, opts := range [][]redisstream.Option{nil, {redisstream.WithoutPacks()}} {
		server := testserver.StartRedis(t)
		sendNumbers(t, newApp(t, server.URL(), 0, opts...), count, size)
		assert.InDelta(t, size+80, usedMemory(t, server.Client())/count, 64)
	}
}

func TestALargeBodyIsStoredOnceAndFreedByItsLastSubscription(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client, app := server.Client(), newApp(t, server.URL(), 0)
	var receivers []*framework.Receiver
	for _, name := range []string{"a", "b", "c"} {
		r, err := app.Receiver(t.Context(), framework.Binding{Topic: "films", Subscription: name})
		require.NoError(t, err)
		receivers = append(receivers, r)
	}
	_, err := app.Send(t.Context(), message.Topic("films"), message.Bytes(make([]byte, 1<<20)))
	require.NoError(t, err)
	for _, r := range receivers {
		bodies := slices.DeleteFunc(client.Keys(t.Context(), "*|body|*").Val(), func(key string) bool { return client.StrLen(t.Context(), key).Val() < 1<<20 })
		require.Len(t, bodies, 1)
		assert.Negative(t, client.TTL(t.Context(), bodies[0]).Val(), "it does not expire")
		d, err := r.Receive(t.Context())
		require.NoError(t, err)
		assert.Len(t, d.Body, 1<<20)
		require.NoError(t, d.Ack(t.Context()))
	}
	assert.Empty(t, client.Keys(t.Context(), "*|body|*").Val())
}

func TestManyBusyBindingsShareAFewConnections(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr)
	app := newApp(t, "redis://"+proxy.Addr+"?pool_size=8&pipeline_pool_size=2", 0)
	const bindings = 100
	var handled sync.WaitGroup
	for i := range bindings {
		app.OnMessage(framework.Binding{Queue: strconv.Itoa(i)}, func(context.Context, *message.Message) error {
			handled.Done()
			return nil
		})
	}
	require.NoError(t, app.Start(t.Context()))
	for range 2 {
		handled.Add(bindings)
		for i := range bindings {
			_, err := app.Send(t.Context(), message.Queue(strconv.Itoa(i)), message.Text("m"))
			require.NoError(t, err)
		}
		handled.Wait()
	}
	assert.LessOrEqual(t, proxy.Connections(), 11)
}

func TestAnEntryThatIsHeldTwiceIsSettledOnce(t *testing.T) {
	t.Parallel()
	for _, second := range []transports.Outcome{transports.Ack, transports.Release} {
		server := testserver.StartRedis(t)
		sendNumbers(t, newApp(t, server.URL(), 0), 5, 1)
		store := opener(server.URL())(t, "n")
		defer store.Close()
		consumer, err := store.Join(t.Context(), transports.Member{Queue: orders, Owner: "me", Lease: time.Minute})
		require.NoError(t, err)
		fetch := func() (changes []transports.Change) {
			fetched, err := consumer.Fetch(t.Context(), transports.FetchRequest{Max: 5})
			require.NoError(t, err)
			require.Len(t, fetched.Messages, 5)
			for _, m := range fetched.Messages {
				changes = append(changes, transports.Change{Message: &m})
			}
			return changes
		}
		first := fetch()
		require.NoError(t, server.Client().XGroupDestroy(t.Context(), streamKey(t, server.Client()), "onmessage").Err())
		again := fetch()

		result, err := store.Commit(t.Context(), &transports.Batch{Settles: []transports.Settle{
			{Queue: orders, Outcome: transports.Ack, Changes: first}, {Queue: orders, Outcome: second, Changes: again[:1]},
		}})
		require.NoError(t, err)
		assert.Equal(t, []int{5}, result.Stale)
	}
}

func TestTheHolderOfADeletedEntryAcknowledgesItOnceAloneOrAmongOthers(t *testing.T) {
	t.Parallel()
	for _, count := range []int{1, 2, 3, 40} {
		server := testserver.StartRedis(t)
		client := server.Client()
		sendNumbers(t, newApp(t, server.URL(), 0, redisstream.WithoutPacks()), count, 1)
		store := opener(server.URL())(t, "n")
		defer store.Close()
		consumer, err := store.Join(t.Context(), transports.Member{Queue: orders, Owner: "me", Lease: time.Minute})
		require.NoError(t, err)
		fetched, err := consumer.Fetch(t.Context(), transports.FetchRequest{Max: count})
		require.NoError(t, err)
		require.Len(t, fetched.Messages, count)
		stream := streamKey(t, client)
		require.NoError(t, client.XDel(t.Context(), stream, client.XRange(t.Context(), stream, "-", "+").Val()[0].ID).Err())

		refused := func(messages ...transports.Stored) bool {
			settle := transports.Settle{Queue: orders, Outcome: transports.Ack}
			for i := range messages {
				settle.Changes = append(settle.Changes, transports.Change{Message: &messages[i]})
			}
			result, err := store.Commit(t.Context(), &transports.Batch{Settles: []transports.Settle{settle}})
			require.NoError(t, err)
			return result.Refused()
		}
		stranger, beforeFailover := fetched.Messages[0], fetched.Messages[0]
		stranger.Owner = "another"
		beforeFailover.Receipt ^= 1 << 32
		assert.True(t, refused(stranger), "of %d, by another owner", count)
		assert.True(t, refused(beforeFailover), "of %d, with an old receipt", count)
		assert.False(t, refused(fetched.Messages...), "of %d", count)
		assert.True(t, refused(fetched.Messages[0]), "of %d, again", count)
		assert.Zero(t, client.XPending(t.Context(), stream, "onmessage").Val().Count)
	}
}
