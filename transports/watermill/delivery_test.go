package watermill_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/watermill"
)

func TestAMessageSentBeforeAnyWorkerArrivesWhole(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		app, queue := newApp(t, open(), framework.Config{}), unique()
		plain := message.Message{
			Body: []byte{0, 255, 1}, ContentType: "x/y", Type: "order", CorrelationID: "c-1", ReplyTo: message.Queue("answers"),
			Properties: map[string]any{
				"s": "7", "i": int64(7), "f": 7.0, "b": true, watermill.UUIDProperty: "mine",
				"correlation_id": "p", "traceparent": "q", "onmessage_state": int64(1), "_watermill_message_uuid": "r",
			},
		}
		// AMQP cannot have these as headers.
		awkward := message.Message{Body: []byte("x"), Properties: map[string]any{"CC": "boss", strings.Repeat("k", 300): int64(1)}}
		got := collect(app, framework.Binding{Queue: queue})
		want := map[string]message.Message{}
		for _, m := range []message.Message{plain, awkward, {Body: []byte("bare")}} {
			id, err := app.Send(t.Context(), message.Queue(queue), &m)
			require.NoError(t, err)
			m.ID, m.Destination, m.Attempt = id, message.Queue(queue), 1
			want[id] = m
		}
		require.NoError(t, app.Start(t.Context()))
		for range len(want) {
			m := next(t, got)
			assert.WithinDuration(t, time.Now(), m.SentAt, patience)
			m.SentAt = time.Time{}
			assert.Equal(t, want[m.ID], *m)
		}
	})
}

func TestTheTraceReachesTheHandler(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		app, queue, got := newApp(t, open(), framework.Config{}), unique(), make(chan trace.TraceID, 1)
		app.OnMessage(framework.Binding{Queue: queue}, func(ctx context.Context, m *message.Message) error {
			assert.Empty(t, m.Properties)
			got <- trace.SpanContextFromContext(ctx).TraceID()
			return nil
		})
		require.NoError(t, app.Start(t.Context()))
		_, err := app.Send(tracedContext(t), message.Queue(queue), message.Text("x"))
		require.NoError(t, err)
		assert.Equal(t, traceID, next(t, got).String())
	})
}

const (
	traceID     = "4bf92f3577b34da6a3ce929d0e0e4736"
	traceparent = "00-" + traceID + "-00f067aa0ba902b7-01"
)

func tracedContext(t *testing.T) context.Context {
	return propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": traceparent})
}

func TestConcurrencyIsReachedAndNotPassed(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		const concurrency, total = 12, 100
		app, queue := newApp(t, open(), framework.Config{}), unique()
		var running, done atomic.Int32
		release := make(chan struct{})
		app.OnMessage(framework.Binding{Queue: queue, Concurrency: concurrency}, func(context.Context, *message.Message) error {
			assert.LessOrEqual(t, running.Add(1), int32(concurrency))
			<-release
			running.Add(-1)
			done.Add(1)
			return nil
		})
		send(t, app, message.Queue(queue), numbers(total)...)
		require.NoError(t, app.Start(t.Context()))
		assert.Eventually(t, func() bool { return running.Load() == concurrency }, patience, time.Millisecond)
		close(release)
		assert.Eventually(t, func() bool { return done.Load() == total }, patience, time.Millisecond)
	})
}

func TestConcurrencyOneKeepsOrderAlsoWhenPrefetchedMessagesGoBack(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		app, queue, got := newApp(t, open(), framework.Config{}), unique(), make(chan string, 300)
		app.OnMessage(framework.Binding{Queue: queue, Concurrency: 1}, func(_ context.Context, m *message.Message) error {
			if m.Text() == "100" {
				time.Sleep(1800 * time.Millisecond) // long enough for what waits to be handed back
			}
			got <- m.Text()
			return nil
		})
		send(t, app, message.Queue(queue), numbers(300)...)
		require.NoError(t, app.Start(t.Context()))
		for _, want := range numbers(300) {
			require.Equal(t, want, next(t, got))
		}
	}, "rabbitmq", "watermill+redis", "stock redisstream")
}

func TestRetriesCountAttemptsAndEndInADeadLetterOfTheirOwnSubscription(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		app, topic, tries := newApp(t, open(), framework.Config{}), unique(), make(chan message.Message, 10)
		app.OnMessage(framework.Binding{Topic: topic, Subscription: "failing", MaxAttempts: 3, Backoff: 200 * time.Millisecond},
			func(_ context.Context, m *message.Message) error {
				tries <- *m
				clear(m.Body)
				return errors.New("no such account")
			})
		healthy := collect(app, framework.Binding{Topic: topic, Subscription: "healthy"})
		dead := collect(app, framework.Binding{Queue: topic + ".failing.dead"})
		require.NoError(t, app.Start(t.Context()))
		began := time.Now()
		id, err := app.Send(t.Context(), message.Topic(topic), message.Text("order"))
		require.NoError(t, err)
		for attempt := 1; attempt <= 3; attempt++ {
			m := next(t, tries)
			assert.Equal(t, []any{id, attempt, attempt > 1}, []any{m.ID, m.Attempt, m.Redelivered})
		}
		assert.Greater(t, time.Since(began), 480*time.Millisecond, "the backoff was cut short")
		m := next(t, dead)
		assert.Equal(t, []any{id, "order", 1}, []any{m.ID, m.Text(), m.Attempt})
		assert.Equal(t, "no such account", m.Properties["reason_poisoned"])
		assert.Equal(t, "3", m.Properties["onmessage_attempts"])
		assert.Equal(t, id, next(t, healthy).ID)
		assert.Empty(t, healthy)
		assert.Empty(t, tries)
	})
}

