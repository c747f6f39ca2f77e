package sqltx_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/sqltx"
	"github.com/onmessage/onmessage/transports"
)

// unsynced leaves what commit does visible and not on disk, as each of InnoDB's commits is for a moment.
func (r *rig) unsynced(commit func()) {
	r.exec("SET GLOBAL innodb_flush_log_at_trx_commit = 0")
	commit()
	r.exec("SET GLOBAL innodb_flush_log_at_trx_commit = 1")
}

func TestNothingRestsOnACommitThatMySQLCanStillLose(t *testing.T) {
	t.Parallel()
	server, err := testserver.LaunchMariaDB("--innodb-flush-log-at-timeout=2700")
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	newShop := func(t *testing.T) (*rig, *sqltx.Box) {
		r := newRig(t, sqltx.MySQL, server)
		r.db.SetMaxIdleConns(0) // they would not outlive the server
		return r, r.idleBox()
	}

	t.Run("a row that is forwarded", func(t *testing.T) {
		r, box := newShop(t)
		r.unsynced(func() { r.commit(box, jobs, message.Text("a")) })
		app, storing, gate := r.store.App(), make(chan struct{}, 100), apptest.NewGate(t)
		app.Link.Refuse.Store(new(func(b *transports.Batch) error {
			if len(b.Appends) == 0 {
				return nil
			}
			storing <- struct{}{}
			return gate.Wait(t.Context())
		}))
		r.boxOn(app.App)
		apptest.Next(t, storing)
		server.Restart()
		require.Len(t, r.column("SELECT id FROM onmessage_outbox"), 1)
		gate.Open()
		require.Equal(t, []string{"a"}, r.stored(jobs, 0))
	})

	t.Run("a note for which a message is dropped", func(t *testing.T) {
		r, _ := newShop(t)
		id := r.store.Client().PutTexts(jobs, "a")[0]
		r.unsynced(func() {
			r.exec("INSERT INTO onmessage_handled (queue, id, expires_at) VALUES ('queue:jobs', '" + id + "', 1)")
		})
		r.serve(onJobs, recordOrder).AwaitCounts(target(jobs), apptest.Counts{Acked: 1})
		server.Restart()
		require.Equal(t, []string{id}, r.column("SELECT id FROM onmessage_handled"))
	})
}
