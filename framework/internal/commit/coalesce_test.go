package commit

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/transports"
)

func appendTo(id byte, subscriptions ...int) transports.Append {
	a := transports.Append{Entries: []transports.Entry{{ID: transports.ID{id}}}}
	for _, n := range subscriptions {
		a.Queues = append(a.Queues, transports.Queue{Subscription: strconv.Itoa(n)})
	}
	return a
}

func TestCoalescingKeepsEachQueuesOrder(t *testing.T) {
	received := func(appends []transports.Append) map[transports.Queue][]transports.Entry {
		byQueue := map[transports.Queue][]transports.Entry{}
		for _, a := range appends {
			for _, q := range a.Queues {
				byQueue[q] = append(byQueue[q], a.Entries...)
			}
		}
		return byQueue
	}
	random, routes := rand.New(rand.NewPCG(1, 2)), [][]int{nil, {1}, {2}, {3}, {1, 2}, {2, 1}, {2, 3}}
	for range 500 {
		appends := make([]transports.Append, random.IntN(20))
		for i := range appends {
			appends[i] = appendTo(byte(i), routes[random.IntN(len(routes))]...)
		}
		want := received(appends)
		require.Equal(t, want, received(coalesce(appends)))
		require.Equal(t, want, received(appends), "its argument is left as it was")
	}
}

func TestSendsThatAlternateBetweenQueuesBecomeOneAppendForEach(t *testing.T) {
	appends := []transports.Append{appendTo(0, 1), appendTo(1, 2, 3), appendTo(2, 1), appendTo(3, 2, 3)}
	assert.Len(t, coalesce(appends), 2)
	appends[3].DedupKeys = []string{"k"}
	assert.Len(t, coalesce(appends), 4)
}
