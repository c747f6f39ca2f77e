package scrape_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/httpapi/internal/scrape"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/worker"
)

func TestMain(m *testing.M) { apptest.Main(m) }

var jobs = framework.Target{Destination: message.Queue("jobs")}

func get(h http.Handler) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func page(tb testing.TB, s *scrape.Scraper) string {
	h, err := s.Read(tb.Context())
	require.NoError(tb, err)
	return get(h)
}

// series gives the values by name and own labels, as in "queue_depth jobs waiting".
func series(t *testing.T, s *scrape.Scraper) map[string]float64 {
	values := map[string]float64{}
	for line := range strings.Lines(page(t, s)) {
		if line, ours := strings.CutPrefix(line, "onmessage_"); ours {
			name, rest, _ := strings.Cut(line, "{")
			labels, value, _ := strings.Cut(rest, "} ")
			for label := range strings.SplitSeq(labels, ",") {
				if key, text, _ := strings.Cut(label, "="); !strings.HasPrefix(key, "otel_") && !strings.HasPrefix(key, "server_") && key != "messaging_system_name" {
					name += " " + strings.Trim(text, `"`)
				}
			}
			var err error
			values[name], err = strconv.ParseFloat(strings.TrimSpace(value), 64)
			require.NoError(t, err)
		}
	}
	return values
}

func TestEveryQueueIsReportedWithOrWithoutAWorker(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *apptest.Store) {
		client, gate := s.Client(), apptest.NewGate(t)
		audit := framework.Target{Destination: message.Topic("orders.*"), Subscription: "audit"}
		client.Create(audit, framework.CreateOptions{})
		client.PutTexts(message.Topic("orders.paid"), "a", "b")
		client.PutAll(jobs.Destination, message.Text("dies"), message.Text("runs"), &message.Message{DeliverAt: time.Now().Add(time.Hour)})
		s.Worker(framework.Binding{Queue: "jobs"}, func(ctx context.Context, m *message.Message) error {
			if m.Text() == "dies" {
				return handlers.Permanent(errors.New("no"))
			}
			return gate.Wait(ctx)
		})
		s.Worker(framework.Binding{Topic: "jobs", NonDurable: true}, func(context.Context, *message.Message) error { return nil })
		client.AwaitCounts(jobs, apptest.Counts{Running: 1, Delayed: 1, Dead: 1})

		got := series(t, scrape.New(client.Admin()))
		assert.Positive(t, got["queue_oldest_age_seconds audit orders.*"])
		delete(got, "queue_oldest_age_seconds audit orders.*")
		assert.Equal(t, map[string]float64{
			"store_up": 1, "upkeep_depth": 0,

			"queue_depth jobs waiting": 0, "queue_depth jobs running": 1, "queue_depth jobs delayed": 1, "queue_depth jobs dead": 1,
			"queue_oldest_age_seconds jobs": 0, "queue_workers jobs": 1, "queue_trouble dead_letters warning jobs": 1,

			"queue_depth audit orders.* waiting": 2, "queue_depth audit orders.* running": 0,
			"queue_depth audit orders.* delayed": 0, "queue_depth audit orders.* dead": 0,
			"queue_workers audit orders.*": 0, "queue_trouble no_worker problem audit orders.*": 1,
		}, got)
	})
}

func TestAWorkerAndAScrapeGiveAQueueTheSameSeries(t *testing.T) {
	var endpoints worker.Endpoints
	app, err := worker.Open(t.Context(), worker.WithURL(testserver.StartRedis(t).URL()), worker.WithEndpoints(&endpoints))
	require.NoError(t, err)
	defer func() { assert.NoError(t, app.Shutdown(t.Context())) }()
	for _, b := range []framework.Binding{{Queue: "jobs"}, {Topic: "orders", Subscription: "mail"}, {Topic: "orders.#", Subscription: "audit"}} {
		app.OnMessage(b, func(context.Context, *message.Message) error { return nil })
	}
	require.NoError(t, app.Start(t.Context()))

	shared := func(page string) (lines []string) {
		for line := range strings.Lines(page) {
			if strings.Contains(line, "onmessage_queue_depth") || strings.Contains(line, "onmessage_queue_oldest_age") {
				lines = append(lines, line)
			}
		}
		return lines
	}
	fromWorker := shared(get(&endpoints))
	assert.Len(t, fromWorker, 3*5+4)
	assert.Equal(t, fromWorker, shared(page(t, scrape.New(app.Admin()))))
}

func TestWhatFallsDueWithNoWorkerIsReportedAndWhatIsDeletedIsNot(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *apptest.Store) {
		client := s.Client()
		scraper := scrape.New(client.Admin())
		client.Put(jobs.Destination, &message.Message{DeliverAt: time.Now().Add(time.Minute)})
		require.NoError(t, client.Admin().PutSchedule(t.Context(), "rare", "@daily", message.Queue("reports"), message.Text("")))
		require.NoError(t, client.Admin().PutSchedule(t.Context(), "often", "@hourly", message.Queue("reports"), message.Text("")))
		got := series(t, scraper)
		assert.Equal(t, 1.0, got["queue_depth jobs delayed"])
		assert.Equal(t, 3600.0, got["schedule_next_tick_seconds reports"])

		time.Sleep(61 * time.Minute)
		got = series(t, scraper)
		assert.Equal(t, 1.0, got["queue_depth jobs waiting"])
		assert.Equal(t, 1.0, got["queue_trouble no_worker problem jobs"])
		assert.Equal(t, -60.0, got["schedule_next_tick_seconds reports"])

		_, err := client.Admin().Delete(t.Context(), jobs)
		require.NoError(t, errors.Join(err, client.Admin().DeleteSchedule(t.Context(), "rare"), client.Admin().DeleteSchedule(t.Context(), "often")))
		time.Sleep(time.Second)
		assert.Equal(t, map[string]float64{"store_up": 1, "upkeep_depth": 0}, series(t, scraper))
	})
}

