package framework_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func TestStatusFollowsAMessageFromAnotherProcess(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		client, gate := s.Client(), apptest.NewGate(t)
		id := client.Put(jobs, message.Text("x"))
		assert.Equal(t, framework.Status{ID: id, State: framework.PhaseWaiting, Queue: jobsQ}, statusOf(t, client, id))
		last, err := client.Wait(apptest.Within(t, brief), id)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Contains(t, []framework.Phase{framework.PhaseWaiting, framework.PhaseUnknown}, last.State)

		s.Worker(onJobs, func(ctx context.Context, _ *message.Message) error {
			handlers.SetProgress(ctx, 3, 10)
			return errors.Join(gate.Wait(ctx), handlers.SetResult(ctx, colored("red", "result")))
		}, longLease)
		apptest.Until(t, "its progress shows", func() bool {
			got := statusOf(t, client, id)
			return got.State == framework.PhaseRunning && got.Done == 3 && got.Total == 10
		})
		gate.Open()
		got := waitFor(t, client, id)
		assert.Equal(t, framework.PhaseDone, got.State)
		assert.Equal(t, map[string]any{"color": "red"}, got.Result.Properties)
	})
}

func TestStatusTellsEveryEnd(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.Worker(binding{Queue: "jobs", MaxAttempts: 1}, func(ctx context.Context, m *message.Message) error {
			if m.Text() == "fail" {
				return errors.Join(echoResult(ctx, m), errBoom)
			}
			return nil
		})
		ids := app.PutTexts(jobs, "ok", "fail")
		cancelled, moved := app.Put(jobs, delayed(time.Hour, "x")), app.Put(results, message.Text("ok"))
		expired := app.Put(message.Queue("unserved"), &message.Message{ExpiresAt: time.Now().Add(brief)})
		require.NoError(t, app.Cancel(t.Context(), cancelled))
		counted(t, 1)(app.Admin().Move(t.Context(), resultsQ, jobsQ, framework.Bulk{}))
		neverSent := new(transports.IDSource).Next(time.Now(), jobsQ.Shard()).String()
		for id, want := range map[string]framework.Phase{
			ids[0]: "done", ids[1]: "failed", cancelled: "cancelled", moved: "done", expired: "expired", neverSent: "unknown",
		} {
			assert.Equal(t, want, waitFor(t, app, id).State)
			assert.Equal(t, want, statusOf(t, app, id).State)
		}
		assert.Equal(t, framework.Status{ID: ids[1], State: "failed", Error: "boom", Queue: jobsQ}, statusOf(t, app, ids[1]))
		require.ErrorContains(t, errorOf(app.Wait(t.Context(), "")), "not a message id")
	})
}

func TestATopicsMessageIsDoneWhenEverySubscriptionIs(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		gate := apptest.NewGate(t)
		app := s.Worker(binding{Topic: "news", Subscription: "quick"}, echoResult)
		s.Worker(binding{Topic: "news", Subscription: "slow"}, waitingAt(gate))
		id := app.Put(news, message.Text("x"))
		app.AwaitCounts(subscription("news", "quick"), counts{Acked: 1})
		require.ErrorIs(t, errorOf(app.Wait(apptest.Within(t, brief), id)), context.DeadlineExceeded)
		gate.Open()
		assert.Equal(t, framework.PhaseDone, waitFor(t, app, id).State)
	})
}

func TestManyWaitersShareTheirReadsAndReturnSoonAfterTheEnd(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		client, end := s.Client(), time.Now().Add(10*time.Second+time.Millisecond)
		var waiters sync.WaitGroup
		for _, id := range client.PutTexts(jobs, numbers(300)...) {
			waiters.Go(func() {
				got, err := client.Wait(t.Context(), id)
				assert.NoError(t, err)
				assert.Equal(t, framework.PhaseDone, got.State)
				assert.WithinRange(t, time.Now(), end, end.Add(50*time.Millisecond))
			})
		}
		time.Sleep(time.Second)
		before := client.Link.Reads.Load()
		time.Sleep(time.Until(end))
		assert.Less(t, client.Link.Reads.Load()-before, int64(600))
		s.Worker(onJobs, returning(nil))
		waiters.Wait()
	})
}

// slowRecords is a store that takes a second to give records, which a lookup begins with.
type slowRecords struct{ *apptest.Link }

func (s slowRecords) Records(ctx context.Context, keys ...transports.RecordKey) ([]transports.Record, error) {
	time.Sleep(time.Second)
	return s.Link.Records(ctx, keys...)
}

