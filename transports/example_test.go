package transports_test

import (
	"context"
	"fmt"
	"time"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

// The framework's use of a store in small: append, join, fetch, acknowledge.
func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	store, err := sqlite.Open(ctx, "sqlite::memory:")
	check(err)
	defer store.Close()

	var ids transports.IDSource
	q := transports.Queue{Destination: message.Queue("orders")}
	entry := transports.Entry{ID: ids.Next(store.Now(), q.Shard()), Body: []byte("order 17")}
	_, err = store.Commit(ctx, &transports.Batch{
		Appends: []transports.Append{{Shard: q.Shard(), Queues: []transports.Queue{q}, Entries: []transports.Entry{entry}}},
	})
	check(err)

	consumer, err := store.Join(ctx, transports.Member{Queue: q, Owner: "worker-1", Lease: 10 * time.Second})
	check(err)
	fetched, err := consumer.Fetch(ctx, transports.FetchRequest{Max: 1})
	check(err)
	fmt.Printf("%s\n", fetched.Messages[0].Body)

	// A receipt works once.
	ack := transports.Settle{Queue: q, Outcome: transports.Ack, Changes: []transports.Change{{Message: &fetched.Messages[0]}}}
	for range 2 {
		result, err := store.Commit(ctx, &transports.Batch{Settles: []transports.Settle{ack}})
		check(err)
		fmt.Println("refused:", result.Refused())
	}
	// Output:
	// order 17
	// refused: false
	// refused: true
}