func TestAGroupThatNoWorkerIsLeftToCountIsUpkeep(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *apptest.Store) {
		sender := s.App()
		_, err := sender.SendGroup(t.Context(), message.Group{
			Parts: []message.Step{{To: jobs.Destination, Message: message.Text("part")}},
			Then:  message.Step{To: message.Queue("then"), Message: message.Text("then")},
		})
		require.NoError(t, err)
		sender.Stop()
		dying := s.App()
		refuseCounting := func(b *transports.Batch) error {
			if len(b.Settles) > 0 && b.Settles[0].Queue != jobs {
				return transports.ErrUnreachable
			}
			return nil
		}
		dying.Link.Refuse.Store(&refuseCounting)
		dying.OnMessage(framework.Binding{Queue: "jobs"}, func(context.Context, *message.Message) error { return nil })
		dying.MustStart()
		s.Client().AwaitCounts(jobs, apptest.Counts{Acked: 1})
		dying.Crash()

		scraper := scrape.New(s.Client().Admin())
		assert.Equal(t, 1.0, series(t, scraper)["upkeep_depth"])
		s.App().MustStart()
		time.Sleep(time.Minute)
		got := series(t, scraper)
		assert.Zero(t, got["upkeep_depth"])
		assert.Equal(t, 1.0, got["queue_depth then waiting"])
	})
}

func TestAStoreThatIsAwayIsDownAndNotEmpty(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	client := apptest.At(t, redis.URL()).Client()
	client.PutTexts(jobs.Destination, "a")
	scraper := scrape.New(client.Admin())
	require.Equal(t, 1.0, series(t, scraper)["queue_depth jobs waiting"])

	redis.Kill()
	var got map[string]float64
	apptest.Until(t, "the reading changes", func() bool {
		got = series(t, scraper)
		return got["queue_depth jobs waiting"] != 1
	})
	assert.Equal(t, map[string]float64{"store_up": 0}, got)
	assert.Contains(t, client.Log.String(), "the store could not be read for metrics")

	redis.Restart()
	apptest.Until(t, "the queue is back", func() bool { return series(t, scraper)["queue_depth jobs waiting"] == 1 })

	client.Stop()
	_, err := scrape.New(client.Admin()).Read(t.Context())
	assert.ErrorIs(t, err, framework.ErrClosed)
}

// slowStore counts the listings of a real store, and makes each take a while.
type slowStore struct {
	*apptest.Link
	delay    time.Duration
	listings atomic.Int64
}

func (s *slowStore) Queues(ctx context.Context) ([]transports.Queue, error) {
	s.listings.Add(1)
	select {
	case <-time.After(s.delay):
		return s.Link.Queues(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestManyScrapesReadTheStoreNoMoreThanOne(t *testing.T) {
	for _, c := range []struct {
		delay    time.Duration
		listings int64
		up       float64
	}{{0, 60, 1}, {500 * time.Millisecond, 11, 1}, {time.Hour, 4, 0}} {
		apptest.InVirtualTime(t, func(t *testing.T, s *apptest.Store) {
			store := &slowStore{Link: s.Client().Link, delay: c.delay}
			app := framework.New(store, framework.Config{Logger: slog.New(slog.DiscardHandler)})
			defer func() { assert.NoError(t, app.Shutdown(t.Context())) }()
			scraper := scrape.New(app.Admin())
			var scrapers sync.WaitGroup
			for range 16 {
				scrapers.Go(func() {
					for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
						_, err := scraper.Read(t.Context())
						assert.NoError(t, err)
					}
				})
			}
			scrapers.Wait()
			assert.Equal(t, c.listings, store.listings.Load(), "in a minute, when one takes %v", c.delay)
			assert.Equal(t, c.up, series(t, scraper)["store_up"])
		})
	}
}

func withQueues(tb testing.TB, url string, n int) *framework.App {
	app, err := worker.Open(tb.Context(), worker.WithURL(url))
	require.NoError(tb, err)
	for i := range n {
		_, err := app.Send(tb.Context(), message.Queue(fmt.Sprint("q", i)), &message.Message{NonPersistent: true})
		require.NoError(tb, err)
	}
	return app
}

func TestNoQueueIsLostToTheSDKsLimitOnSeries(t *testing.T) {
	app := withQueues(t, "sqlite::memory:", 600)
	defer func() { assert.NoError(t, app.Shutdown(t.Context())) }()
	assert.Equal(t, 600*4, strings.Count(page(t, scrape.New(app.Admin())), "onmessage_queue_depth{messaging_destination_name="))
}

func BenchmarkScrape(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		for store, url := range map[string]string{"redis": testserver.StartRedis(b).URL(), "sqlite": "sqlite:" + filepath.Join(b.TempDir(), "b.db")} {
			b.Run(fmt.Sprint(store, "/", n), func(b *testing.B) {
				require.NoError(b, withQueues(b, url, n).Shutdown(b.Context()))
				app := withQueues(b, url, 0) // one that has not sent does no tidying meanwhile
				defer func() { assert.NoError(b, app.Shutdown(b.Context())) }()
				for b.Loop() {
					b.ReportMetric(float64(len(page(b, scrape.New(app.Admin())))), "bytes/page")
				}
			})
		}
	}
}
