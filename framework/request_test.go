package framework_test

import (
	"cmp"
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func echo(ctx context.Context, m *message.Message) error {
	return handlers.Reply(ctx, message.Bytes(m.Body))
}

func TestManyRequestsInFlightEachGetTheirOwnReply(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		worker, caller, ctx := s.Worker(onJobs, echo), s.App(), apptest.Context(t)
		var calls errgroup.Group
		for _, text := range append(numbers(40), string(patterned(100<<10))) {
			calls.Go(func() error {
				request := &message.Message{Body: []byte(text), CorrelationID: "the same for all"}
				reply, err := caller.Request(ctx, jobs, request)
				if err == nil {
					assert.Equal(t, []string{text, "the same for all"}, []string{reply.Text(), reply.CorrelationID})
					assert.Zero(t, request.ReplyTo)
				}
				return err
			})
		}
		require.NoError(t, calls.Wait())
		assert.Len(t, storedQueues(t, worker), 2, "one reply queue for the App")
		caller.Stop()
		assert.Equal(t, []transports.Queue{jobsQ}, storedQueues(t, worker))
	})
}

func TestOnlyTheReplyOfTheAcknowledgedAttemptIsSent(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		in := newInbox()
		worker := s.Worker(binding{Queue: "jobs", Backoff: time.Millisecond}, in.then(func(ctx context.Context, m *message.Message) error {
			if err := handlers.Reply(ctx, message.Text(strconv.Itoa(m.Attempt))); err != nil || m.Attempt == 2 {
				return err
			}
			return errBoom
		}))
		ctx := apptest.Context(t)
		reply, err := worker.Request(ctx, jobs, message.Text("x"))
		require.NoError(t, err)
		request := in.next(t)
		assert.Equal(t, []string{"2", request.ID}, []string{reply.Text(), reply.CorrelationID})
		deadline, _ := ctx.Deadline()
		assert.WithinDuration(t, deadline, request.ExpiresAt, time.Second)
	})
}

func TestARequestThatIsDeadLetteredFailsItsCallerAtOnce(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		s.Worker(onJobs, returning(handlers.Permanent(errBoom)))
		_, err := s.Client().Request(apptest.Context(t), jobs, message.Text("x"))
		var failed *framework.ReplyError
		require.ErrorAs(t, err, &failed)
		assert.Equal(t, "boom", failed.Text)
	})
}

func TestARequestExpiresWithItsDeadline(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		caller := s.Client()
		caller.Create(jobsQ, framework.CreateOptions{})
		apptest.Until(t, "a request was stored in time", func() bool {
			_, err := caller.Request(apptest.Within(t, 2*brief), jobs, message.Text("x"))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return caller.Info(jobsQ).Entered > 0
		})
		caller.AwaitCounts(jobsQ, counts{Expired: caller.Info(jobsQ).Entered})
	})
}

func TestARequestThatNoSubscriptionMatchesFailsAtOnce(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		_, err := s.App().Request(apptest.Context(t), news, message.Text("anyone?"))
		require.ErrorIs(t, err, framework.ErrNotFound)
		require.ErrorContains(t, err, "no subscription matches")
	})
}

func TestALateReplyIsDroppedAndReachesNoLaterRequest(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		in, gate, caller := newInbox(), apptest.NewGate(t), s.App()
		worker := s.Worker(binding{Queue: "jobs", Concurrency: 1}, in.then(func(ctx context.Context, m *message.Message) error {
			return cmp.Or(gate.Wait(ctx), echo(ctx, m))
		}))
		ask := func(ctx context.Context, text string) <-chan error {
			return apptest.Async(func() error {
				reply, err := caller.Request(ctx, jobs, &message.Message{Body: []byte(text), CorrelationID: "reused"})
				if err == nil {
					assert.Equal(t, text, reply.Text())
				}
				return err
			})
		}
		ctx, giveUp := context.WithCancel(t.Context())
		first := ask(ctx, "first")
		replyTo := in.next(t).ReplyTo
		giveUp()
		require.ErrorIs(t, apptest.Next(t, first), context.Canceled)
		second := ask(t.Context(), "second")
		worker.AwaitCounts(jobsQ, counts{Running: 1, Waiting: 1})
		gate.Open()
		require.NoError(t, apptest.Next(t, second))
		apptest.Until(t, "both replies have left the store", func() bool {
			stats, err := worker.Link.Stats(t.Context(), []transports.Queue{{Destination: replyTo}})
			require.NoError(t, err)
			return stats[0].Acked == 2
		})

		caller.Stop()
		worker.PutTexts(replyTo, "after its App has gone")
		assert.Equal(t, []transports.Queue{jobsQ}, storedQueues(t, worker))
	})
}

func TestAReplyCanComeFromFurtherDownAPipeline(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.App()
		app.OnMessage(onJobs, func(ctx context.Context, m *message.Message) error {
			return handlers.SendOnAck(ctx, results, &message.Message{Body: m.Body, ReplyTo: m.ReplyTo, CorrelationID: m.ID})
		})
		app.OnMessage(binding{Queue: "results"}, echo)
		app.MustStart()
		reply, err := app.Request(apptest.Context(t), jobs, message.Text("passed on"))
		require.NoError(t, err)
		assert.Equal(t, "passed on", reply.Text())
	})
}

func TestAReplyCanBeSentByHand(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, ctx := s.Client(), apptest.Context(t)
		asked := apptest.Async(func() error { return errorOf(app.Request(ctx, jobs, message.Text("x"))) })
		request := receive(t, app.Attach(onJobs))
		app.Put(request.ReplyTo, &message.Message{CorrelationID: request.ID})
		require.NoError(t, apptest.Next(t, asked))
	})
}

func TestReplyWithNoReplyToIsAnError(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		worker := s.Worker(binding{Queue: "jobs", MaxAttempts: 1}, echo)
		worker.PutTexts(jobs, "x")
		assert.Contains(t, deadLetter(t, worker).LastError(), "no ReplyTo")
	})
}

func TestRequestKeepsItsDeadlineWhileAnotherWaitsForTheStore(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.Worker(onJobs, echo)
		ask := func(ctx context.Context) error { return errorOf(app.Request(ctx, jobs, message.Text("x"))) }
		first := stalled(t, app, ask)
		requireEndsWithItsContext(t, ask)
		app.Link.Restore()
		require.NoError(t, apptest.Next(t, first))
	})
}

func TestARequestThatDiesFurtherDownAPipelineFailsItsCaller(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.App()
		app.OnMessage(onJobs, func(ctx context.Context, m *message.Message) error { return handlers.SendOnAck(ctx, results, m) })
		app.OnMessage(binding{Queue: "results"}, returning(handlers.Permanent(errBoom)))
		app.MustStart()
		_, err := app.Request(apptest.Context(t), jobs, &message.Message{CorrelationID: "mine"})
		require.ErrorAs(t, err, new(*framework.ReplyError))
		assert.EqualError(t, err, "the request failed: boom")
	})
}
