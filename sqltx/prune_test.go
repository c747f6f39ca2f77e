package sqltx_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/sqltx"
)

// ageNotes makes all notes due for deletion, and waits until a new box has deleted that of a finished message.
func (r *rig) ageNotes() {
	r.exec("INSERT INTO onmessage_handled (queue, id, expires_at) VALUES ('queue:jobs', 'finished', 1)")
	r.exec("UPDATE onmessage_handled SET expires_at = 1")
	_, app := r.box(sqltx.WithRetention(time.Second))
	apptest.Until(r.T, "old notes are deleted", func() bool { return r.column("SELECT id FROM onmessage_handled WHERE expires_at = 1") == nil })
	app.Stop()
}

func TestANoteLastsAsLongAsItsDeadLetter(t *testing.T) {
	each(t, func(r *rig) {
		if r.dialect == sqltx.Postgres {
			r.onRedis()
		}
		b := onJobs
		b.Middleware = []handlers.Middleware{func(next handlers.Handler) handlers.Handler {
			return handlers.Func(func(ctx context.Context, m *message.Message) error {
				if m.Text() == "last" {
					require.NoError(r, next.OnMessage(ctx, m))
				}
				return handlers.Permanent(errors.New("no"))
			})
		}}
		app := r.serve(b, recordOrder)
		ms, _ := numbered(600)
		last := app.PutAll(jobs, append(ms, message.Text("last"))...)[600:]
		app.AwaitCounts(target(jobs), apptest.Counts{Dead: 601})
		app.Stop()
		r.ageNotes()

		app = r.serve(onJobs, recordOrder)
		_, err := app.Admin().RetryDead(r.ctx(), target(jobs), framework.Selection{IDs: last}, framework.Bulk{})
		require.NoError(r, err)
		app.AwaitCounts(target(jobs), apptest.Counts{Dead: 600, Acked: 1})
		require.Equal(r, []string{"last"}, r.column("SELECT id FROM orders"))
		r.ageNotes()
		require.Empty(r, r.column("SELECT id FROM onmessage_handled"))
	})
}

func TestANoteLastsWhileWorkersAreDownAndWhileItsQueueIsPaused(t *testing.T) {
	each(t, func(r *rig) {
		box, dying := r.box()
		dying.Use(dieAfterCommit(dying))
		dying.Handle(onJobs, box.Handler(recordOrder(nil)))
		dying.MustStart()
		client := r.store.Client()
		client.PutTexts(jobs, "a")
		apptest.Until(r.T, "the worker has died", dying.Link.IsCut)
		r.ageNotes()

		require.NoError(r, client.Admin().Pause(r.ctx(), target(jobs)))
		r.serve(onJobs, recordOrder)
		client.AwaitCounts(target(jobs), apptest.Counts{Waiting: 1})
		r.ageNotes()

		require.NoError(r, client.Admin().Resume(r.ctx(), target(jobs)))
		client.AwaitCounts(target(jobs), apptest.Counts{Acked: 1})
		require.Equal(r, []string{"a"}, r.column("SELECT id FROM orders"))
	}, sqltx.SQLite)
}
