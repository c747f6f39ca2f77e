package framework_test

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// groupOf has n parts with the texts "0" and on, which go to each of queues in turn. Then and Else go to results.
func groupOf(n int, queues ...message.Destination) message.Group {
	g := message.Group{Then: message.Step{To: results, Message: message.Text("then")}, Else: message.Step{To: results, Message: message.Text("else")}}
	for i, text := range numbers(n) {
		g.Parts = append(g.Parts, message.Step{To: queues[i%len(queues)], Message: message.Text(text)})
	}
	return g
}

func sendGroup(t *testing.T, app *apptest.App, g message.Group) string {
	t.Helper()
	id, err := app.SendGroup(apptest.Context(t), g)
	require.NoError(t, err)
	return id
}

func statusOf(t *testing.T, app *apptest.App, id string) framework.Status {
	t.Helper()
	s, err := app.Status(apptest.Context(t), id)
	require.NoError(t, err)
	return s
}

func waitFor(t *testing.T, app *apptest.App, id string) framework.Status {
	t.Helper()
	s, err := app.Wait(apptest.Context(t), id)
	require.NoError(t, err)
	return s
}

// resultTexts has "none" for a part with no result.
func resultTexts(t *testing.T, app *apptest.App, id string) (texts []string) {
	t.Helper()
	for m, err := range app.Results(apptest.Context(t), id) {
		require.NoError(t, err)
		texts = append(texts, cmp.Or(m, message.Text("none")).Text())
	}
	return texts
}

func echoResult(ctx context.Context, m *message.Message) error { return handlers.SetResult(ctx, m) }

// eachAndSharded is apptest.Each, and also runs test on a store where one commit reaches only one destination.
func eachAndSharded(t *testing.T, test func(t *testing.T, s *store)) {
	t.Parallel()
	t.Run("whole", func(t *testing.T) { apptest.Each(t, test) })
	t.Run("sharded", func(t *testing.T) {
		apptest.Each(t, func(t *testing.T, s *store) {
			s.Sharded = true
			test(t, s)
		})
	})
}

func TestThenFollowsTheLastPartOnceAndReadsTheResults(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		const n = 1500
		other, sender := message.Queue("other"), s.Client()
		id := sendGroup(t, sender, groupOf(n, jobs, other))
		assert.Equal(t, framework.Status{ID: id, State: framework.PhaseWaiting, Total: n, Group: true}, statusOf(t, sender, id))
		sender.Stop()

		var handled atomic.Int64
		part := func(ctx context.Context, m *message.Message) error {
			if handled.Add(1); m.Text() == "7" {
				return nil
			}
			return errors.Join(handlers.SetResult(ctx, message.Text("replaced")), echoResult(ctx, m))
		}
		in := newInbox()
		app := s.Serve(binding{Queue: "results"}, in)
		for _, queue := range []string{"jobs", "jobs", "other"} {
			s.Worker(binding{Queue: queue}, part)
		}
		then := in.next(t)
		assert.EqualValues(t, n, handled.Load())
		assert.Equal(t, "then "+id, then.Text()+" "+then.CorrelationID)
		want := numbers(n)
		want[7] = "none"
		assert.Equal(t, want, resultTexts(t, app, id))
		assert.Equal(t, framework.Status{ID: id, State: framework.PhaseDone, Done: n, Total: n, Group: true}, waitFor(t, app, id))
		app.AwaitCounts(resultsQ, counts{Acked: 1})

		trace := app.Trace(id)
		assert.Equal(t, []string{"sent", "acked"}, app.Story(id))
		assert.Contains(t, trace.Effects, then.ID)
		assert.Equal(t, id, app.Trace(trace.Effects[1]).Cause)
		assert.Equal(t, "1", statusOf(t, app, trace.Effects[1]).Result.Text())
	})
}

