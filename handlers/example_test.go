package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/sqlite"
)

func ExampleTyped() {
	type order struct{ Total int }
	h := handlers.Typed(func(_ context.Context, o order, _ *message.Message) error {
		if o.Total < 0 {
			return handlers.Permanent(errors.New("negative total")) // no retry would help
		}
		fmt.Println("charging", o.Total)
		return nil
	})

	for _, body := range []string{`{"Total": 250}`, `{"Total": -1}`} {
		if err := h.OnMessage(context.Background(), message.Text(body)); err != nil {
			fmt.Println("failed:", err)
		}
	}
	// Output:
	// charging 250
	// failed: negative total
}

func ExampleByType() {
	h := handlers.ByType(map[string]handlers.Handler{
		"order.paid": handlers.Func(func(_ context.Context, m *message.Message) error {
			fmt.Println("shipping", m.Text())
			return nil
		}),
	})

	for _, kind := range []string{"order.paid", "order.returned"} {
		if err := h.OnMessage(context.Background(), &message.Message{Type: kind, Body: []byte("order 17")}); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// shipping order 17
	// no handler for message type "order.returned"
}

func ExampleBatch() {
	ctx, stop := context.WithCancel(context.Background())
	store, err := sqlite.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	app := framework.New(store, framework.Config{})
	app.Handle(framework.Binding{Queue: "clicks"}, handlers.Batch(3, time.Minute, func(_ context.Context, ms []*message.Message) error {
		fmt.Println("inserting", len(ms), "rows, from", ms[0].Text())
		stop()
		return nil
	}))

	clicks := []*message.Message{message.Text("/home"), message.Text("/cart"), message.Text("/pay")}
	if _, err := app.SendBatch(ctx, message.Queue("clicks"), clicks); err != nil {
		panic(err)
	}
	if err := app.Run(ctx); err != nil {
		panic(err)
	}
	// Output: inserting 3 rows, from /home
}
