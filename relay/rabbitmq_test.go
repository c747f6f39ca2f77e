package relay_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/relay"
	"github.com/onmessage/onmessage/sqltx"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/worker"
)

func openApp(t *testing.T, url string) *framework.App {
	app, err := worker.Open(t.Context(), worker.WithURL(url), worker.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = app.Shutdown(context.Background()) })
	return app
}

func TestOnRabbitMQ(t *testing.T) {
	t.Parallel()
	rabbit := testserver.StartRabbitMQ(t)

	t.Run("out and back in, through broken connections, deaths and a full queue", func(t *testing.T) {
		const n, keys = 1000, 10
		origin := newSource(t).App()
		origin.PutAll(jobs, numbered(n, keys)...)
		start(t, origin.App, openApp(t, rabbit.URL()), jobsRoute)
		origin.AwaitCounts(jobsQueue, apptest.Counts{Acked: n})

		redis, proxy := apptest.At(t, testserver.StartRedis(t).URL()), testserver.StartProxy(t, rabbit.Addr)
		url := strings.Replace(rabbit.URL(), rabbit.Addr, proxy.Addr, 1)
		redis.Client().Create(jobsQueue, framework.CreateOptions{MaxDepth: new(int64(n * 3 / 4))})
		for _, dies := range []bool{true, false} {
			into, batches := redis.App(apptest.ShortLease), new(atomic.Int32)
			strike := func(b *transports.Batch) error {
				if len(b.Appends) > 0 && batches.Add(1)%4 == 0 && batches.Load() < 16 {
					proxy.ResetConnections() // so that this batch is stored, and its acknowledgements are lost
					if dies {
						into.Link.Cut()
					}
				}
				return nil
			}
			into.Link.Refuse.Store(&strike)
			stop := start(t, openApp(t, url), into.App, jobsRoute)
			apptest.Until(t, "it is stuck", func() bool { return into.Link.IsCut() || into.Log.Count("depth limit") > 0 })
			if dies {
				into.Crash()
			}
			stop()
		}
		start(t, openApp(t, url), redis.App().App, jobsRoute)
		requireOnceInOrder(t, redis.Client(), n, keys)
	})

	t.Run("a full subscription does not have whole batches repeated to the others", func(t *testing.T) {
		const n, room = 100, 20
		topic, from, into := message.Topic("fanned"), newSource(t).App(), openApp(t, rabbit.URL())
		connection, err := amqp.Dial(rabbit.URL())
		require.NoError(t, err)
		defer connection.Close()
		channel, err := connection.Channel()
		require.NoError(t, err)
		require.NoError(t, channel.ExchangeDeclare("fanned", "fanout", true, false, false, false, nil))
		for queue, limits := range map[string]amqp.Table{"fanned@full": {"x-max-length": room, "x-overflow": "reject-publish"}, "fanned@healthy": nil} {
			_, err := channel.QueueDeclare(queue, true, false, false, false, limits)
			require.NoError(t, errors.Join(err, channel.QueueBind(queue, "", "fanned", false, nil)))
		}
		forwarder, err := into.Forwarder("test")
		require.NoError(t, err)
		var parcels []framework.Parcel
		for _, m := range numbered(n, 1) {
			p, err := into.EncodeCopy(t.Context(), from.Store(), topic, m)
			require.NoError(t, err)
			p.Mark = p.ID
			parcels = append(parcels, p)
		}
		depth := func() int {
			q, err := channel.QueueDeclarePassive("fanned@healthy", true, false, false, false, nil)
			require.NoError(t, err)
			return q.Messages
		}
		const tries = 10
		for range tries {
			require.ErrorIs(t, errors.Join(forwarder.Forward(t.Context(), parcels)...), framework.ErrFull)
		}
		require.LessOrEqual(t, depth(), n+tries)

		_, err = channel.QueueDelete("fanned@full", false, false, false)
		require.NoError(t, err)
		for range tries {
			err = errors.Join(forwarder.Forward(t.Context(), parcels)...)
		}
		require.NoError(t, err)
		require.Len(t, forwarder.Marks(), n)
	})

	publishAlike := func(t *testing.T, app *framework.App, queue, id string, bodies ...string) {
		declaring, err := app.Receiver(t.Context(), framework.Binding{Queue: queue})
		require.NoError(t, err)
		require.NoError(t, declaring.Close())
		connection, err := amqp.Dial(rabbit.URL())
		require.NoError(t, err)
		defer connection.Close()
		channel, err := connection.Channel()
		require.NoError(t, err)
		for _, body := range bodies {
			require.NoError(t, channel.PublishWithContext(t.Context(), "", queue, true, false, amqp.Publishing{MessageId: id, Body: []byte(body)}))
		}
	}

	t.Run("messages with no id, or all with the same, are not taken for one", func(t *testing.T) {
		from, into := openApp(t, rabbit.URL()), newSource(t).App()
		publishAlike(t, from, "foreign", "", "tick", "tick", "tick")
		publishAlike(t, from, "foreign", "same", "a", "b")
		into.Create(jobsQueue, framework.CreateOptions{})
		start(t, from, into.App, relay.Route{Source: framework.Target{Destination: message.Queue("foreign")}, To: jobs})
		into.AwaitCounts(jobsQueue, apptest.Counts{Waiting: 5})
	})

	t.Run("nor does a box's handler take them for one, also when they are retried", func(t *testing.T) {
		db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db")+"?_pragma=busy_timeout(20000)")
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		app, ran := openApp(t, rabbit.URL()), make(chan string, 3)
		publishAlike(t, app, "ticks", "", "tick", "tick", "tick")
		box, err := sqltx.Open(t.Context(), app, db, sqltx.SQLite)
		require.NoError(t, err)
		app.Handle(framework.Binding{Queue: "ticks"}, box.Handler(func(_ context.Context, _ *sql.Tx, m *message.Message) error {
			if m.Attempt == 1 {
				return handlers.RetryAfter(time.Millisecond, nil)
			}
			ran <- m.Text()
			return nil
		}))
		require.NoError(t, app.Start(t.Context()))
		require.Equal(t, []string{"tick", "tick", "tick"}, apptest.Take(t, ran, 3))
	})

	t.Run("what the target cannot carry is a dead letter at the source", func(t *testing.T) {
		from, odd := newSource(t).App(), framework.Target{Destination: message.Queue("odd")}
		into := openApp(t, strings.Replace(testserver.StartRedis(t).URL(), "redis", "watermill+redis", 1))
		from.PutAll(odd.Destination, message.Text("a"), &message.Message{ReplyTo: message.Queue(transports.ReplyPrefix + "x")}, message.Text("b"))
		start(t, from.App, into, relay.Route{Source: odd})
		from.AwaitCounts(odd, apptest.Counts{Acked: 2, Dead: 1})
		require.Contains(t, from.Browse(odd, framework.BrowseOptions{State: framework.Dead})[0].LastError(), "cannot relay it")
	})
}