func TestElseFollowsTheFirstDeadPartAndThenFollowsTheirRetry(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		var mended atomic.Bool
		app := s.Worker(binding{Queue: "jobs", MaxAttempts: 1}, func(_ context.Context, m *message.Message) error {
			if strings.HasSuffix(m.Text(), "3") && !mended.Load() {
				panic("broken")
			}
			return nil
		})
		id := sendGroup(t, app, groupOf(30, jobs))
		got := waitFor(t, app, id)
		assert.Equal(t, [3]any{framework.PhaseFailed, int64(27), int64(3)}, [3]any{got.State, got.Done, got.Failed})
		assert.Contains(t, got.Error, "broken")
		var dead []string
		for m, err := range app.Admin().DeadParts(t.Context(), id) {
			require.NoError(t, err)
			dead = append(dead, m.Text())
		}
		assert.ElementsMatch(t, []string{"3", "13", "23"}, dead)

		mended.Store(true)
		counted(t, 3)(app.Admin().RetryDead(t.Context(), jobsQ, everything, framework.Bulk{}))
		assert.Equal(t, framework.PhaseDone, waitFor(t, app, id).State, "it has not failed once the retry has returned")
		app.AwaitCounts(resultsQ, counts{Waiting: 2})
		assert.Equal(t, []string{"else", "then"}, app.Texts(resultsQ, framework.Waiting))
	})
}

func TestElseFollowsAPartThatIsRemovedOrExpiresWithNoWorker(t *testing.T) {
	for want, remove := range map[string]func(app *apptest.App, part string) error{
		"was cancelled": func(app *apptest.App, part string) error { return app.Cancel(context.Background(), part) },
		"was purged": func(app *apptest.App, _ string) error {
			return errorOf(app.Admin().Delete(context.Background(), jobsQ))
		},
		"has expired": nil,
	} {
		t.Run(want, func(t *testing.T) {
			apptest.Each(t, func(t *testing.T, s *store) {
				app, g := s.Client(), groupOf(1, jobs)
				if remove == nil {
					g.Parts[0].Message.ExpiresAt = time.Now().Add(brief)
				}
				id := sendGroup(t, app, g)
				if remove != nil {
					require.NoError(t, remove(app, app.Trace(id).Effects[0]))
				}
				got := waitFor(t, app, id)
				assert.Equal(t, framework.PhaseFailed, got.State)
				assert.Contains(t, got.Error, want)
				assert.Equal(t, []string{"else"}, app.Texts(resultsQ, framework.Waiting))
			})
		})
	}
}

func TestAGroupWithNoPartsSendsThenAtOnceAndABadOneStoresNothing(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		app := s.Client()
		for want, spoil := range map[string]func(*message.Group){
			"part 1: it has a DedupKey":   func(g *message.Group) { g.Parts[1].Message.UniqueKey = "k" },
			"part 1: it is NonPersistent": func(g *message.Group) { g.Parts[1].Message.NonPersistent = true },
			"part 1: it goes to topic":    func(g *message.Group) { g.Parts[1].To = news },
			"part 0: message is nil":      func(g *message.Group) { g.Parts[0].Message = nil },
			"part 0: ":                    func(g *message.Group) { g.Parts[0].To = message.Destination{} },
			"Then: message is nil":        func(g *message.Group) { g.Then.Message = nil },
			"Else: ":                      func(g *message.Group) { g.Else.To = message.Destination{} },
		} {
			g := groupOf(2, jobs)
			spoil(&g)
			require.ErrorContains(t, errorOf(app.SendGroup(t.Context(), g)), want)
		}
		assert.Empty(t, storedQueues(t, app))

		id := sendGroup(t, app, groupOf(0))
		assert.Equal(t, []string{"then"}, app.Texts(resultsQ, framework.Waiting))
		assert.Equal(t, framework.PhaseDone, waitFor(t, app, id).State)
		assert.Empty(t, resultTexts(t, app, id))
		assert.Equal(t, framework.PhaseDone, waitFor(t, app, sendGroup(t, app, message.Group{})).State)
	})
}

