package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker/workertest"
)

var (
	jobs    = message.Queue("jobs")
	errBusy = errors.New("busy")
)

func accept(context.Context, *message.Message) error { return nil }
func refuse(context.Context, *message.Message) error { return errBusy }

func texts(messages []*message.Message) (texts []string) {
	for _, m := range messages {
		texts = append(texts, m.Text())
	}
	return texts
}

func TestDrainSkipsBackoffUpToTheDeadLetter(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	app.OnMessage(framework.Binding{Queue: "jobs", Backoff: time.Hour}, refuse)
	id := app.MustSend(jobs, message.Text("doomed"))
	app.Drain()

	outcome := app.Outcome(id)
	assert.Equal(t, workertest.Dead, outcome.State)
	assert.Equal(t, 25, outcome.Attempts)
	assert.Len(t, outcome.Errors, 25)
	dead := app.DeadLetters()
	require.Len(t, dead, 1)
	assert.Equal(t, []string{id, "doomed", "busy"}, []string{dead[0].ID, dead[0].Text(), dead[0].LastError()})
}

func TestDrainSkipsSnoozes(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	var calls atomic.Int32
	app.OnMessage(framework.Binding{Queue: "jobs"}, func(context.Context, *message.Message) error {
		if calls.Add(1) <= 3 {
			return handlers.Snooze(time.Hour)
		}
		return nil
	})
	id := app.MustSend(jobs, message.Text("x"))
	app.Drain()
	assert.Equal(t, workertest.Outcome{Target: framework.Target{Destination: jobs}, State: workertest.Acked, Attempts: 1, Snoozes: 3}, app.Outcome(id))
}

func TestDelayedMessagesComeOneRoundAtATime(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	tomorrow := time.Now().Add(24 * time.Hour)
	app.OnMessage(framework.Binding{Queue: "jobs"}, func(ctx context.Context, m *message.Message) error {
		return handlers.SendOnAck(ctx, jobs, &message.Message{Body: []byte(m.Text() + "!"), DeliverAt: tomorrow})
	})
	app.MustSend(jobs, message.Text("remind"))
	app.Drain()
	sent := app.Sent(jobs)
	require.Equal(t, []string{"remind", "remind!"}, texts(sent))
	assert.WithinDuration(t, tomorrow, sent[1].DeliverAt, time.Millisecond)
	assert.Equal(t, workertest.Delayed, app.Outcome(sent[1].ID).State)

	app.DeliverDelayed()
	assert.Equal(t, workertest.Acked, app.Outcome(sent[1].ID).State)
	assert.Equal(t, []string{"remind", "remind!", "remind!!"}, texts(app.Sent(jobs)))
}

func TestDrainLeavesWhatNoHandlerWouldGet(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	app.OnMessage(framework.Binding{Queue: "jobs", Selector: "JMSType = 'mine'"}, accept)
	app.OnMessage(framework.Binding{Queue: "paused"}, accept)
	want := map[string]workertest.State{
		app.MustSend(jobs, &message.Message{Type: "other", Key: "k"}):                          workertest.Waiting,
		app.MustSend(jobs, &message.Message{Type: "mine", Key: "k"}):                           workertest.Blocked,
		app.MustSend(jobs, &message.Message{Type: "mine"}):                                     workertest.Acked,
		app.MustSend(jobs, &message.Message{Type: "mine", ExpiresAt: time.Unix(1_000_000, 0)}): workertest.Expired,
		app.MustSend(message.Queue("unserved"), message.Text("x")):                             workertest.Waiting,
		app.MustSend(message.Queue("paused"), message.Text("x")):                               workertest.Waiting,
		app.MustSend(message.Topic("unheard"), message.Text("x")):                              workertest.Unrouted,
	}
	require.NoError(t, app.Admin().Pause(t.Context(), framework.Target{Destination: message.Queue("paused")}))
	app.Drain()
	for id, state := range want {
		assert.Equal(t, state, app.Outcome(id).State, app.Outcome(id))
	}
}