func TestWaitersWhoseMessagesEndBeforeTheirFirstLookDoNotEachSearchTheJournal(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		const count = 500
		client := s.Client()
		ids := client.PutTexts(jobs, numbers(count)...)
		slow := framework.New(slowRecords{client.Link}, framework.Config{})
		defer func() { assert.NoError(t, slow.Shutdown(t.Context())) }()
		var waiters sync.WaitGroup
		for _, id := range ids {
			waiters.Go(func() {
				got, err := slow.Wait(t.Context(), id)
				assert.NoError(t, err)
				assert.Equal(t, framework.PhaseDone, got.State)
			})
		}
		time.Sleep(time.Millisecond)
		s.Worker(onJobs, returning(nil))
		waiters.Wait()
		assert.Less(t, client.Link.Reads.Load(), int64(count/2))
	})
}

func TestAbortCancelsOneHandlerAndNothingOfItCounts(t *testing.T) {
	for name, returns := range map[string]error{"success": nil, "failure": handlers.Permanent(errBoom)} {
		t.Run(name, func(t *testing.T) {
			apptest.Each(t, func(t *testing.T, s *store) {
				causes, gate, in := make(chan error, 1), apptest.NewGate(t), newInbox()
				s.Worker(binding{Queue: "jobs", Timeout: time.Hour}, in.then(func(ctx context.Context, m *message.Message) error {
					if m.Text() == "bystander" {
						return gate.Wait(ctx)
					}
					err := errors.Join(handlers.SendOnAck(ctx, results, m), echoResult(ctx, m), untilCancelled(ctx, m))
					causes <- errors.Join(err, context.Cause(ctx))
					return returns
				}))
				client := s.Client()
				client.Create(resultsQ, framework.CreateOptions{})
				ids := client.PutTexts(jobs, "aborted", "bystander")
				apptest.Take(t, in, 2)
				require.NoError(t, client.Abort(t.Context(), ids[0]))
				require.ErrorIs(t, apptest.Next(t, causes), handlers.ErrAborted)
				require.ErrorIs(t, client.Abort(t.Context(), ids[0]), framework.ErrNotFound)
				gate.Open()
				client.AwaitCounts(jobsQ, counts{Acked: 1})
				assert.Equal(t, framework.Status{ID: ids[0], State: "cancelled", Queue: jobsQ}, waitFor(t, client, ids[0]))
				assert.Equal(t, []string{"sent", "aborted"}, client.Story(ids[0]))
				assert.Zero(t, client.Info(resultsQ).Entered)
				assert.Empty(t, in)
			})
		})
	}
}

func TestAnAbortedMessageCanBeSentAgainAtOnceWithItsUniqueKey(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		for _, key := range []string{"", "k"} {
			gate, in := apptest.NewGate(t), newInbox()
			app := s.Worker(onJobs, in.then(func(context.Context, *message.Message) error { return gate.Wait(t.Context()) }), longLease)
			m := &message.Message{Key: key, UniqueKey: "u" + key}
			aborted := app.Put(jobs, m)
			in.next(t)
			require.NoError(t, app.Abort(t.Context(), aborted))
			again := app.Put(jobs, m)
			require.NotEqual(t, aborted, again)
			gate.Open()
			assert.Equal(t, again, in.next(t).ID)
			app.Stop()
		}
	})
}

func TestTheNextOfAKeyWaitsForAnAbortedHandlerToReturn(t *testing.T) {
	for _, dies := range []bool{false, true} {
		t.Run(strconv.FormatBool(dies), func(t *testing.T) {
			apptest.Each(t, func(t *testing.T, s *store) {
				gate, in, noticed := apptest.NewGate(t), newInbox(), make(chan struct{})
				client, lease := s.App(longLease), longLease
				if dies {
					client, lease = s.App(apptest.ShortLease), apptest.ShortLease
				}
				worker := s.Worker(onJobs, in.then(func(ctx context.Context, m *message.Message) error {
					if m.Text() == "first" {
						<-ctx.Done()
						close(noticed)
						return gate.Wait(t.Context())
					}
					return nil
				}), lease)
				ids := client.PutAll(jobs, keyed("k", "first"), keyed("k", "second"))
				in.next(t)
				if dies {
					worker.Crash()
				}
				require.NoError(t, client.Abort(t.Context(), ids[0]))
				assert.Equal(t, framework.PhaseCancelled, statusOf(t, client, ids[0]).State)
				apptest.Next(t, noticed)
				assert.Empty(t, in)
				if gate.Open(); dies {
					s.Serve(onJobs, in, lease)
				}
				assert.Equal(t, "second", in.next(t).Text())
				client.AwaitCounts(jobsQ, counts{Acked: 1})
			})
		})
	}
}

func TestABatchGoesOnWhileAnyOfItsMessagesIsWanted(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		causes := make(chan error, 1)
		app := s.Serve(onJobs, handlers.Batch(2, time.Second, func(ctx context.Context, _ []*message.Message) error {
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return nil
		}))
		ids := app.PutTexts(jobs, "a", "b")
		for i, id := range ids {
			time.Sleep(time.Second)
			require.NoError(t, app.Abort(t.Context(), id))
			time.Sleep(time.Second)
			require.Len(t, causes, i)
		}
		require.ErrorIs(t, <-causes, handlers.ErrAborted)
	})
}
