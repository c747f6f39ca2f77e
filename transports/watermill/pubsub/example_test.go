package pubsub_test

import (
	"context"
	"fmt"
	"log"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/transports/watermill/convert"
	"github.com/onmessage/onmessage/transports/watermill/pubsub"
)

func ExampleNew() {
	ctx := context.Background()
	channel := gochannel.NewGoChannel(gochannel.Config{}, nil)
	defer channel.Close()
	transport, err := pubsub.New(channel, pubsub.Broadcast(channel))
	if err != nil {
		log.Fatal(err)
	}
	app := framework.New(transport, framework.Config{})
	defer func() { _ = app.Shutdown(ctx) }()
	receiver, err := app.Receiver(ctx, framework.Binding{Topic: "orders", Subscription: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	defer receiver.Close()

	if err := channel.Publish("orders", wm.NewMessage("order-7", []byte("two pizzas"))); err != nil {
		log.Fatal(err)
	}
	d, err := receiver.Receive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.Properties[convert.UUIDProperty], d.Text(), d.Ack(ctx))
	// Output: order-7 two pizzas <nil>
}
