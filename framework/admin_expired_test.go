package framework_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// sweptMeanwhile is a store in which a sweep comes just before a browse.
type sweptMeanwhile struct {
	transports.Inspector
	sweep func()
}

func (s sweptMeanwhile) Browse(ctx context.Context, q transports.Queue, status transports.Status, after *transports.Stored, limit int) ([]transports.Stored, error) {
	s.sweep()
	return s.Inspector.Browse(ctx, q, status, after, limit)
}

func TestMessagesThatAreSweptAsTheyAreCountedAreNotWaiting(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, raw := s.App(), s.Transport()
		var ids transports.IDSource
		entry := transports.Entry{ID: ids.Next(time.Now(), jobsQ.Shard()), Head: []byte("x"), Expires: 1}
		require.NoError(t, errorOf(raw.Commit(t.Context(), &transports.Batch{Appends: []transports.Append{
			{Shard: jobsQ.Shard(), Queues: []transports.Queue{jobsQ}, Entries: []transports.Entry{entry}},
		}})))
		app.Link.Inspector = sweptMeanwhile{app.Link.Inspector, sync.OnceFunc(func() {
			page, err := raw.(transports.Inspector).Browse(t.Context(), jobsQ, transports.Expired, nil, 1)
			require.NoError(t, err)
			require.NoError(t, errorOf(raw.Commit(t.Context(), &transports.Batch{Settles: []transports.Settle{
				{Queue: jobsQ, Outcome: transports.Expire, Changes: []transports.Change{{Message: &page[0]}}},
			}})))
		})}
		assert.Equal(t, counts{Expired: 1}, app.Counts(jobsQ))
	})
}

func TestExpiredMessagesAreNeitherCountedNorDeletedByReading(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		past, later := time.Now().Add(-time.Minute), time.Now().Add(time.Hour)
		sender := s.App()
		sender.Link.Ahead.Store(int64(-time.Hour)) // so that it plans no sweep
		sender.PutAll(jobs, slices.Repeat([]*message.Message{{ExpiresAt: past}}, 300)...)
		sender.PutAll(resultsQ.Destination, &message.Message{ExpiresAt: past, DeliverAt: later}, message.Text("live"))
		sender.Stop()

		reader := s.App(apptest.ShortLease)
		tail, err := reader.Admin().Tail(t.Context(), jobs, "")
		require.NoError(t, err)
		assert.Equal(t, counts{Expired: 300}, reader.Counts(jobsQ))
		assert.Equal(t, counts{Waiting: 1, Expired: 1}, reader.Counts(resultsQ))
		counted(t, 0)(reader.Admin().Expedite(t.Context(), resultsQ, everything, framework.Bulk{}))
		assert.Never(t, func() bool {
			stats, err := reader.Link.Stats(t.Context(), []framework.Target{jobsQ})
			return err != nil || stats[0].Ready != 300
		}, apptest.Lease+brief, brief)
		require.NoError(t, tail.Close())
		counted(t, 1)(reader.Admin().Move(t.Context(), resultsQ, jobsQ, framework.Bulk{}))
	})
}

func TestExpiredMessagesAmongOthersOfALargeBatchAreNotCountedAsWaiting(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		const size = 12_800
		for _, oneIn := range []int{2, 512} {
			q := framework.Target{Destination: message.Queue("one-in-" + strconv.Itoa(oneIn))}
			sender, batch := s.App(), slices.Repeat([]*message.Message{{}}, size)
			sender.Link.Ahead.Store(int64(-time.Hour)) // so that it plans no sweep
			for i := 0; i < size; i += oneIn {
				batch[i] = &message.Message{ExpiresAt: time.Now().Add(-time.Minute)}
			}
			sender.PutAll(q.Destination, batch...)
			sender.Stop()
			expired := int64(size / oneIn)
			assert.Equal(t, counts{Waiting: size - expired, Expired: expired}, s.App().Counts(q))
		}
	})
}
