package sqlite_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

// shapes change the i-th entry that a benchmark sends.
var shapes = []struct {
	name  string
	apply func(e *transports.Entry, i int)
}{
	{"plain", func(*transports.Entry, int) {}},
	{"priorities", func(e *transports.Entry, i int) { e.Priority = int8(i*7%10 - 4) }},
	{"threePriorities", func(e *transports.Entry, i int) { e.Priority = int8(i%3 - 1) }},
	{"keys", func(e *transports.Entry, i int) { e.Key = fmt.Sprint("customer-", i%8000) }},
	{"expiring", func(e *transports.Entry, i int) { e.Expires = 1<<42 + int64(i/64) }},
	{"tenants", func(e *transports.Entry, i int) { e.Tenant = fmt.Sprint("customer-", i%1000) }},
	{"twoTenants", func(e *transports.Entry, i int) { e.Tenant = fmt.Sprint("customer-", i%2) }},
	{"rarePriority", rarely(func(e *transports.Entry) { e.Priority = -1 })},
	{"rareKey", rarely(func(e *transports.Entry) { e.Key = e.ID.String() })},
	{"rareDelay", rarely(func(e *transports.Entry) { e.Due = time.Now().UnixMilli() + 5 })},
}

func rarely(apply func(*transports.Entry)) func(*transports.Entry, int) {
	return func(e *transports.Entry, i int) {
		if i%500 == 250 {
			apply(e)
		}
	}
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

// BenchmarkFanOut counts deliveries to ten queues.
func BenchmarkFanOut(b *testing.B) {
	tr := open(b, tempPath(b))
	queues := make([]transports.Queue, 10)
	for i := range queues {
		queues[i] = transports.Queue{Destination: message.Topic("orders"), Subscription: fmt.Sprint("s", i)}
	}
	b.ResetTimer()
	for sent := 0; sent < b.N; sent += 64 * len(queues) {
		batch := sending(queues[0], 64, 256)
		batch.Durable, batch.Appends[0].Queues = true, queues
		commit(b, tr, batch)
	}
	reportRate(b)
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

// BenchmarkFind looks for a message that is not among 200,000.
func BenchmarkFind(b *testing.B) {
	tr := open(b, tempPath(b))
	fill(b, tr, 100_000, 1024, false, shapes[0].apply)
	id := ids.Next(tr.Now(), orders.Shard())
	fill(b, tr, 100_000, 1024, false, shapes[0].apply)
	for b.Loop() {
		m, err := tr.Find(b.Context(), orders, id, tr.Now())
		require.NoError(b, err)
		require.Nil(b, m)
	}
}

// BenchmarkBesideParked sends and drains beside a million messages that are delayed, or 100,000 behind one key.
func BenchmarkBesideParked(b *testing.B) {
	for _, parked := range []struct {
		name  string
		n     int
		shape func(*transports.Entry, int)
	}{
		{"none", 0, nil},
		{"delayed", 1_000_000, func(e *transports.Entry, i int) { e.Due = 1<<42 + int64(i) }},
		{"blocked", 100_000, func(e *transports.Entry, _ int) { e.Key = "one" }},
	} {
		b.Run(parked.name, func(b *testing.B) {
			tr := open(b, tempPath(b))
			fill(b, tr, parked.n, 1024, false, parked.shape)
			c := join(b, tr, orders)
			fetch(b, c, 1)
			for b.Loop() {
				commit(b, tr, sending(orders, 64, 256))
				require.Equal(b, 64, drain(b, tr, c, 1024))
			}
		})
	}
}