func TestOutcomesBySubscription(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	var heard atomic.Bool
	app.OnMessage(framework.Binding{Topic: "staff.*", Subscription: "accounting", MaxAttempts: 2}, refuse)
	app.OnMessage(framework.Binding{Topic: "staff.*", Subscription: "hr"}, accept)
	app.OnMessage(framework.Binding{Topic: "staff.left", NonDurable: true}, func(_ context.Context, m *message.Message) error {
		if m.Attempt == 1 {
			return errBusy
		}
		heard.Store(true)
		return nil
	})
	require.NoError(t, app.Start(t.Context()))
	id := app.MustSend(message.Topic("staff.left"), message.Text("x"))
	app.Drain()

	outcomes := app.Outcomes(id)
	require.Len(t, outcomes, 3)
	assert.Equal(t, `dead in topic:staff.*@accounting after 2 attempts, with the errors ["busy" "busy"]`, outcomes[0].String())
	assert.Equal(t, workertest.Acked, outcomes[1].State)
	assert.True(t, heard.Load())
	assert.Len(t, app.Sent(message.Topic("staff.left")), 1)
}

func TestSentShowsOnlyWhatTookEffect(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	app.OnMessage(framework.Binding{Queue: "jobs"}, func(ctx context.Context, m *message.Message) error {
		err := handlers.SendOnAck(ctx, message.Topic("done.eu"), &message.Message{
			Body: fmt.Append(nil, "attempt ", m.Attempt), Properties: map[string]any{"n": 7},
		})
		if m.Attempt == 1 {
			return errBusy
		}
		return err
	})
	app.MustSend(jobs, &message.Message{Body: []byte("first"), DedupKey: "d"})
	app.MustSend(jobs, &message.Message{Body: []byte("repeat"), DedupKey: "d"})
	app.Drain()

	assert.Equal(t, []string{"first"}, texts(app.Sent(jobs)))
	done := app.Sent(message.Topic("done.#"))
	require.Equal(t, []string{"attempt 2"}, texts(done))
	assert.Equal(t, map[string]any{"n": int64(7)}, done[0].Properties)
	assert.Empty(t, app.Sent(message.Queue("done.eu")))
}

func TestRepliesAlsoThroughARequestThatIsRetried(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	app.OnMessage(framework.Binding{Queue: "upper", Backoff: time.Hour}, func(ctx context.Context, m *message.Message) error {
		if m.Attempt == 1 {
			return errBusy
		}
		return handlers.Reply(ctx, message.Text(strings.ToUpper(m.Text())))
	})
	app.OnMessage(framework.Binding{Queue: "jobs"}, func(ctx context.Context, m *message.Message) error {
		answer, err := app.Request(ctx, message.Queue("upper"), message.Text(m.Text()))
		if err != nil {
			return err
		}
		return handlers.Reply(ctx, message.Text(answer.Text()+"!"))
	})
	assert.Equal(t, "HI!", app.Ask(jobs, message.Text("hi")).Text())
	assert.Equal(t, []string{"HI"}, texts(app.Replies(app.Sent(message.Queue("upper"))[0].ID)))
}

func TestDrainWaitsForDeadLetterHooks(t *testing.T) {
	t.Parallel()
	app := workertest.New(t)
	app.OnMessage(framework.Binding{Queue: "jobs", MaxAttempts: 1}, refuse)
	app.OnMessage(framework.Binding{Queue: "refunds"}, accept)
	var refund string
	app.OnDeadLetter(func(ctx context.Context, dead *framework.StoredMessage) {
		time.Sleep(100 * time.Millisecond) // a slow hook, during which every queue is empty
		refund, _ = app.Send(ctx, message.Queue("refunds"), message.Text(dead.Text()))
	})
	app.MustSend(jobs, message.Text("x"))
	app.Drain()
	assert.Equal(t, workertest.Acked, app.Outcome(refund).State)
}

