// Command kubernetes is the worker that the manifests beside it deploy. Each message of the queue "jobs" holds
// a duration, such as 2s, and takes that long. README.md has the steps.
package main

import (
	"context"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker"
)

func main() {
	worker.Main(func(_ context.Context, app *framework.App) error {
		app.OnMessage(framework.Binding{Queue: "jobs", Concurrency: 16}, work)
		return nil
	})
}

func work(ctx context.Context, m *message.Message) error {
	duration, err := time.ParseDuration(string(m.Body))
	if err != nil {
		return handlers.Permanent(err)
	}
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
