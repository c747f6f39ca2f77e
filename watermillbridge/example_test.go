package watermillbridge_test

import (
	"context"
	"fmt"
	"log"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/transports/sqlite"
	"github.com/onmessage/onmessage/watermillbridge"
)

func Example() {
	ctx := context.Background()
	store, err := sqlite.Open(ctx, "sqlite::memory:")
	if err != nil {
		log.Fatal(err)
	}
	app := framework.New(store, framework.Config{})
	defer func() { _ = app.Shutdown(ctx) }()

	publisher := watermillbridge.NewPublisher(app)
	subscriber := watermillbridge.NewSubscriber(app, watermillbridge.SubscriberConfig{ConsumerGroup: "billing"})
	defer subscriber.Close()

	if err := publisher.Publish("orders", wm.NewMessage("order-7", []byte("two pizzas"))); err != nil {
		log.Fatal(err)
	}
	messages, err := subscriber.Subscribe(ctx, "orders")
	if err != nil {
		log.Fatal(err)
	}
	w := <-messages
	fmt.Println(w.UUID, string(w.Payload))
	w.Ack()
	// Output: order-7 two pizzas
}
