package watermillbridge_test

import (
	"context"
	"errors"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/watermillbridge"
)

func before(do func(*wm.Message)) wm.HandlerMiddleware {
	return func(next wm.HandlerFunc) wm.HandlerFunc {
		return func(w *wm.Message) ([]*wm.Message, error) {
			do(w)
			return next(w)
		}
	}
}

func TestWatermillMiddlewareWrapsAHandler(t *testing.T) {
	t.Parallel()
	app, got, calls := onSQLite(t), make(chan *message.Message, 1), 0
	app.Use(watermillbridge.Middleware(middleware.Timeout(time.Hour), middleware.Retry{MaxRetries: 2}.Middleware, middleware.Recoverer,
		before(func(w *wm.Message) { w.Metadata.Set("stamp", "seen") })))
	app.OnMessage(framework.Binding{Queue: "orders"}, func(ctx context.Context, m *message.Message) error {
		if calls++; calls < 3 {
			panic("not yet")
		}
		_, hasDeadline := ctx.Deadline()
		assert.True(t, hasDeadline)
		assert.NotNil(t, handlers.Draining(ctx))
		got <- m
		return nil
	})
	require.NoError(t, app.Start(t.Context()))
	id, err := app.Send(t.Context(), message.Queue("orders"), &message.Message{Type: "order", Key: "k", Properties: map[string]any{"n": 1}})
	require.NoError(t, err)
	m := next(t, got)
	assert.Equal(t, []any{id, 1, "order", "k"}, []any{m.ID, m.Attempt, m.Type, m.Key})
	assert.Equal(t, map[string]any{"n": int64(1), "stamp": "seen"}, m.Properties)
}

func TestMiddlewareDecidesTheOutcomeAsInARouter(t *testing.T) {
	t.Parallel()
	run := func(wrap wm.HandlerMiddleware, result error) error {
		h := watermillbridge.Middleware(wrap)(handlers.Func(func(context.Context, *message.Message) error { return result }))
		return h.OnMessage(t.Context(), message.Text("x"))
	}
	permanent := handlers.Permanent(errors.New("bad"))
	assert.ErrorIs(t, run(middleware.CorrelationID, permanent), permanent)
	assert.NoError(t, run(middleware.InstantAck, permanent))
	assert.ErrorContains(t, run(before(func(w *wm.Message) { w.Nack() }), nil), "nacked")
	assert.ErrorContains(t, run(func(wm.HandlerFunc) wm.HandlerFunc { return wm.PassthroughHandler }, nil), "produced 1 messages")
}
