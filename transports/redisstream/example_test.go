package redisstream_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/redisstream"
)

// A program that wires the transport itself links no SQLite, no Watermill and no exporter.
func ExampleNew() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379", ContextTimeoutEnabled: true})
	defer client.Close()

	store, err := redisstream.New(ctx, client, redisstream.WithNamespace("shop"))
	if err != nil {
		log.Print(err)
		return
	}
	app := framework.New(store, framework.Config{})
	if _, err := app.Send(ctx, message.Queue("orders"), message.Text("one teapot")); err != nil {
		log.Print(err)
	}
	if err := app.Shutdown(ctx); err != nil {
		log.Print(err)
	}
}
