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

func TestADurableBatchAlwaysWritesAndSyncs(t *testing.T) {
	t.Parallel()
	const normal, full = 1, 2
	path := tempPath(t)
	tr := open(t, path)
	for range 2 {
		commit(t, tr, sending(orders, 1, 1))
		require.EqualValues(t, normal, tr.Synchronous())
		before := sizeOf(t, path+"-wal")
		commit(t, tr, &transports.Batch{Durable: true})
		require.EqualValues(t, full, tr.Synchronous())
		require.Greater(t, sizeOf(t, path+"-wal"), before, "SQLite syncs only a commit that writes")
	}
}

func TestIdleConsumersNeitherWriteNorWake(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr, remote, other := open(t, path), open(t, path), openOutsider(t, path)
	quiet := transports.Queue{Destination: message.Queue("quiet")}
	idle, busy := join(t, tr, quiet), join(t, tr, orders)
	version := other.int("PRAGMA data_version")
	require.Empty(t, fetch(t, idle, 10))
	require.NoError(t, tr.Declare(t.Context(), quiet))
	require.Equal(t, version, other.int("PRAGMA data_version"))

	commit(t, remote, sending(orders, 1, 1))
	<-busy.Wake()
	require.Empty(t, idle.Wake(), "another queue's commit woke it")
}

func TestAMissedSignalWakesEveryone(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	c := join(t, open(t, path), orders)
	openOutsider(t, path).exec("INSERT INTO signals (id) VALUES (?)", sqlite.KeptSignals)
	select {
	case <-c.Wake():
	case <-time.After(patience):
		t.Fatal("the consumer was not woken")
	}
}

func TestAFannedOutBodyIsStoredOnce(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr, other := open(t, path), openOutsider(t, path)
	for i, size := range []int{1 << 20, 2 << 10} {
		b := sending(orders, 1, size)
		for j := range 20 {
			b.Appends[0].Queues = append(b.Appends[0].Queues, transports.Queue{Destination: message.Topic("t"), Subscription: fmt.Sprint(j)})
		}
		commit(t, tr, b)
		require.EqualValues(t, i+1, other.rows("bodies"))
	}
	require.Less(t, other.int("SELECT sum(length(data)) FROM messages"), int64(4<<10))
}

func TestFinishedWorkLeavesNothing(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr, other := open(t, path), openOutsider(t, path)
	b := sending(orders, 40, 512<<10)
	for i := range b.Appends[0].Entries {
		e := &b.Appends[0].Entries[i]
		e.Key, e.Priority, e.Expires, e.Due = fmt.Sprint(i%7), int8(i%3), 1<<42, time.Now().UnixMilli()+int64(i%2*100)
		b.Appends[0].DedupKeys = append(b.Appends[0].DedupKeys, fmt.Sprint(i))
	}
	b.DedupWindow = time.Millisecond
	b.Puts = []transports.Put{{Key: transports.RecordKey{Name: "r"}, Record: transports.Record{Version: "v"}, TTL: time.Millisecond}}
	commit(t, tr, b)
	c := join(t, tr, orders)
	_, err := tr.Heartbeat(t.Context(), []transports.Beat{{Consumer: c, Sample: []byte("s")}})
	require.NoError(t, err)
	for drained, deadline := 0, time.Now().Add(patience); drained < 40; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline))
		drained += drain(t, tr, c, 3)
	}
	week := transports.JournalAge.Milliseconds() + 1
	other.exec("UPDATE notes SET at = at - ?1; UPDATE journals SET latest = latest - ?1; UPDATE samples SET at = at - ?1", week)

	require.NoError(t, tr.TrimJournals(t.Context(), 64<<20))
	for _, table := range []string{
		"messages", "bodies", "body_counts", "spans", "due_counts", "takes", "lanes", "expiries", "id_ranges",
		"samples", "dedup", "records", "notes", "journals",
	} {
		require.Zero(t, other.rows(table), table)
	}
	require.NoError(t, other.db.Close())
	require.NoError(t, tr.Close())
	require.Less(t, sizeOf(t, path), int64(5<<20), "the file held 20 MiB")
}

