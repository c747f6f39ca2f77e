package framework_test

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/framework/internal/groups"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

var (
	elsewhere  = message.Queue("elsewhere")
	elsewhereQ = framework.Target{Destination: elsewhere}
)

// holdForwarding keeps app from storing anything in the shard of to, until the function that it gives is called.
func holdForwarding(app *apptest.App, to message.Destination) (release func()) {
	app.Link.Refuse.Store(new(func(b *transports.Batch) error {
		if len(b.Puts) > 0 && b.Puts[0].Key.Shard == transports.ShardOf(to) {
			return errBoom
		}
		return nil
	}))
	return func() { app.Link.Refuse.Store(nil) }
}

func TestAbortAndDeadPartsFollowPartsThatWereMoved(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		app := s.Client()
		id := sendGroup(t, app, groupOf(3, jobs))
		counted(t, 3)(app.Admin().Move(t.Context(), jobsQ, elsewhereQ, framework.Bulk{}))
		d, err := app.Attach(binding{Queue: "elsewhere"}).Receive(apptest.Context(t))
		require.NoError(t, err)
		require.NoError(t, d.Fail(t.Context(), handlers.Permanent(errBoom)))
		apptest.Until(t, "the part counts", func() bool { return statusOf(t, app, id).Failed == 1 })
		var dead []string
		for m, err := range app.Admin().DeadParts(t.Context(), id) {
			require.NoError(t, err)
			dead = append(dead, m.Text())
		}
		assert.Equal(t, []string{"0"}, dead)
		require.NoError(t, app.Abort(t.Context(), id))
		assert.Equal(t, counts{Dead: 1}, app.Counts(elsewhereQ))
	})
}

func TestAbortTakesPartsThatAreStillInAnOutbox(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		s.Sharded = true
		ids := make(chan string, 1)
		worker := s.Worker(onJobs, func(ctx context.Context, _ *message.Message) error {
			id, err := handlers.SendGroupOnAck(ctx, groupOf(3, elsewhere))
			ids <- id
			return err
		})
		release := holdForwarding(worker, elsewhere)
		worker.Put(jobs, message.Text("x"))
		worker.AwaitCounts(jobsQ, counts{Acked: 1})
		id := apptest.Next(t, ids)
		require.ErrorContains(t, worker.Abort(apptest.Within(t, time.Second), id), "still on their way")
		release()
		require.NoError(t, worker.Abort(apptest.Context(t), id))
		info := worker.Info(elsewhereQ)
		assert.EqualValues(t, 3, info.Entered)
		assert.Equal(t, counts{}, worker.Counts(elsewhereQ))
	})
}

func TestAPartIsNotDoneWithoutAResultThatIsStillInAnOutbox(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		s.Sharded = true
		app := s.App()
		part := app.Trace(sendGroup(t, app, groupOf(2, jobs, elsewhere))).Effects[1]
		release := holdForwarding(app, jobs)
		app.Handle(binding{Queue: "elsewhere"}, handlers.Func(echoResult))
		app.MustStart()
		app.AwaitCounts(elsewhereQ, counts{Acked: 1})
		require.ErrorIs(t, errorOf(app.Wait(apptest.Within(t, brief), part)), context.DeadlineExceeded)
		release()
		assert.Equal(t, "1", waitFor(t, app, part).Result.Text())
		assert.Empty(t, app.Trace(part).Effects)
	})
}

func TestTheResultOfAPartThatOutlastsItsGroupIsFreed(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		var mended atomic.Bool
		app := s.Worker(binding{Queue: "jobs", MaxAttempts: 1}, func(ctx context.Context, _ *message.Message) error {
			if !mended.Load() {
				return errBoom
			}
			return handlers.SetResult(ctx, &message.Message{Body: make([]byte, 1000)})
		}, longLease)
		id := sendGroup(t, app, message.Group{Parts: groupOf(1, jobs).Parts})
		group, err := transports.ParseID(id)
		part, partErr := transports.ParseID(app.Trace(id).Effects[0])
		require.NoError(t, errors.Join(err, partErr))
		waitFor(t, app, id)
		require.NoError(t, app.Abort(t.Context(), id))
		time.Sleep(25 * time.Hour)
		mended.Store(true)
		counted(t, 1)(app.Admin().RetryDead(t.Context(), jobsQ, everything, framework.Bulk{}))
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, app.Counts(jobsQ).Acked)
		records, err := app.Link.Records(t.Context(), groups.ResultKey(part, group))
		require.NoError(t, err)
		assert.Empty(t, records[0].Version)
	})
}

