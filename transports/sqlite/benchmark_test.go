package sqlite_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

var (
	orders = transports.Queue{Destination: message.Queue("orders")}
	ids    transports.IDSource
)

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "store.db") }

func open(t testing.TB, path string, opts ...sqlite.Option) *sqlite.Transport {
	t.Helper()
	tr, err := sqlite.Open(t.Context(), "sqlite:"+path, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, tr.Close()) })
	return tr
}

func join(t testing.TB, tr *sqlite.Transport, q transports.Queue) transports.Consumer {
	t.Helper()
	c, err := tr.Join(t.Context(), transports.Member{Queue: q, Owner: ids.Next(time.Now(), 0).String(), Lease: time.Hour})
	require.NoError(t, err)
	return c
}

func commit(t testing.TB, tr *sqlite.Transport, b *transports.Batch) {
	t.Helper()
	result, err := tr.Commit(t.Context(), b)
	require.NoError(t, err)
	require.False(t, result.Refused())
}

// sending makes a batch of n entries with bodies of the given size.
func sending(q transports.Queue, n, size int) *transports.Batch {
	entries := make([]transports.Entry, n)
	now, head, body := time.Now(), make([]byte, 12), make([]byte, size)
	for i := range entries {
		entries[i] = transports.Entry{ID: ids.Next(now, q.Shard()), Head: head, Body: body}
	}
	return &transports.Batch{Admit: true, Appends: []transports.Append{{Shard: q.Shard(), Queues: []transports.Queue{q}, Entries: entries}}}
}

func settling(q transports.Queue, outcome transports.Outcome, messages []transports.Stored) *transports.Batch {
	changes := make([]transports.Change, len(messages))
	for i := range messages {
		changes[i].Message = &messages[i]
	}
	return &transports.Batch{Settles: []transports.Settle{{Queue: q, Outcome: outcome, Changes: changes}}}
}

func fetch(t testing.TB, c transports.Consumer, limit int) []transports.Stored {
	t.Helper()
	fetched, err := c.Fetch(t.Context(), transports.FetchRequest{Max: limit})
	require.NoError(t, err)
	return fetched.Messages
}

// drain acknowledges all that is ready, as the framework would.
func drain(t testing.TB, tr *sqlite.Transport, c transports.Consumer, perFetch int) (n int) {
	for {
		messages := fetch(t, c, perFetch)
		if len(messages) == 0 {
			return n
		}
		b := settling(orders, transports.Ack, messages)
		b.Notes, b.JournalBytes = []transports.Note{{Shard: orders.Shard(), Data: make([]byte, 20*len(messages))}}, 8<<20
		commit(t, tr, b)
		n += len(messages)
	}
}

// shapes change the i-th entry that a benchmark sends.
var shapes = []struct {
	name  string
	apply func(e *transports.Entry, i int)
}{
	{"plain", func(*transports.Entry, int) {}},
	{"priorities", func(e *transports.Entry, i int) { e.Priority = int8(i*7%10 - 4) }},
	{"keys", func(e *transports.Entry, i int) { e.Key = fmt.Sprint("customer-", i%10_000) }},
	{"expiring", func(e *transports.Entry, i int) { e.Expires = 1<<42 + int64(i/64) }},
}

func fill(t testing.TB, tr *sqlite.Transport, n, perBatch int, durable bool, shape func(*transports.Entry, int)) {
	for sent := 0; sent < n; sent += perBatch {
		b := sending(orders, min(perBatch, n-sent), 256)
		b.Durable = durable
		for i := range b.Appends[0].Entries {
			shape(&b.Appends[0].Entries[i], sent+i)
		}
		commit(t, tr, b)
	}
}

func reportRate(b *testing.B) { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s") }

func BenchmarkAppend(b *testing.B) {
	run := func(name string, perBatch int, shape func(*transports.Entry, int)) {
		b.Run(name, func(b *testing.B) {
			tr := open(b, tempPath(b))
			b.ResetTimer()
			fill(b, tr, b.N, perBatch, true, shape)
			reportRate(b)
		})
	}
	run("alone", 1, shapes[0].apply)
	for _, shape := range shapes {
		run(shape.name, 64, shape.apply)
	}
}

func BenchmarkDrain(b *testing.B) {
	run := func(name string, perFetch int, shape func(*transports.Entry, int)) {
		b.Run(name, func(b *testing.B) {
			tr := open(b, tempPath(b))
			fill(b, tr, b.N, 1024, false, shape)
			c := join(b, tr, orders)
			b.ResetTimer()
			require.Equal(b, b.N, drain(b, tr, c, perFetch))
			reportRate(b)
		})
	}
	run("alone", 1, shapes[0].apply)
	run("by64", 64, shapes[0].apply)
	for _, shape := range shapes {
		run(shape.name, 1024, shape.apply)
	}
}

// BenchmarkStats reads 1,000 queues, in which a million messages wait.
func BenchmarkStats(b *testing.B) {
	tr := open(b, tempPath(b))
	queues := make([]transports.Queue, 1000)
	for i := range queues {
		queues[i] = transports.Queue{Destination: message.Queue(fmt.Sprint("q", i))}
		commit(b, tr, sending(queues[i], 1000, 16))
	}
	for b.Loop() {
		stats, err := tr.Stats(b.Context(), queues)
		require.NoError(b, err)
		require.EqualValues(b, 1000, stats[999].Ready)
	}
}
