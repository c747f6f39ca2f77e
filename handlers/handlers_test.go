package handlers_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
)

// These tests call handlers as a user's own unit test would, outside an App. Package framework tests them inside one.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

func failingWith(text string) handlers.Handler {
	return handlers.Func(func(context.Context, *message.Message) error { return errors.New(text) })
}

func TestOutcomeErrorsKeepTheirCauseAndItsText(t *testing.T) {
	for _, err := range []error{handlers.Permanent(errBoom), handlers.RetryAfter(time.Second, errBoom)} {
		assert.ErrorIs(t, err, errBoom)
		assert.EqualError(t, err, "boom")
	}
	assert.EqualError(t, handlers.Permanent(nil), "permanent failure")
	assert.EqualError(t, handlers.RetryAfter(time.Second, nil), "retry requested")
	assert.EqualError(t, handlers.Snooze(time.Minute), "snoozed for 1m0s")
}

func TestOutsideAHandlerThereIsNoDelivery(t *testing.T) {
	ctx, m := t.Context(), message.Text("x")
	assert.ErrorIs(t, handlers.Reply(ctx, m), handlers.ErrNoDelivery)
	assert.ErrorIs(t, handlers.SendOnAck(ctx, message.Queue("q"), m), handlers.ErrNoDelivery)
	assert.Nil(t, handlers.Draining(ctx))
	assert.Same(t, slog.Default(), handlers.Logger(ctx))
	assert.Equal(t, ctx, handlers.For(ctx, m))
}

func TestTypedMakesOnlyADecodingFailurePermanent(t *testing.T) {
	h := handlers.Typed(func(context.Context, int, *message.Message) error { return errBoom })
	assert.Same(t, errBoom, h.OnMessage(t.Context(), message.Text("1")))
	assert.ErrorAs(t, h.OnMessage(t.Context(), message.Text("one")), new(*handlers.PermanentError))
}

func TestByTypePicksARouteThenTheRestAndElseFailsOrdinarily(t *testing.T) {
	routes := map[string]handlers.Handler{"a": failingWith("route a")}
	strict := handlers.ByType(routes)
	routes[""] = failingWith("the rest")
	lenient := handlers.ByType(routes)

	assert.EqualError(t, lenient.OnMessage(t.Context(), &message.Message{Type: "a"}), "route a")
	assert.EqualError(t, lenient.OnMessage(t.Context(), &message.Message{Type: "b"}), "the rest")
	err := strict.OnMessage(t.Context(), &message.Message{Type: "b"})
	assert.ErrorContains(t, err, `type "b"`)
	assert.NotErrorAs(t, err, new(*handlers.PermanentError))
}

func TestOutsideAnAppABatchHasOneMessageAndDoesNotWait(t *testing.T) {
	outcome := func(err error) error {
		return handlers.Batch(10, time.Hour, func(_ context.Context, ms []*message.Message) error {
			assert.Len(t, ms, 1)
			return err
		}).OnMessage(t.Context(), message.Text("x"))
	}
	assert.NoError(t, outcome(nil))
	assert.NoError(t, outcome(handlers.BatchErrors(nil)))
	assert.NoError(t, outcome(handlers.BatchErrors{0: nil}))
	assert.Same(t, errBoom, outcome(handlers.BatchErrors{0: errBoom}))
	assert.ErrorContains(t, outcome(handlers.BatchErrors{-1: errBoom}), "index -1 in a batch of 1")
}

func TestBatchErrorsCountsOnlyFailures(t *testing.T) {
	assert.EqualError(t, handlers.BatchErrors{0: nil, 2: errBoom, 5: io.EOF}, "2 of the batch failed; message 2: boom")
}

func TestInstancesFailsTheAttemptWhoseInstanceCannotBeMade(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	made := 0
	h := handlers.Instances(func(ctx context.Context) (handlers.Handler, error) {
		assert.NoError(t, ctx.Err(), "an instance outlives the message's context")
		switch made++; made {
		case 1:
			return nil, errBoom
		case 2:
			return nil, nil
		}
		return failingWith("handled"), nil
	})
	for _, want := range []string{"boom", "handler is nil", "handled", "handled"} {
		assert.ErrorContains(t, h.OnMessage(ended, message.Text("x")), want)
	}
	assert.Equal(t, 3, made)
}