func TestGroupsOnAClusterLeaveNoRecordOnceTheyAreFreed(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, 2, 0)
	s, n := apptest.At(t, cluster.URL()), 1200
	briefly := func(c *framework.Config) { c.ResultTTL = 3 * time.Second }
	type stage struct {
		id      string
		results []string
	}
	stages := make(chan stage, 1)
	app := s.App(briefly, apptest.ShortLease)
	app.Handle(binding{Queue: "results"}, handlers.Func(func(ctx context.Context, m *message.Message) (err error) {
		var done stage
		for result, err := range app.Results(ctx, m.CorrelationID) {
			if err != nil {
				return err
			}
			done.results = append(done.results, result.Text())
		}
		done.id, err = handlers.SendGroupOnAck(ctx, groupOf(n, message.Queue("unserved"), message.Queue("idle")))
		stages <- done
		return errors.Join(err, echoResult(ctx, m))
	}))
	app.Handle(onJobs, handlers.Func(echoResult))
	app.Handle(binding{Queue: "elsewhere"}, handlers.Batch(10, time.Millisecond, func(ctx context.Context, ms []*message.Message) (err error) {
		for _, m := range ms {
			err = errors.Join(err, echoResult(handlers.For(ctx, m), m))
		}
		return err
	}))
	app.MustStart()
	g := groupOf(n, jobs, elsewhere)
	for i, part := range g.Parts[:n/2] {
		part.Message.Key, part.Message.Tenant = strconv.Itoa(i%50), strconv.Itoa(i%5)
	}
	sendGroup(t, app, g)
	next := apptest.Next(t, stages)
	assert.Equal(t, numbers(n), next.results)
	app.AwaitCounts(resultsQ, counts{Acked: 1})
	aborted, err := app.Admin().Abort(apptest.Context(t), next.id)
	require.NoError(t, err)
	assert.Equal(t, n, aborted.Waiting)
	assert.Equal(t, framework.PhaseCancelled, waitFor(t, app, next.id).State)

	apptest.Until(t, "no record is left", func() bool {
		var left []string
		for _, addr := range cluster.Addrs() {
			client := redis.NewClient(&redis.Options{Addr: addr})
			for _, pattern := range []string{"*group/*", "*group-*", "*result/*"} {
				left = append(left, client.Keys(t.Context(), pattern).Val()...)
			}
			_ = client.Close()
		}
		return len(left) == 0
	})
	assert.Equal(t, counts{Acked: 1}, app.Counts(resultsQ))
}

func TestAGroupDrainsFromAFullRedis(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s := apptest.At(t, server.URL())
	id := sendGroup(t, s.Client(), groupOf(300, jobs))
	require.NoError(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	require.ErrorIs(t, errorOf(s.Client().SendGroup(t.Context(), groupOf(1, jobs))), transports.ErrFull)
	s.Worker(onJobs, echoResult)
	assert.Equal(t, framework.PhaseDone, waitFor(t, s.Client(), id).State)
	assert.Equal(t, []string{"then"}, s.Client().Texts(resultsQ, framework.Waiting))
}

func TestStatusCostsRedisTheSameWhateverTheBacklog(t *testing.T) {
	t.Parallel()
	for name, priority := range map[string]int{"stream": 0, "set": 1} {
		t.Run(name, func(t *testing.T) {
			server := testserver.StartRedis(t)
			app, ms := apptest.At(t, server.URL()).Client(), make([]*message.Message, 30_000)
			for i := range ms {
				ms[i] = &message.Message{Priority: priority}
			}
			ids := app.PutAll(jobs, ms...)
			require.NoError(t, app.Cancel(t.Context(), ids[20_000]))
			for i, want := range map[int]framework.Phase{0: "waiting", 1000: "waiting", 17_003: "waiting", 20_000: "cancelled", 29_999: "waiting"} {
				before := scriptsRun(t, server)
				assert.Equal(t, want, statusOf(t, app, ids[i]).State)
				assert.Less(t, scriptsRun(t, server)-before, 15, "message %d", i)
			}
		})
	}
}

func scriptsRun(t *testing.T, server *testserver.Redis) int {
	stats := server.Client().InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	calls, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
	n, err := strconv.Atoi(calls)
	require.NoError(t, err)
	return n
}

func TestResultsOfAnySizeComeInOrderThroughCrashesAndTransactions(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		const n = 1000
		random, want := rand.New(rand.NewPCG(1, 2)), make([]string, n)
		for i := range want {
			want[i] = strconv.Itoa(i) + strings.Repeat("x", []int{0, 0, 0, 200, 470, 500, 2000, 9000}[random.IntN(8)])
			if random.IntN(10) == 0 {
				want[i] = "none"
			}
		}
		leave := func(ctx context.Context, m *message.Message) error {
			if i, err := strconv.Atoi(m.Text()); err != nil || want[i] != "none" {
				return errors.Join(err, handlers.SetResult(ctx, message.Text(want[i])))
			}
			return nil
		}
		app := s.App(apptest.ShortLease)
		id := sendGroup(t, app, groupOf(n, jobs, elsewhere))
		received, err := app.Attach(binding{Queue: "elsewhere"}).ReceiveBatch(apptest.Context(t), 50)
		require.NoError(t, err)
		require.NoError(t, app.Transact(t.Context(), func(tx *framework.Tx) (err error) {
			for _, d := range received {
				err = errors.Join(err, leave(d.Context(), d.Message))
				tx.Ack(d)
			}
			return err
		}))
		for _, d := range received {
			i, _ := strconv.Atoi(d.Text())
			assert.Equal(t, want[i], cmp.Or(statusOf(t, app, d.ID).Result, message.Text("none")).Text())
		}

		var handled atomic.Int64
		doomed := s.Worker(onJobs, func(ctx context.Context, m *message.Message) error {
			if handled.Add(1) > 200 {
				return untilCancelled(ctx, m)
			}
			return leave(ctx, m)
		}, apptest.ShortLease)
		apptest.Until(t, "it is half way", func() bool { return handled.Load() > 200 })
		doomed.Crash()
		for _, queue := range []string{"jobs", "jobs", "elsewhere", "elsewhere"} {
			s.Worker(binding{Queue: queue}, leave, apptest.ShortLease)
		}
		assert.Equal(t, framework.Status{ID: id, State: framework.PhaseDone, Done: n, Total: n, Group: true}, waitFor(t, app, id))
		assert.True(t, slices.Equal(want, resultTexts(t, app, id)))
		app.AwaitCounts(resultsQ, counts{Waiting: 1})
	})
}

