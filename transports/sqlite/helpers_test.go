package sqlite_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

// patience is how long anything may take. Only a failing test waits that long.
const patience = time.Minute

func TestMain(m *testing.M) {
	if path := os.Getenv(workerVariable); path != "" {
		runWorker(path)
	}
	goleak.VerifyTestMain(m)
}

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

func statsOf(t testing.TB, tr *sqlite.Transport, q transports.Queue) transports.Stats {
	t.Helper()
	stats, err := tr.Stats(t.Context(), []transports.Queue{q})
	require.NoError(t, err)
	return stats[0]
}

// outsider is another program's connection to the file.
type outsider struct {
	t  *testing.T
	db *sql.DB
}

func openOutsider(t *testing.T, path string) outsider {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)")
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return outsider{t, db}
}

func (o outsider) exec(text string, args ...any) {
	o.t.Helper()
	_, err := o.db.Exec(text, args...)
	require.NoError(o.t, err)
}

func (o outsider) int(query string) (n int64) {
	o.t.Helper()
	require.NoError(o.t, o.db.QueryRow(query).Scan(&n))
	return n
}

func (o outsider) rows(table string) int64 { return o.int("SELECT count(*) FROM " + table) }

func sizeOf(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}