func TestManyWaitingRetriesBlockNothing(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		const failing = 200
		app, queue, got := newApp(t, open(), framework.Config{}), unique(), make(chan string, 10)
		var failed atomic.Int32
		app.OnMessage(framework.Binding{Queue: queue, Concurrency: 2}, func(_ context.Context, m *message.Message) error {
			switch {
			case m.Text() != "brief":
				failed.Add(1)
				return handlers.RetryAfter(time.Hour, nil)
			case m.Attempt == 1:
				return handlers.RetryAfter(time.Millisecond, nil)
			}
			got <- m.Text()
			return nil
		})
		require.NoError(t, app.Start(t.Context()))
		send(t, app, message.Queue(queue), numbers(failing)...)
		require.Eventually(t, func() bool { return failed.Load() == failing }, patience, time.Millisecond)
		send(t, app, message.Queue(queue), "brief")
		next(t, got)
		assert.EqualValues(t, failing, failed.Load())
	})
}

func TestAWaitingRetryOutlivesItsWorker(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(testing.TB) opener{
		"rabbitmq": onRabbitMQ, "watermill+redis": onStreams, "stock redisstream": onImpatientStockRedis,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open, queue := open(t), unique()
			store := open()
			first := framework.New(store, framework.Config{Logger: quiet})
			receiver, err := first.Receiver(t.Context(), framework.Binding{Queue: queue})
			require.NoError(t, err)
			send(t, first, message.Queue(queue), "order")
			d, err := receiver.Receive(t.Context())
			require.NoError(t, err)
			require.NoError(t, d.Fail(t.Context(), handlers.RetryAfter(2500*time.Millisecond, errors.New(strings.Repeat("long ", 2000)))))
			require.NoError(t, store.Close())
			_ = first.Shutdown(t.Context()) // its transport is gone

			second := newApp(t, open(), framework.Config{})
			got := collect(second, framework.Binding{Queue: queue})
			require.NoError(t, second.Start(t.Context()))
			for m := next(t, got); m.Attempt != 2; m = next(t, got) {
				assert.Equal(t, d.ID, m.ID)
			}
		})
	}
}

func TestShutdownAcknowledgesWhatFinishedAndLeavesTheRest(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		const total = 400
		queue, got := unique(), make(chan string, 2*total)
		start := func() *framework.App {
			app := newApp(t, open(), framework.Config{})
			app.OnMessage(framework.Binding{Queue: queue, Concurrency: 4}, func(_ context.Context, m *message.Message) error {
				time.Sleep(time.Millisecond)
				got <- m.Text()
				return nil
			})
			require.NoError(t, app.Start(t.Context()))
			return app
		}
		first := start()
		send(t, first, message.Queue(queue), numbers(total)...)
		var texts []string
		for len(texts) < total {
			if texts = append(texts, next(t, got)); len(texts) == 50 {
				shutDown(t, first)
				start()
			}
		}
		assert.ElementsMatch(t, numbers(total), texts)
	}, "rabbitmq", "watermill+redis")
}

func TestSlowWorkSpreadsToAWorkerThatComesLater(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		queue, release := unique(), make(chan struct{})
		defer close(release)
		var running atomic.Int32
		for worker := range int32(2) {
			app := newApp(t, open(), framework.Config{})
			app.OnMessage(framework.Binding{Queue: queue, Concurrency: 4}, func(_ context.Context, m *message.Message) error {
				if m.Text() == "slow" {
					running.Add(1)
					<-release
				}
				return nil
			})
			if worker == 0 {
				// The quick ones draw in the slow ones.
				send(t, app, message.Queue(queue), append(numbers(500), strings.Fields(strings.Repeat("slow ", 8))...)...)
			}
			require.NoError(t, app.Start(t.Context()))
			require.Eventually(t, func() bool { return running.Load() == 4*(worker+1) }, patience, time.Millisecond)
		}
	}, "rabbitmq", "watermill+redis")
}

func TestWhatNeedsAMissingFeatureIsRefused(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		app, to := newApp(t, open(), framework.Config{}), message.Queue(unique())
		sending := func(m message.Message) error {
			_, err := app.Send(t.Context(), to, &m)
			return err
		}
		binding := func(b framework.Binding) error {
			_, err := app.Receiver(t.Context(), b)
			return err
		}
		_, listing := app.Admin().List(t.Context())
		for feature, err := range map[string]error{
			"priority":          sending(message.Message{Priority: 1}),
			"delay":             sending(message.Message{DeliverAt: time.Now()}),
			"expiry":            sending(message.Message{ExpiresAt: time.Now()}),
			"key order":         sending(message.Message{Key: "k"}),
			"dedup":             sending(message.Message{DedupKey: "k"}),
			"request and reply": sending(message.Message{ReplyTo: message.Queue("onmessage.reply.x")}),
			"queue selectors":   binding(framework.Binding{Queue: "q", Selector: "a = 1"}),
			"wildcards":         binding(framework.Binding{Topic: "a.*", Subscription: "s"}),
			"global limits":     binding(framework.Binding{Queue: "q", GlobalConcurrency: 1}),
			"transactions":      app.Transact(t.Context(), func(*framework.Tx) error { return nil }),
			"administration":    listing,
		} {
			assert.ErrorIs(t, err, errors.ErrUnsupported, feature)
			assert.ErrorContains(t, err, feature)
			assert.ErrorContains(t, err, app.Store().System)
		}
	})
}
