package sqltx_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/sqltx"
)

var onJobs = framework.Binding{Queue: "jobs", Backoff: time.Millisecond}

type txFunc = func(ctx context.Context, tx *sql.Tx, m *message.Message) error

// serve starts a worker whose handler is a box's.
func (r *rig) serve(b framework.Binding, fn func(*sqltx.Box) txFunc, opts ...sqltx.Option) *apptest.App {
	box, app := r.box(opts...)
	app.Handle(b, box.Handler(fn(box)))
	app.MustStart()
	return app
}

func recordOrder(*sqltx.Box) txFunc {
	return func(ctx context.Context, tx *sql.Tx, m *message.Message) error { return addOrder(ctx, tx, m.Text()) }
}

func TestAHandlersSendsShowInItsHistory(t *testing.T) {
	each(t, func(r *rig) {
		app := r.serve(onJobs, func(box *sqltx.Box) txFunc {
			return func(ctx context.Context, tx *sql.Tx, m *message.Message) error {
				_, err := box.Send(ctx, tx, other, m)
				return err
			}
		})
		source := framework.Target{Destination: message.Queue(onJobs.Queue)}
		app.PutTexts(source.Destination, "a", "b")
		app.AwaitCounts(source, apptest.Counts{Acked: 2})
		app.Stop()
		history, err := r.store.App().Admin().History(r.ctx(), source, time.Minute, 3)
		require.NoError(r, err)
		var sent int64
		for _, period := range history {
			sent += period.Sent[other]
		}
		require.EqualValues(r, 2, sent)
	}, sqltx.SQLite)
}

func TestAHandlersWorkAndSendsCommitTogetherOrNotAtAll(t *testing.T) {
	each(t, func(r *rig) {
		r.db.SetMaxOpenConns(1)
		app := r.serve(onJobs, func(box *sqltx.Box) txFunc {
			return func(ctx context.Context, tx *sql.Tx, m *message.Message) error {
				_, err := box.Send(ctx, tx, other, message.Text("in the transaction"))
				if err = errors.Join(err, addOrder(ctx, tx, m.Text())); err != nil || m.Attempt == 3 {
					return err
				}
				if m.Attempt == 1 {
					panic("not yet")
				}
				return errors.New("not yet")
			}
		})
		id := app.PutTexts(jobs, "a")[0]
		app.AwaitCounts(target(jobs), apptest.Counts{Acked: 1})
		require.Equal(r, []string{"a"}, r.column("SELECT id FROM orders"))
		require.Equal(r, []string{"in the transaction"}, r.stored(other, 0))
		require.Equal(r, id, app.Trace(idsIn(app, other)[0]).Cause)
	})
}

// dieAfterCommit crashes the App between a box's commit and the acknowledgement.
func dieAfterCommit(app *apptest.App) handlers.Middleware {
	return func(next handlers.Handler) handlers.Handler {
		return handlers.Func(func(ctx context.Context, m *message.Message) error {
			defer app.Crash()
			return next.OnMessage(ctx, m)
		})
	}
}

// handleAndDie has a worker commit fn for one job and die, and another worker take over.
func (r *rig) handleAndDie(fn txFunc, b framework.Binding, send func()) *apptest.App {
	box, dying := r.box()
	dying.Use(dieAfterCommit(dying))
	dying.Handle(b, box.Handler(fn))
	dying.MustStart()
	send()
	apptest.Until(r.T, "the worker has died", dying.Link.IsCut)
	return r.serve(b, func(*sqltx.Box) txFunc {
		return func(context.Context, *sql.Tx, *message.Message) error {
			r.Error("the function ran again")
			return nil
		}
	})
}

func TestAfterADeathBetweenCommitAndAcknowledgementItsSendsAndReplyGoOnce(t *testing.T) {
	each(t, func(r *rig) {
		r.store.Sharded = r.dialect == sqltx.MySQL
		b := onJobs
		b.Middleware = []handlers.Middleware{func(next handlers.Handler) handlers.Handler {
			return handlers.Func(func(ctx context.Context, m *message.Message) error {
				return errors.Join(handlers.SendOnAck(ctx, other, message.Text("of the middleware")), next.OnMessage(ctx, m))
			})
		}}
		client, replies := r.store.Client(), make(chan *message.Message, 1)
		app := r.handleAndDie(func(ctx context.Context, tx *sql.Tx, m *message.Message) error {
			return errors.Join(addOrder(ctx, tx, m.Text()), handlers.Reply(ctx, message.Text("done")),
				handlers.SendOnAck(ctx, other, &message.Message{Body: []byte("on ack"), Priority: 2}))
		}, b, func() {
			go func() {
				reply, _ := client.Request(r.Context(), jobs, message.Text("a"))
				replies <- reply
			}()
		})
		require.Equal(r, "done", apptest.Next(r.T, replies).Text())
		app.AwaitCounts(target(jobs), apptest.Counts{Acked: 1})
		app.Create(target(other), framework.CreateOptions{})
		app.AwaitCounts(target(other), apptest.Counts{Waiting: 2})
		require.Equal(r, []string{"on ack", "of the middleware"}, r.stored(other, 0))
		require.Equal(r, []string{"a"}, r.column("SELECT id FROM orders"))
	})
}

