package workertest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker/workertest"
)

func Example() {
	standIn(func(t *fakeT) { // in a test, t is the *testing.T
		app := workertest.New(t)
		app.OnMessage(framework.Binding{Queue: "orders"}, func(ctx context.Context, m *message.Message) error {
			if m.Attempt == 1 {
				return errors.New("the warehouse is busy")
			}
			return handlers.SendOnAck(ctx, message.Queue("invoices"), message.Text("invoice for "+m.Text()))
		})

		id := app.MustSend(message.Queue("orders"), message.Text("order 7"))
		app.Drain()

		fmt.Println(app.Outcome(id))
		fmt.Println(app.Sent(message.Queue("invoices"))[0].Text())
	})
	// Output:
	// acked in queue:orders after 2 attempts, with the errors ["the warehouse is busy"]
	// invoice for order 7
}
