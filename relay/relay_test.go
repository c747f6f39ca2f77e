package relay_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/relay"
	"github.com/onmessage/onmessage/transports"
)

func TestMain(m *testing.M) { apptest.Main(m) }

var (
	jobs      = message.Queue("jobs")
	jobsQueue = framework.Target{Destination: jobs}
	jobsRoute = relay.Route{Source: jobsQueue}
)

func newSource(t *testing.T) *apptest.Store {
	return apptest.At(t, "sqlite:"+filepath.Join(t.TempDir(), "source.db"))
}

// start runs a relay until stop, or the end of the test.
func start(t *testing.T, from, into *framework.App, route relay.Route) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := apptest.Async(func() error { return relay.Run(ctx, from, into, route) })
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, apptest.Next(t, done))
	})
	t.Cleanup(stop)
	return stop
}

func numbered(n, keys int) (ms []*message.Message) {
	for i := range n {
		ms = append(ms, &message.Message{Body: []byte(strconv.Itoa(i)), Key: fmt.Sprint("key", i%keys)})
	}
	return ms
}

// requireOnceInOrder takes what numbered gave from jobs, and checks that nothing else is there.
func requireOnceInOrder(t *testing.T, app *apptest.App, n, keys int) {
	receiver, next := app.Attach(framework.Binding{Queue: "jobs"}), map[string]int{}
	for got := 0; got < n; {
		deliveries, err := receiver.ReceiveBatch(apptest.Context(t), 100)
		require.NoError(t, err)
		require.NoError(t, app.Transact(t.Context(), func(tx *framework.Tx) error {
			for _, d := range deliveries {
				i, _ := strconv.Atoi(d.Text())
				require.Equal(t, next[d.Key], i/keys, "message %d", i)
				next[d.Key]++
				tx.Ack(d)
			}
			return nil
		}))
		got += len(deliveries)
	}
	app.AwaitCounts(jobsQueue, apptest.Counts{Acked: int64(n)})
}

func TestAMessageArrivesWithItsIdHeadersAndTrace(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *apptest.Store) {
		from, into := newSource(t).App(), s.App()
		span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
		sent := message.Message{
			Body: []byte("a"), ContentType: "a/b", Type: "t", CorrelationID: "c", Key: "k", Tenant: "acme", DedupKey: "d", Priority: 2,
			ExpiresAt: time.Unix(4e9, 0), Properties: map[string]any{"n": 1.5},
		}
		id, err := from.Send(trace.ContextWithSpanContext(t.Context(), span), jobs, &sent)
		require.NoError(t, err)
		into.Put(jobs, &message.Message{DedupKey: "d", DeliverAt: time.Now().Add(time.Hour)}) // the source has applied its own
		start(t, from.App, into.App, jobsRoute)

		d, err := into.Attach(framework.Binding{Queue: "jobs"}).Receive(apptest.Context(t))
		require.NoError(t, err)
		sent.ID, sent.Destination, sent.SentAt, sent.Attempt = id, jobs, d.SentAt, 1
		require.Equal(t, sent, *d.Message)
		require.Equal(t, span.TraceID(), trace.SpanContextFromContext(d.Context()).TraceID())
		from.AwaitCounts(jobsQueue, apptest.Counts{Acked: 1})
	})
}

func TestASubscriptionGoesToItsOwnTopicsOrToOneDestination(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *apptest.Store) {
		s.Sharded = true
		from, into := newSource(t).App(), s.App()
		all, paid := framework.Target{Destination: message.Topic("orders.*"), Subscription: "all"}, framework.Target{Destination: message.Topic("orders.paid"), Subscription: "paid"}
		from.Create(all, framework.CreateOptions{})
		from.Create(paid, framework.CreateOptions{})
		into.Create(paid, framework.CreateOptions{})
		into.Create(jobsQueue, framework.CreateOptions{})
		from.PutTexts(message.Topic("orders.placed"), "placed")
		id := from.PutTexts(paid.Destination, "paid")[0]
		start(t, from.App, into.App, relay.Route{Source: all})
		start(t, from.App, into.App, relay.Route{Source: paid, To: jobs})

		into.AwaitCounts(paid, apptest.Counts{Waiting: 1})
		into.AwaitCounts(jobsQueue, apptest.Counts{Waiting: 1})
		require.Equal(t, id, into.Browse(paid, framework.BrowseOptions{})[0].ID)
		moved := into.Browse(jobsQueue, framework.BrowseOptions{})[0].ID
		require.Equal(t, id[:21], moved[:21])
		require.NoError(t, into.Cancel(t.Context(), moved), "its id says where it is")
	})
}

func TestItWaitsALeaseForSubscriptionsThatRedisHasLost(t *testing.T) {
	events := message.Topic("events")
	mail, audit := framework.Target{Destination: events, Subscription: "mail"}, framework.Target{Destination: events, Subscription: "audit"}
	for name, backFirst := range map[string][]framework.Target{"all are gone": nil, "one is back already": {audit}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := testserver.StartRedis(t)
			target := apptest.At(t, redis.URL())
			from, into, workers := newSource(t).App(), target.App(func(c *framework.Config) { c.Lease = 3 * time.Second }), target.App()
			workers.Create(mail, framework.CreateOptions{})
			workers.Create(audit, framework.CreateOptions{})
			from.PutTexts(jobs, "before")
			start(t, from.App, into.App, relay.Route{Source: jobsQueue, To: events})
			from.AwaitCounts(jobsQueue, apptest.Counts{Acked: 1})

			require.NoError(t, redis.Client().FlushAll(t.Context()).Err())
			for _, subscription := range backFirst {
				workers.Create(subscription, framework.CreateOptions{})
			}
			from.PutTexts(jobs, "after")
			apptest.Until(t, "it says why it waits", func() bool { return into.Log.Count("in case the store has lost them") > 0 })
			workers.Create(mail, framework.CreateOptions{})
			from.AwaitCounts(jobsQueue, apptest.Counts{Acked: 2})
			require.Equal(t, []string{"after"}, workers.Texts(mail, framework.Waiting))
		})
	}
}

