// Command watermill shows a service half way through its move from Watermill.
//
// Billing is still a Watermill Router, and runs through the bridge. Mail is an ordinary handler, which reads what
// billing publishes and keeps one of Watermill's middleware.
//
//	go run ./examples/watermill &
//	onmessage send topic:orders "two pizzas"
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/watermillbridge"
	"github.com/onmessage/onmessage/worker"
)

func main() {
	worker.Main(func(_ context.Context, app *framework.App) error { return setup(app, os.Stdout) })
}

func setup(app *framework.App, out io.Writer) error {
	// These two lines are all that the Watermill program had to change.
	publisher := watermillbridge.NewPublisher(app)
	subscriber := watermillbridge.NewSubscriber(app, watermillbridge.SubscriberConfig{ConsumerGroup: "billing", MaxInFlight: 16})

	router, err := wm.NewRouter(wm.RouterConfig{}, watermill.NewSlogLogger(app.Logger()))
	if err != nil {
		return err
	}
	router.AddMiddleware(middleware.CorrelationID, middleware.Recoverer)
	router.AddHandler("bill", "orders", subscriber, "invoices", publisher, bill)
	app.Go(router.Run)

	app.OnMessage(framework.Binding{
		Topic: "invoices", Subscription: "mail",
		Middleware: []handlers.Middleware{watermillbridge.Middleware(middleware.Timeout(time.Minute))},
	}, func(_ context.Context, m *message.Message) error {
		_, err := fmt.Fprintf(out, "mailed %q\n", m.Text())
		return err
	})
	return nil
}

func bill(order *wm.Message) ([]*wm.Message, error) {
	return []*wm.Message{wm.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, "invoice for %s", order.Payload))}, nil
}