func TestAnAbortThatRacesTheEndEitherStopsThenOrSaysThatItCameLate(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		app, client := s.Worker(onJobs, echoResult), s.Client()
		client.Create(resultsQ, framework.CreateOptions{})
		late := counts{}
		for i := range 20 {
			id := sendGroup(t, client, groupOf(3, jobs))
			time.Sleep(time.Duration(i) * time.Millisecond) // moves the abort across the end
			want := framework.PhaseCancelled
			if err := client.Abort(t.Context(), id); err != nil {
				require.ErrorIs(t, err, framework.ErrNotFound)
				want = framework.PhaseDone
				late.Waiting++
			}
			assert.Equal(t, want, waitFor(t, client, id).State)
		}
		app.Stop()
		client.AwaitCounts(resultsQ, late)
	})
}

func TestAGroupPastADepthLimitStoresNothing(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.Client()
		app.Create(elsewhereQ, framework.CreateOptions{MaxDepth: new(int64(2))})
		id, err := app.SendGroup(apptest.Within(t, time.Second), groupOf(6, jobs, elsewhere))
		require.ErrorIs(t, err, transports.ErrFull)
		assert.Empty(t, id)
		assert.Equal(t, []transports.Queue{elsewhereQ}, storedQueues(t, app))
	})
}

func TestAGroupIsKeptUntilItsThenIsFinishedWhereverThatIsMoved(t *testing.T) {
	for name, to := range map[string]framework.Target{"queue": {Destination: message.Queue("other")}, "topic": subscription("news", "mail")} {
		t.Run(name, func(t *testing.T) {
			apptest.InVirtualTime(t, func(t *testing.T, s *store) {
				s.Sharded = true
				app, halfway := s.Worker(onJobs, echoResult, longLease), framework.Target{Destination: message.Queue("halfway")}
				app.Create(to, framework.CreateOptions{})
				ids := []string{sendGroup(t, app, groupOf(2, jobs)), sendGroup(t, app, groupOf(2, jobs))}
				time.Sleep(time.Hour)
				counted(t, 2)(app.Admin().Move(t.Context(), resultsQ, halfway, framework.Bulk{}))
				counted(t, 2)(app.Admin().Move(t.Context(), halfway, to, framework.Bulk{}))
				time.Sleep(50 * time.Hour)
				for _, id := range ids {
					assert.Equal(t, numbers(2), resultTexts(t, app, id))
				}
				counted(t, 2)(app.Admin().Purge(t.Context(), to, framework.Selection{All: true}, framework.Bulk{}))
				time.Sleep(25 * time.Hour)
				assert.True(t, isFreed(t, app, ids[0]) && isFreed(t, app, ids[1]))
			})
		})
	}
}
