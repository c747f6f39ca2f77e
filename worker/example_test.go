package worker_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker"
)

func ExampleMain() {
	worker.Main(func(_ context.Context, app *framework.App) error {
		app.OnMessage(framework.Binding{Queue: "marketing", Concurrency: 5}, func(ctx context.Context, m *message.Message) error {
			slog.InfoContext(ctx, "a clerk reads", "text", m.Text())
			return nil
		})
		return nil
	})
}

func ExampleOpen() {
	ctx := context.Background()
	app, err := worker.Open(ctx, worker.WithURL("sqlite::memory:")) // without the option, ONMESSAGE_URL names the store
	if err != nil {
		log.Fatal(err)
	}
	if _, err := app.Send(ctx, message.Queue("marketing"), message.Text("shall we work together?")); err != nil {
		log.Fatal(err)
	}
	queues, err := app.Admin().List(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(queues[0].Destination, queues[0].Waiting)
	if err := app.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: queue:marketing 1
}
