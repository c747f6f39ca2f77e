package watermill_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/watermill"
)

func ExampleNew() {
	channel := gochannel.NewGoChannel(gochannel.Config{}, nil)
	defer channel.Close()
	transport, err := watermill.New(channel, watermill.Broadcast(channel))
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	app := framework.New(transport, framework.Config{})
	app.OnMessage(framework.Binding{Queue: "greetings"}, func(_ context.Context, m *message.Message) error {
		fmt.Println(m.Text())
		stop()
		return nil
	})
	if _, err := app.Send(ctx, message.Queue("greetings"), message.Text("hello")); err != nil {
		log.Fatal(err)
	}
	if err := app.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: hello
}
