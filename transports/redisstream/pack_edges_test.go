package redisstream_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// appendLike stores count copies of entry in one commit.
func appendLike(t *testing.T, store transports.Transport, count int, entry transports.Entry) {
	_, err := store.Commit(t.Context(), &transports.Batch{Appends: []transports.Append{
		{Shard: orders.Shard(), Queues: []transports.Queue{orders}, Entries: slices.Repeat([]transports.Entry{entry}, count)},
	}})
	require.NoError(t, err)
}

func TestAHandlerThatSendsEnoughForAPackStillDrainsAtMaxmemory(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	app := newApp(t, server.URL(), 0)
	sendNumbers(t, app, 20, 1)
	require.NoError(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	app.OnMessage(framework.Binding{Queue: "orders"}, func(ctx context.Context, m *message.Message) error {
		for i := 0; i < 10 && m.Text() != "output"; i++ {
			if err := handlers.SendOnAck(ctx, orders.Destination, message.Text("output")); err != nil {
				return err
			}
		}
		return nil
	})
	require.NoError(t, app.Start(t.Context()))
	awaitQueue(t, app, func(q framework.QueueInfo) bool { return q.Acked == 220 && q.Waiting+q.Running == 0 })
}

func TestExpiredMessagesAreNotCountedAsWaitingWhereverTheyAreStored(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	store, app := opener(server.URL())(t, "n"), newApp(t, server.URL(), 0)
	defer store.Close()
	expired := transports.Entry{Expires: store.Now().UnixMilli() - 1}
	requireCounts := func(count int64) {
		info, err := app.Admin().Describe(t.Context(), orders)
		require.NoError(t, err)
		assert.Equal(t, []int64{0, count}, []int64{info[0].Waiting, info[0].Expired})
	}
	for range 100 {
		appendLike(t, store, minPack, expired)
	}
	requireCounts(100 * minPack)
	appendLike(t, store, 2, expired)
	expired.Key = "k"
	appendLike(t, store, 1, expired)
	requireCounts(100*minPack + 3)
}

// minPack is the fewest plain messages that make a pack for one queue.
const minPack = 8

func TestAFetchOfBatchesUnpacksOnlyWhatItTakesFrom(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	store := opener(server.URL())(t, "n")
	defer store.Close()
	for range 20 {
		appendLike(t, store, 1, transports.Entry{Priority: 1})
	}
	appendLike(t, store, 100*256, transports.Entry{})
	fetched, err := join(t, store, "me").Fetch(t.Context(), transports.FetchRequest{Max: 200, GroupSize: 100, MaxGroups: 2})
	require.NoError(t, err)
	require.Len(t, fetched.Messages, 200)
	assert.Len(t, packKeys(t, server.Client()), 99)
}