func TestItWaitsAtADepthLimit(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *apptest.Store) {
		from, into := newSource(t).App(), s.App()
		into.Create(jobsQueue, framework.CreateOptions{MaxDepth: new(int64(7))})
		from.PutAll(jobs, numbered(100, 20)...)
		stop := start(t, from.App, into.App, jobsRoute)
		apptest.Until(t, "it says why it waits", func() bool { return into.Log.Count("depth limit of 7") > 0 })
		stop()
		from.AwaitCounts(jobsQueue, apptest.Counts{Waiting: 93, Acked: 7})
		into.AwaitCounts(jobsQueue, apptest.Counts{Waiting: 7})
		start(t, from.App, into.App, jobsRoute)
		requireOnceInOrder(t, into, 100, 20)
	})
}

func TestRelaysThatDieOrStallStoreEachMessageOnceAndInOrder(t *testing.T) {
	const n, keys = 400, 10
	apptest.Each(t, func(t *testing.T, s *apptest.Store) {
		source, random := newSource(t), rand.New(rand.NewPCG(1, 2))
		source.Client().PutAll(jobs, numbered(n, keys)...)
		for _, fault := range []string{"dies before it acknowledges", "dies before it stores", "stalls before it stores"} {
			from, into := source.App(apptest.ShortLease), s.App(apptest.ShortLease)
			struck, thaw, batches := make(chan struct{}), apptest.NewGate(t), new(atomic.Int32)
			batches.Store(2 + random.Int32N(4))
			strike := func(b *transports.Batch) error {
				if len(b.Settles)+len(b.Appends) == 0 || batches.Add(-1) != 0 {
					return nil
				}
				from.Link.Cut()
				close(struck)
				if fault == "stalls before it stores" {
					return thaw.Wait(t.Context())
				}
				from.Crash()
				into.Crash()
				return transports.ErrUnreachable
			}
			if fault == "dies before it acknowledges" {
				from.Link.Refuse.Store(&strike)
			} else {
				into.Link.Refuse.Store(&strike)
			}
			start(t, from.App, into.App, jobsRoute)
			apptest.Next(t, struck)
			if fault == "stalls before it stores" {
				stop := start(t, source.App(apptest.ShortLease).App, s.App(apptest.ShortLease).App, jobsRoute)
				source.Client().AwaitCounts(jobsQueue, apptest.Counts{Acked: n})
				stop()
				thaw.Open()
				from.Link.Restore()
				// The one that stalled moves this, once it has found out.
				source.Client().Put(jobs, numbered(n+1, keys)[n])
				source.Client().AwaitCounts(jobsQueue, apptest.Counts{Acked: n + 1})
			}
		}
		requireOnceInOrder(t, s.Client(), n+1, keys)
	})
}

func TestAReplayAtTheSourceIsRelayedAgain(t *testing.T) {
	t.Parallel()
	from, into := newSource(t).App(), newSource(t).App()
	source := framework.Target{Destination: message.Topic("events"), Subscription: "out"}
	from.Create(framework.Target{Destination: source.Destination}, framework.CreateOptions{Retain: new(time.Hour)})
	from.Create(source, framework.CreateOptions{})
	into.Create(jobsQueue, framework.CreateOptions{})
	from.PutTexts(source.Destination, "a")
	start(t, from.App, into.App, relay.Route{Source: source, To: jobs})
	into.AwaitCounts(jobsQueue, apptest.Counts{Waiting: 1})
	_, err := from.Admin().Replay(t.Context(), source, time.Time{}, framework.Bulk{})
	require.NoError(t, err)
	into.AwaitCounts(jobsQueue, apptest.Counts{Waiting: 2})
}

func TestABadRouteIsRefused(t *testing.T) {
	t.Parallel()
	source := newSource(t)
	from, same, into := source.App(), source.App(), newSource(t).App()
	topic := framework.Target{Destination: message.Topic("a.*"), Subscription: "s"}
	for want, err := range map[string]error{
		"back to their source": relay.Run(t.Context(), from.App, same.App, jobsRoute),
		"for ever":             relay.Run(t.Context(), from.App, from.App, relay.Route{Source: topic, To: message.Topic("a.b")}),
		"needs a subscription": relay.Run(t.Context(), from.App, into.App, relay.Route{Source: framework.Target{Destination: topic.Destination}}),
		"a.*":                  relay.Run(t.Context(), from.App, into.App, relay.Route{Source: jobsQueue, To: topic.Destination}),
		"Selector":             relay.Run(t.Context(), from.App, into.App, relay.Route{Source: jobsQueue, Selector: "a ="}),
		"nil":                  relay.Run(t.Context(), nil, into.App, jobsRoute),
	} {
		require.ErrorContains(t, err, want)
	}
	require.Error(t, relay.Route{}.Check())
}

func TestItEndsWhenEitherAppShutsDown(t *testing.T) {
	t.Parallel()
	for which := range 2 {
		apps := [...]*apptest.App{newSource(t).App(), newSource(t).App()}
		done := apptest.Async(func() error { return relay.Run(t.Context(), apps[0].App, apps[1].App, jobsRoute) })
		apps[0].PutTexts(jobs, "a")
		apps[0].AwaitCounts(jobsQueue, apptest.Counts{Acked: 1})
		apps[which].Stop()
		require.NoError(t, apptest.Next(t, done))
	}
}
