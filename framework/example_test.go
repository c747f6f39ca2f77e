package framework_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/sqlite"
)

// newApp makes an App on a private store in memory. A real program gets its App from package worker.
func newApp(ctx context.Context) *framework.App {
	store, err := sqlite.Open(ctx, "sqlite::memory:")
	check(err)
	return framework.New(store, framework.Config{Logger: slog.New(slog.DiscardHandler)})
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	app := newApp(ctx)
	app.OnMessage(framework.Binding{Queue: "marketing", Concurrency: 5}, func(_ context.Context, m *message.Message) error {
		fmt.Println("clerk reads:", m.Text())
		stop()
		return nil
	})
	_, err := app.Send(ctx, message.Queue("marketing"), message.Text("shall we work together?"))
	check(err)
	check(app.Run(ctx))
	// Output: clerk reads: shall we work together?
}

func ExampleApp_Request() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	app := newApp(ctx)
	defer func() { check(app.Shutdown(ctx)) }()
	app.OnMessage(framework.Binding{Queue: "shout"}, func(ctx context.Context, m *message.Message) error {
		return handlers.Reply(ctx, message.Text(strings.ToUpper(m.Text())))
	})
	check(app.Start(ctx))

	reply, err := app.Request(ctx, message.Queue("shout"), message.Text("hello"))
	check(err)
	fmt.Println(reply.Text())
	// Output: HELLO
}

func ExampleApp_Receiver() {
	ctx := context.Background()
	app := newApp(ctx)
	defer func() { check(app.Shutdown(ctx)) }()
	large, err := app.Receiver(ctx, framework.Binding{Topic: "orders.*", Subscription: "review", Selector: "total > 100"})
	check(err)
	for _, total := range []int{20, 250} {
		_, err := app.Send(ctx, message.Topic("orders.eu"), &message.Message{Properties: map[string]any{"total": total}})
		check(err)
	}

	order, err := large.Receive(ctx)
	check(err)
	fmt.Println(order.Destination, order.Properties["total"])
	check(order.Ack(ctx))
	// Output: topic:orders.eu 250
}

func ExampleApp_Transact() {
	ctx := context.Background()
	app := newApp(ctx)
	defer func() { check(app.Shutdown(ctx)) }()
	check(app.Transact(ctx, func(tx *framework.Tx) error {
		if _, err := tx.Send(message.Queue("charge"), message.Text("order 17")); err != nil {
			return err
		}
		_, err := tx.Send(message.Queue("ship"), message.Text("order 17"))
		return err
	}))

	queues, err := app.Admin().List(ctx)
	check(err)
	for _, q := range queues {
		fmt.Println(q.Destination, q.Waiting)
	}
	// Output:
	// queue:charge 1
	// queue:ship 1
}

func ExampleAdmin_Trace() {
	ctx := context.Background()
	app := newApp(ctx)
	defer func() { check(app.Shutdown(ctx)) }()
	dead := make(chan string, 1)
	app.OnDeadLetter(func(_ context.Context, m *framework.StoredMessage) { dead <- m.ID })
	app.OnMessage(framework.Binding{Queue: "charge", MaxAttempts: 2, Backoff: time.Millisecond}, func(context.Context, *message.Message) error {
		return errors.New("card declined")
	})
	check(app.Start(ctx))
	_, err := app.Send(ctx, message.Queue("charge"), message.Text("order 17"))
	check(err)

	life, err := app.Admin().Trace(ctx, <-dead, false)
	check(err)
	for _, e := range life.Events {
		fmt.Printf("%s %d %q\n", e.Event, e.Attempt, e.Error)
	}
	// Output:
	// sent 0 ""
	// failed 1 "card declined"
	// dead 2 "card declined"
}