// Drain must never return early, however messages hop between queues, and whether or not it skips their backoff.
func TestDrainSeesRandomPipelinesThrough(t *testing.T) {
	t.Parallel()
	const stages = 3
	random, app := rand.New(rand.NewPCG(1, 2)), workertest.New(t)
	var finished atomic.Int32
	stage := func(i int) message.Destination { return message.Queue(fmt.Sprint("stage", i)) }
	for i, b := range [stages]framework.Binding{{Backoff: time.Hour}, {Backoff: time.Millisecond, Selector: "TRUE"}, {Backoff: 3 * time.Millisecond}} {
		b.Queue = stage(i).Name()
		app.OnMessage(b, func(ctx context.Context, m *message.Message) error {
			switch {
			case m.Attempt <= int(m.Body[i]):
				return errBusy
			case i == stages-1:
				finished.Add(1)
				return nil
			}
			return handlers.SendOnAck(ctx, stage(i+1), &message.Message{Body: m.Body, Key: m.Key})
		})
	}
	for sent := int32(0); sent < 25; {
		for range 1 + random.IntN(3) {
			failures := []byte{byte(random.IntN(2)), byte(random.IntN(2)), byte(random.IntN(2))}
			app.MustSend(stage(0), &message.Message{Body: failures, Key: []string{"", "k"}[random.IntN(2)]})
			sent++
		}
		app.Drain()
		require.Equal(t, sent, finished.Load())
	}
}

func TestFailsTheTestAndNeverHangs(t *testing.T) {
	t.Parallel()
	type handler = func(*workertest.App) handlers.Func
	returning := func(err error) handler {
		return func(*workertest.App) handlers.Func {
			return func(context.Context, *message.Message) error { return err }
		}
	}
	const brief = 300 * time.Millisecond
	for name, c := range map[string]struct {
		binding framework.Binding
		handler handler
		timeout time.Duration
		want    string
	}{
		"unlimited":   {framework.Binding{MaxAttempts: framework.Unlimited}, returning(errBusy), 0, `unlimited, and it keeps failing with "busy"`},
		"snoozing":    {framework.Binding{MaxAttempts: 1}, returning(handlers.Snooze(0)), 0, "keeps snoozing"},
		"bad binding": {framework.Binding{Concurrency: -2}, returning(nil), 0, "Concurrency is -2"},
		"no reply":    {framework.Binding{}, returning(handlers.Permanent(errBusy)), 0, "got no reply: [dead in queue:jobs"},
		"stuck": {framework.Binding{}, func(*workertest.App) handlers.Func {
			return func(ctx context.Context, _ *message.Message) error { <-ctx.Done(); return nil }
		}, brief, "not drained after 300ms"},
		"endless": {framework.Binding{}, func(*workertest.App) handlers.Func {
			return func(ctx context.Context, m *message.Message) error { return handlers.SendOnAck(ctx, jobs, m) }
		}, brief, "not drained after 300ms"},
		"failed Go": {framework.Binding{}, func(app *workertest.App) handlers.Func {
			app.Go(func(context.Context) error { return errors.New("port in use") })
			return func(ctx context.Context, _ *message.Message) error { <-handlers.Draining(ctx); return nil }
		}, 0, "port in use"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result := standIn(func(t *fakeT) {
				app := workertest.New(t, workertest.WithTimeout(c.timeout), workertest.WithConfig(framework.Config{ShutdownTimeout: brief}))
				c.binding.Queue = "jobs"
				app.OnMessage(c.binding, c.handler(app))
				app.Ask(jobs, message.Text("x"))
			})
			require.NotEmpty(t, result.failures)
			assert.Contains(t, result.failures[0], c.want)
		})
	}
}

func TestLogsToTheTestAndStopsAtCleanup(t *testing.T) {
	t.Parallel()
	var id string
	result := standIn(func(t *fakeT) {
		app := workertest.New(t)
		app.OnStop(func(context.Context) error { return errors.New("cannot close") })
		app.OnMessage(framework.Binding{Queue: "jobs"}, func(ctx context.Context, _ *message.Message) error {
			handlers.Logger(ctx).Info("hello")
			return nil
		})
		id = app.MustSend(jobs, message.Text("x"))
		app.Drain()
	})
	assert.Contains(t, result.output.String(), "msg=hello handler=jobs message_id="+id)
	assert.Equal(t, []string{"workertest: shutting down: cannot close"}, result.failures)
}

func TestLinksNoExporterOrOtherStore(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "modernc.org/sqlite")
	assert.NotRegexp(t, "(?i)redis|watermill|exporters|prometheus|grpc", string(out))
}