func TestAStageStartsTheNextOnlyWithItsAcknowledgement(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		ids := make(chan string, 2)
		app := s.Worker(binding{Topic: "orders.*", Subscription: "split", Backoff: time.Millisecond}, func(ctx context.Context, m *message.Message) error {
			id, err := handlers.SendGroupOnAck(ctx, groupOf(5, jobs))
			if ids <- id; m.Attempt == 1 {
				return errBoom
			}
			return errors.Join(err, handlers.SetResult(ctx, message.Text(id)))
		})
		s.Worker(onJobs, echoResult)
		cause := app.Put(message.Topic("orders.new"), message.Text("x"))
		dropped, id := apptest.Next(t, ids), apptest.Next(t, ids)
		assert.Equal(t, framework.PhaseDone, waitFor(t, app, cause).State)
		assert.Equal(t, framework.PhaseDone, waitFor(t, app, id).State)
		assert.Equal(t, id, statusOf(t, app, cause).Result.Text())
		assert.Equal(t, numbers(5), resultTexts(t, app, id))
		assert.Equal(t, cause, app.Trace(id).Cause)
		assert.Equal(t, framework.PhaseUnknown, statusOf(t, app, dropped).State)
		assert.Equal(t, counts{Acked: 5}, app.Counts(jobsQ))
	})
}

func TestThenIsSentThoughTheWorkerOfTheLastPartDied(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		worker := s.Worker(onJobs, returning(nil), apptest.ShortLease)
		worker.Link.Refuse.Store(new(func(b *transports.Batch) error {
			if len(b.Settles) > 0 && b.Settles[0].Queue == role.GroupsOf(jobs) {
				return transports.ErrUnreachable
			}
			return nil
		}))
		id := sendGroup(t, worker, groupOf(3, jobs))
		worker.AwaitCounts(jobsQ, counts{Acked: 3})
		worker.Crash()
		in := newInbox()
		s.Serve(binding{Queue: "results"}, in, apptest.ShortLease)
		assert.Equal(t, id, in.next(t).CorrelationID)
	})
}

func TestResultsOutlastASlowGroupAndAreFreedWithIt(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app, g := s.Worker(onJobs, echoResult, longLease), groupOf(2, jobs)
		g.Parts[1].Message.DeliverAt, g.Then = time.Now().Add(48*time.Hour), message.Step{}
		id, single := sendGroup(t, app, g), app.Put(jobs, message.Text("single"))
		first := app.Trace(id).Effects[0]
		time.Sleep(23 * time.Hour)
		assert.Equal(t, "single", statusOf(t, app, single).Result.Text())
		time.Sleep(48 * time.Hour)
		assert.Nil(t, statusOf(t, app, single).Result)
		assert.Equal(t, numbers(2), resultTexts(t, app, id))
		time.Sleep(2 * time.Hour)
		for _, err := range app.Results(t.Context(), id) {
			require.ErrorIs(t, err, framework.ErrNotFound)
		}
		assert.Nil(t, statusOf(t, app, first).Result)
		assert.Equal(t, framework.PhaseDone, statusOf(t, app, id).State, "the journal still knows")
	})
}

func TestAGroupIsKeptUntilItsThenIsFinished(t *testing.T) {
	for name, then := range map[string]framework.Target{"queue": resultsQ, "topic": subscription("news", "mail")} {
		t.Run(name, func(t *testing.T) {
			apptest.InVirtualTime(t, func(t *testing.T, s *store) {
				app, g := s.Worker(onJobs, echoResult, longLease), groupOf(2, jobs)
				g.Then.To = then.Destination
				app.Create(then, framework.CreateOptions{})
				id := sendGroup(t, app, g)
				time.Sleep(50 * time.Hour)
				assert.Equal(t, numbers(2), resultTexts(t, app, id))
				counted(t, 1)(app.Admin().Purge(t.Context(), then, framework.Selection{All: true}, framework.Bulk{}))
				time.Sleep(25 * time.Hour)
				assert.True(t, isFreed(t, app, id))
			})
		})
	}
}