func TestTheLogShrinksOnceAReaderLetsGo(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr, other := open(t, path), openOutsider(t, path)
	other.exec("BEGIN")
	other.rows("messages")
	commit(t, tr, sending(orders, 1, sqlite.MaxWALBytes))
	require.Greater(t, sizeOf(t, path+"-wal"), int64(sqlite.MaxWALBytes))
	other.exec("ROLLBACK")
	for deadline := time.Now().Add(patience); sizeOf(t, path+"-wal") > sqlite.MaxWALBytes; {
		require.True(t, time.Now().Before(deadline))
		commit(t, tr, sending(orders, 1, 1))
	}
}

func TestPositionsRiseAcrossBlocks(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr := open(t, path)
	commit(t, tr, sending(orders, 1, 1))
	commit(t, tr, sending(transports.Queue{Destination: message.Queue("neighbour")}, 1, 1))
	openOutsider(t, path).exec("UPDATE queues SET next_seq = (next_seq | 0xffffff) - 1 WHERE name = ?", orders.String())
	b := sending(orders, 5, 1)
	commit(t, tr, b)
	got := fetch(t, join(t, tr, orders), 10)
	require.Len(t, got, 6)
	for i, e := range b.Appends[0].Entries {
		require.Equal(t, e.ID, got[i+1].ID)
		require.Positive(t, got[i+1].Position.Compare(got[i].Position))
		found, err := tr.Find(t.Context(), orders, e.ID, time.Now())
		require.NoError(t, err)
		require.Equal(t, got[i+1].Position, found.Position)
	}
}

func TestManyMessagesFallDueTogether(t *testing.T) {
	t.Parallel()
	const n = sqlite.MaxPromoted + 10
	path := tempPath(t)
	tr := open(t, path)
	b := sending(orders, n, 1)
	for i := range b.Appends[0].Entries {
		b.Appends[0].Entries[i].Due = 1 << 42
	}
	b.Appends[0].Entries[n-1].Priority = 1
	commit(t, tr, b)
	openOutsider(t, path).exec("UPDATE spans SET due = 1000; UPDATE due_counts SET tick = 1000; UPDATE queues SET next_due = 1000")
	require.EqualValues(t, n, statsOf(t, tr, orders).Ready)
	c := join(t, tr, orders)
	require.EqualValues(t, 1, fetch(t, c, 1)[0].Priority)
	require.EqualValues(t, n-1, statsOf(t, tr, orders).Ready)
	require.Equal(t, n-1, drain(t, tr, c, 1024))
}

func TestSamplesAndJournalPagesAreBounded(t *testing.T) {
	t.Parallel()
	tr := open(t, ":memory:")
	c := join(t, tr, orders)
	beats := make([]transports.Beat, transports.MaxSamples+5)
	for i := range beats {
		beats[i] = transports.Beat{Consumer: c, Sample: fmt.Append(nil, i)}
	}
	_, err := tr.Heartbeat(t.Context(), beats)
	require.NoError(t, err)
	samples, err := tr.Samples(t.Context(), orders, time.Time{})
	require.NoError(t, err)
	require.Len(t, samples, transports.MaxSamples)
	require.Equal(t, "5", string(samples[0]))

	b := &transports.Batch{JournalBytes: 8 << 20}
	for i := range 5 {
		b.Notes = append(b.Notes, transports.Note{Data: append(make([]byte, 600<<10), byte(i))})
	}
	commit(t, tr, b)
	var order []byte
	_, err = tr.Journal(t.Context(), 0, time.Time{}, func(data []byte) {
		order = append(order, data[len(data)-1])
		statsOf(t, tr, orders) // a visitor may use the transport
	})
	require.NoError(t, err)
	require.Equal(t, []byte{0, 1, 2, 3, 4}, order)
}
