package sqltx_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/sqltx"
	"github.com/onmessage/onmessage/sqltx/pgxtx"
)

func TestAFunctionThatCommitsItselfIsToldSoAndLosesNoSend(t *testing.T) {
	each(t, func(r *rig) {
		r.db.SetMaxOpenConns(1)
		work := func(ctx context.Context, tx sqltx.Tx) error {
			return errors.Join(addOrder(ctx, tx, "a"), handlers.SendOnAck(ctx, other, message.Text("on ack")))
		}
		box, app := r.box()
		h := box.Handler(func(ctx context.Context, tx *sql.Tx, _ *message.Message) error {
			return errors.Join(work(ctx, tx), tx.Commit())
		})
		if r.dialect == sqltx.Postgres {
			pool, err := pgxpool.New(r.ctx(), r.source(""))
			require.NoError(r, err)
			defer pool.Close()
			h = pgxtx.Handler(box, pool, func(ctx context.Context, tx pgx.Tx, _ *message.Message) error {
				return errors.Join(work(ctx, pgxtx.From(tx)), tx.Commit(ctx))
			})
		}
		outcomes := make(chan error, 2)
		app.OnMessage(onJobs, func(ctx context.Context, m *message.Message) error {
			err := h.OnMessage(ctx, m)
			outcomes <- err
			return err
		})
		app.MustStart()
		app.PutTexts(jobs, "a")
		app.AwaitCounts(target(jobs), apptest.Counts{Acked: 1})
		require.Equal(r, []string{"a"}, r.column("SELECT id FROM orders"))
		require.Equal(r, []string{"on ack"}, r.stored(other, 0))
		require.ErrorContains(r, <-outcomes, "ended its transaction itself")
	})
}

func TestASendIsUndoneWithItsSavepoint(t *testing.T) {
	each(t, func(r *rig) {
		box, _ := r.box()
		tx := r.begin()
		for _, step := range [][2]string{{"kept", "SAVEPOINT s"}, {"undone", "ROLLBACK TO SAVEPOINT s"}, {"later", "RELEASE SAVEPOINT s"}} {
			_, err := box.Send(r.ctx(), tx, jobs, message.Text(step[0]))
			require.NoError(r, err)
			_, err = tx.ExecContext(r.ctx(), step[1])
			require.NoError(r, err)
		}
		require.NoError(r, tx.Commit())
		require.Equal(r, []string{"kept", "later"}, r.stored(jobs, 0))

		_, err := box.Send(r.ctx(), struct{ *sql.DB }{r.db}, jobs, message.Text("in no transaction"))
		require.ErrorContains(r, err, "needs a transaction")
	})
}

func TestBoxesStillTakeTurnsAfterTheirTablesWereEmptied(t *testing.T) {
	each(t, func(r *rig) {
		const readID = "SELECT id FROM onmessage_box"
		old, _ := r.box()
		id := r.column(readID)
		r.exec("DELETE FROM onmessage_box")
		r.commit(old, jobs, message.Text("alone"))
		require.Equal(r, []string{"alone"}, r.stored(jobs, 0))
		require.Equal(r, id, r.column(readID))

		r.exec("DELETE FROM onmessage_box")
		young, _ := r.box()
		require.NotEqual(r, id, r.column(readID))
		var want []string
		for range 20 {
			tx := r.begin()
			for _, box := range []*sqltx.Box{old, young} { // so that both look for the rows
				sent, err := box.Send(r.ctx(), tx, other, message.Text(""))
				require.NoError(r, err)
				want = append(want, sent)
			}
			require.NoError(r, tx.Commit())
		}
		r.awaitRows("onmessage_outbox", 0)
		require.Equal(r, want, idsIn(r.store.Client(), other))
	})
}

func TestMySQLSettingsThatWouldBreakThePromiseAreRefused(t *testing.T) {
	each(t, func(r *rig) {
		for setting, named := range map[string]string{"autocommit=0": "autocommit = OFF", "tx_isolation='READ-UNCOMMITTED'": "= READ-UNCOMMITTED"} {
			_, err := sqltx.Open(r.ctx(), r.store.App().App, r.connect(r.source("")+"?"+setting), r.dialect)
			require.ErrorContains(r, err, named)
		}
	}, sqltx.MySQL)
}

func TestAnAbortBeforeTheCommitRollsAllBack(t *testing.T) {
	each(t, func(r *rig) {
		var ran atomic.Bool
		box, app := r.box()
		outcomes := make(chan error, 1)
		// Even a transaction that is begun with the handler's context learns of its end a moment after the handler.
		begin := func(ctx context.Context) (*sql.Tx, error) { return r.db.BeginTx(context.WithoutCancel(ctx), nil) }
		h := sqltx.HandlerOn(box, begin, func(ctx context.Context, tx *sql.Tx, m *message.Message) error {
			_, err := box.Send(ctx, tx, other, m)
			ran.Store(errors.Join(err, addOrder(ctx, tx, "a")) == nil)
			<-ctx.Done()
			return nil
		})
		app.OnMessage(framework.Binding{Queue: "jobs"}, func(ctx context.Context, m *message.Message) error {
			err := h.OnMessage(ctx, m)
			outcomes <- err
			return err
		})
		app.MustStart()
		id := app.PutTexts(jobs, "a")[0]
		apptest.Until(r.T, "it has done its work", ran.Load)
		require.NoError(r, app.Abort(r.ctx(), id))
		require.ErrorIs(r, apptest.Next(r.T, outcomes), handlers.ErrAborted)
		require.Empty(r, r.column("SELECT id FROM orders UNION ALL SELECT 'a note' FROM onmessage_handled UNION ALL SELECT 'a row' FROM onmessage_outbox"))
	})
}

func TestRowsForATopicWaitALeaseForSubscriptionsThatRedisHasLost(t *testing.T) {
	each(t, func(r *rig) {
		redis, events := r.onRedis(), message.Topic("events")
		mail := framework.Target{Destination: events, Subscription: "mail"}
		app := r.store.App(func(c *framework.Config) { c.Lease = 3 * time.Second })
		box := r.boxOn(app.App)
		app.Create(mail, framework.CreateOptions{})
		r.commit(box, events, message.Text("before"))
		r.awaitRows("onmessage_outbox", 0)

		require.NoError(r, redis.Client().FlushAll(r.ctx()).Err())
		r.commit(box, events, message.Text("after"))
		r.commit(box, message.Topic("unheard"), message.Text("dropped in the end"))
		apptest.Until(r.T, "it has looked", func() bool { return app.Log.Count("topic=events")+app.Log.Count("topic:events") > 0 })
		r.store.App().Create(mail, framework.CreateOptions{})
		r.awaitRows("onmessage_outbox", 0)
		require.Equal(r, []string{"after"}, app.Texts(mail, framework.Waiting))
	}, sqltx.SQLite)
}