func TestAGroupIsKeptWhileItsThenIsADeadLetter(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		app := s.Worker(onJobs, echoResult, func(c *framework.Config) { c.ResultTTL = 100 * time.Millisecond })
		id := sendGroup(t, app, groupOf(2, jobs))
		r := app.Attach(binding{Queue: results.Name()})
		require.NoError(t, receive(t, r).Fail(t.Context(), handlers.Permanent(errBoom)))
		later := sendGroup(t, app, message.Group{Parts: groupOf(1, jobs).Parts})
		apptest.Until(t, "a later group is freed", func() bool { return waitFor(t, app, later).State == framework.PhaseDone && isFreed(t, app, later) })
		assert.Equal(t, numbers(2), resultTexts(t, app, id))

		counted(t, 1)(app.Admin().RetryDead(t.Context(), resultsQ, framework.Selection{All: true}, framework.Bulk{}))
		require.NoError(t, receive(t, r).Ack(t.Context()))
		apptest.Until(t, "it is freed", func() bool { return isFreed(t, app, id) })
	})
}

func isFreed(t *testing.T, app *apptest.App, group string) bool {
	for _, err := range app.Results(t.Context(), group) {
		return errors.Is(err, framework.ErrNotFound)
	}
	return false
}

func TestAbortTakesEveryPartAndNothingFollows(t *testing.T) {
	eachAndSharded(t, func(t *testing.T, s *store) {
		causes, other := make(chan error, 4), message.Queue("other")
		app := s.Worker(binding{Queue: "jobs", Concurrency: 2}, func(ctx context.Context, m *message.Message) error {
			if n, err := strconv.Atoi(m.Text()); err == nil && n > 0 {
				<-ctx.Done()
				causes <- context.Cause(ctx)
			}
			return nil
		})
		client := s.Client()
		client.Create(resultsQ, framework.CreateOptions{})
		id := sendGroup(t, client, groupOf(600, jobs, other))
		client.PutTexts(jobs, "no part")
		apptest.Until(t, "two hang", func() bool { return statusOf(t, client, id).Done == 1 && app.Counts(jobsQ).Running >= 2 })
		require.ErrorContains(t, client.Cancel(t.Context(), id), "a group's id")
		require.NoError(t, client.Abort(t.Context(), id))
		for _, cause := range apptest.Take(t, causes, 2) {
			require.ErrorIs(t, cause, handlers.ErrAborted)
		}
		require.NoError(t, client.Abort(t.Context(), id))
		assert.Equal(t, framework.PhaseCancelled, waitFor(t, client, id).State)
		app.AwaitCounts(jobsQ, counts{Acked: 2})
		assert.Equal(t, counts{}, app.Counts(framework.Target{Destination: other}))
		app.Stop()
		assert.Zero(t, client.Info(resultsQ).Entered)
	})
}

func TestResultsOfAGroupThatIsBeingFreedAreAnError(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app := s.Worker(onJobs, echoResult, func(c *framework.Config) { c.ResultTTL = time.Minute })
		id, err := app.SendGroup(t.Context(), message.Group{Parts: []message.Step{{To: jobs, Message: message.Text("x")}}})
		require.NoError(t, err)
		time.Sleep(time.Second)
		app.Link.Refuse.Store(new(func(b *transports.Batch) error {
			if len(b.Settles) > 0 {
				return transports.ErrUnreachable // as if it died between the two commits
			}
			return nil
		}))
		time.Sleep(time.Minute)
		var errs []error
		for _, err := range s.Client().Results(t.Context(), id) {
			errs = append(errs, err)
		}
		require.ErrorContains(t, errors.Join(errs...), "was freed")
	})
}