func TestAfterSuchADeathItsResultAndItsGroupAreNotLost(t *testing.T) {
	each(t, func(r *rig) {
		r.store.Sharded = r.dialect == sqltx.Postgres
		var id string
		b := onJobs
		b.Middleware = []handlers.Middleware{func(next handlers.Handler) handlers.Handler {
			return handlers.Func(func(ctx context.Context, m *message.Message) error {
				return errors.Join(handlers.SetResult(ctx, message.Text("of the middleware")), next.OnMessage(ctx, m))
			})
		}}
		then, groups := message.Queue("then"), make(chan string, 1)
		app := r.handleAndDie(func(ctx context.Context, _ *sql.Tx, _ *message.Message) error {
			group, err := handlers.SendGroupOnAck(ctx, message.Group{
				Parts: []message.Step{{To: other, Message: message.Text("1")}, {To: other, Message: message.Text("2")}},
				Then:  message.Step{To: then, Message: message.Text("all done")},
			})
			groups <- group
			return errors.Join(err, handlers.SetResult(ctx, message.Text("the result")))
		}, b, func() { id = r.commit(r.idleBox(), jobs, message.Text("a"))[0] })
		status, err := app.Wait(r.ctx(), id)
		require.NoError(r, err)
		require.Equal(r, "the result", status.Result.Text())

		r.serve(framework.Binding{Queue: other.Name()}, recordOrder)
		d, err := app.Attach(framework.Binding{Queue: then.Name()}).Receive(r.ctx())
		require.NoError(r, err)
		require.Equal(r, apptest.Next(r.T, groups), d.CorrelationID)
		require.ElementsMatch(r, []string{"1", "2"}, r.column("SELECT id FROM orders"))
	}, sqltx.Postgres, sqltx.SQLite)
}

func TestOfTwoWorkersThatHoldOneMessageOneCommits(t *testing.T) {
	for name, outcome := range map[string]error{"the first commits": nil, "the first fails": errors.New("no")} {
		t.Run(name, func(t *testing.T) {
			each(t, func(r *rig) {
				var runs atomic.Int32
				gate, second := apptest.NewGate(r.T), make(chan struct{}, 1)
				box, first := r.box()
				// It takes no notice that it has lost its lease, as a frozen process would not.
				first.Handle(onJobs, sqltx.HandlerOn(box, func(context.Context) (*sql.Tx, error) { return r.db.Begin() },
					func(_ context.Context, tx *sql.Tx, _ *message.Message) error {
						runs.Add(1)
						first.Link.Cut()
						return errors.Join(addOrder(r.Context(), tx, "first"), gate.Wait(r.Context()), outcome)
					}))
				rivalBox, rival := r.box()
				first.MustStart()
				r.store.Client().PutTexts(jobs, "second")
				apptest.Until(r.T, "the first holds it", first.Link.IsCut)

				h := rivalBox.Handler(recordOrder(nil))
				rival.OnMessage(onJobs, func(ctx context.Context, m *message.Message) error {
					second <- struct{}{}
					return h.OnMessage(ctx, m)
				})
				rival.MustStart()
				apptest.Next(r.T, second)
				gate.Open()
				rival.AwaitCounts(target(jobs), apptest.Counts{Acked: 1})
				want := "first"
				if outcome != nil {
					want = "second"
				}
				require.Equal(r, []string{want}, r.column("SELECT id FROM orders"))
				require.EqualValues(r, 1, runs.Load())
			})
		})
	}
}

func TestANoteIsForOneSubscriptionAndStopsAReplayUntilItIsPruned(t *testing.T) {
	each(t, func(r *rig) {
		topic, client := message.Topic("events"), r.store.Client()
		client.Create(target(topic), framework.CreateOptions{Retain: new(time.Hour)})
		for _, name := range []string{"mail", "Mail"} {
			r.serve(framework.Binding{Topic: "events", Subscription: name}, func(*sqltx.Box) txFunc {
				return func(ctx context.Context, tx *sql.Tx, _ *message.Message) error {
					return errors.Join(addOrder(ctx, tx, name), handlers.SendOnAck(ctx, other, message.Text(name)))
				}
			}, sqltx.WithRetention(time.Second))
		}
		mail := framework.Target{Destination: topic, Subscription: "mail"}
		replay := func(acked int64) {
			_, err := client.Admin().Replay(r.ctx(), mail, time.Time{}, framework.Bulk{})
			require.NoError(r, err)
			client.AwaitCounts(mail, apptest.Counts{Acked: acked})
		}
		client.PutTexts(topic, "a")
		r.awaitRows("orders", 2)
		replay(2)
		require.ElementsMatch(r, []string{"mail", "Mail"}, r.column("SELECT id FROM orders"))
		client.AwaitCounts(target(other), apptest.Counts{Waiting: 3})

		// A note outlasts its binding's longest backoff, of 10 minutes.
		r.exec("UPDATE onmessage_handled SET expires_at = expires_at - 600000 WHERE queue = 'topic:events@mail'")
		r.awaitRows("onmessage_handled", 1)
		replay(3)
		require.ElementsMatch(r, []string{"mail", "mail", "Mail"}, r.column("SELECT id FROM orders"))
	})
}

func TestAHandlerNeedsAFunctionAndADelivery(t *testing.T) {
	each(t, func(r *rig) {
		box, app := r.box()
		require.ErrorIs(r, box.Handler(recordOrder(nil)).OnMessage(r.ctx(), message.Text("a")), handlers.ErrNoDelivery)
		app.Handle(onJobs, box.Handler(nil))
		require.ErrorContains(r, app.Start(r.ctx()), "handler is nil")
	}, sqltx.SQLite)
}
