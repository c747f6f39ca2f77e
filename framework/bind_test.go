package framework_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/pool"
)

func TestABindingComesAndGoesWhileTheOthersRun(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, gate, in := s.App(), apptest.NewGate(t), newInbox()
		require.ErrorContains(t, errorOf(app.Bind(t.Context(), onJobs, in)), "has not started")
		app.Handle(binding{Queue: "results"}, in)
		app.OnDeadLetter(func(context.Context, *framework.StoredMessage) {})
		ran := apptest.Async(func() error { return app.Run(t.Context()) })
		app.PutTexts(results, "started")
		in.next(t)
		apptest.Until(t, "a bad binding is Bind's error", func() bool {
			_, err := app.Bind(t.Context(), binding{Queue: "jobs", Concurrency: -1}, in)
			return strings.Contains(err.Error(), "Concurrency")
		})

		closed, began := make(chan int, 1), newInbox()
		bound, err := app.Bind(t.Context(), jobsInOrder, handlers.Instances(func(context.Context) (handlers.Handler, error) {
			return &bean{closed: closed, handle: began.then(waitingAt(gate))}, nil
		}))
		require.NoError(t, err)
		app.PutTexts(jobs, "running", "waiting")
		began.next(t) // the store counts it as running from its fetch on
		app.AwaitCounts(jobsQ, counts{Running: 1, Waiting: 1})
		require.ErrorIs(t, errorOf(app.Admin().Delete(t.Context(), jobsQ)), framework.ErrInUse)

		cutShort, _ := errors.AsType[*framework.ShutdownError](bound.Close(apptest.Within(t, brief)))
		assert.Equal(t, &framework.ShutdownError{Cancelled: 1}, cutShort)
		require.NoError(t, bound.Close(t.Context()))
		assert.Len(t, closed, 1)
		assert.Len(t, app.Bindings(), 1)
		assert.Equal(t, counts{Waiting: 2}, app.Counts(jobsQ))
		counted(t, 2)(app.Admin().Delete(t.Context(), jobsQ))

		app.PutTexts(results, "still running")
		in.next(t)
		assert.Empty(t, ran)
		for _, q := range storedQueues(t, app) {
			assert.Equal(t, results, q.Destination)
		}
	})
}

func TestCloseLetsRunningCallsFinish(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, in := s.App(), newInbox()
		app.MustStart()
		bound, err := app.Bind(t.Context(), jobsInOrder, in.then(func(ctx context.Context, _ *message.Message) error {
			<-handlers.Draining(ctx)
			return ctx.Err()
		}))
		require.NoError(t, err)
		app.PutTexts(jobs, "running", "waiting")
		in.next(t)
		require.NoError(t, bound.Close(apptest.Context(t)))
		assert.Equal(t, counts{Acked: 1, Waiting: 1}, app.Counts(jobsQ))
		assert.Zero(t, app.Info(jobsQ).Workers)
	})
}

func TestQueuesShareAPoolByWeightAndOneAloneUsesItAll(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app, shared, all := s.App(), pool.NewShared(20), new(apptest.Gauge)
		var done [3]atomic.Int64
		for i, weight := range []int{6, 3, 1} {
			name := numbers(3)[i]
			app.PutTexts(message.Queue(name), numbers(1000)...)
			app.OnMessage(binding{Queue: name, Pool: shared, Weight: weight}, func(context.Context, *message.Message) error {
				defer all.Enter()()
				time.Sleep(time.Second)
				done[i].Add(1)
				return nil
			})
		}
		doneIn := func(d time.Duration) (n [3]int64) {
			for i := range done {
				done[i].Store(0)
			}
			time.Sleep(d)
			var held int64
			for i := range done {
				n[i], held = done[i].Load(), held+app.Counts(framework.Target{Destination: message.Queue(numbers(3)[i])}).Running
			}
			assert.LessOrEqual(t, held, int64(21), "as one binding of that size")
			return n
		}
		app.MustStart()
		doneIn(3*time.Second + time.Second/2)
		assert.Equal(t, [3]int64{120, 60, 20}, doneIn(10*time.Second))
		doneIn(100 * time.Second)
		for _, name := range []string{"0", "1"} {
			require.NoError(t, app.Admin().Pause(t.Context(), framework.Target{Destination: message.Queue(name)}))
		}
		doneIn(3 * time.Second)
		assert.Equal(t, [3]int64{0, 0, 200}, doneIn(10*time.Second))
		assert.Equal(t, 20, all.Peak())
		app.Stop()
	})
}

func TestAPoolWithFewerSlotsThanQueuesServesThemAll(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, shared, running, in := s.App(), pool.NewShared(1), new(apptest.Gauge), newInbox()
		for _, name := range numbers(4) {
			app.OnMessage(binding{Queue: name, Pool: shared}, func(ctx context.Context, m *message.Message) error {
				defer running.Enter()()
				return in.OnMessage(ctx, m)
			})
		}
		app.MustStart()
		for _, name := range numbers(3) {
			app.PutTexts(message.Queue(name), numbers(300)...)
		}
		apptest.Take(t, in, 900)
		assert.Equal(t, 1, running.Peak())
	})
}

func TestRetryForEndsInADeadLetterOnTime(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app := s.Worker(binding{Queue: "jobs", RetryFor: 72 * time.Hour, MaxBackoff: 2 * time.Hour}, returning(errBoom), longLease)
		app.Put(jobs, delayed(time.Hour, "x"))
		time.Sleep(73*time.Hour - time.Second)
		assert.Equal(t, counts{Delayed: 1}, app.Counts(jobsQ))
		time.Sleep(2 * time.Second)
		assert.Equal(t, counts{Dead: 1}, app.Counts(jobsQ))

		counted(t, 1)(app.Admin().RetryDead(t.Context(), jobsQ, everything, framework.Bulk{}))
		time.Sleep(71 * time.Hour)
		assert.Equal(t, counts{Delayed: 1}, app.Counts(jobsQ), "a retried dead letter has its time anew")
	})
}

func TestATypeThatNobodyKnowsWaitsOutADeployAndThenDies(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app := s.Serve(binding{Queue: "jobs", MaxAttempts: 3}, handlers.ByType(map[string]handlers.Handler{"v1": returning(nil)}), longLease)
		id := app.Put(jobs, &message.Message{Type: "v2"})
		time.Sleep(45 * time.Minute)
		assert.Equal(t, counts{Delayed: 1}, app.Counts(jobsQ))
		time.Sleep(15 * time.Minute)
		assert.Equal(t, counts{Dead: 1}, app.Counts(jobsQ))
		assert.Less(t, len(app.Story(id)), 100)
	})
}
