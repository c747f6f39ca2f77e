// Command selectors shows JMS message selectors. On a topic they filter what each subscription gets. On a queue
// they pick what a consumer takes, and leave the rest for others.
//
//	go run ./examples/selectors
//
// It runs on a store in memory.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "selectors:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	app, err := worker.Open(ctx, worker.WithURL("sqlite::memory:"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, app.Shutdown(ctx)) }()
	if err := onTopic(ctx, app, out); err != nil {
		return err
	}
	if err := onQueue(ctx, app, out); err != nil {
		return err
	}

	_, refusal := app.Receiver(ctx, framework.Binding{Queue: "tickets", Selector: "language != 'fr'"})
	fmt.Fprintf(out, "\nA mistake is refused at once:\n  %v\n", refusal)
	return nil
}

func onTopic(ctx context.Context, app *framework.App, out io.Writer) error {
	bindings := []framework.Binding{
		{Topic: "orders.#", Subscription: "everything"},
		{Topic: "orders.eu.*", Subscription: "large", Selector: "total >= 1000"},
		{Topic: "orders.#", Subscription: "books", Selector: "sku LIKE 'BOOK-%' AND total BETWEEN 10 AND 100"},
		{Topic: "orders.#", Subscription: "urgent", Selector: "JMSPriority > 4 OR coupon IS NOT NULL"},
	}
	// A Receiver declares its subscription, as a handler with the same Binding would.
	for _, b := range bindings {
		receiver, err := app.Receiver(ctx, b)
		if err != nil {
			return err
		}
		defer receiver.Close()
	}

	for _, order := range []struct {
		topic, text string
		priority    int
		properties  map[string]any
	}{
		{"orders.eu.no", "piano", 0, map[string]any{"sku": "MUSIC-1", "total": 8000}},
		{"orders.us", "tractor", 3, map[string]any{"sku": "FARM-7", "total": 30000}},
		{"orders.eu.fr", "atlas", 0, map[string]any{"sku": "BOOK-12", "total": 49.5}},
		{"orders.us", "comic", 0, map[string]any{"sku": "BOOK-3", "total": 4, "coupon": "SPRING"}},
	} {
		m := message.Text(order.text)
		m.Priority, m.Properties = order.priority, order.properties
		if _, err := app.Send(ctx, message.Topic(order.topic), m); err != nil {
			return err
		}
	}

	fmt.Fprintln(out, "On a topic, each subscription gets what matches:")
	for _, b := range bindings {
		texts, err := waiting(ctx, app, b)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "  %s where %q: %s\n", b.Topic, b.Selector, texts)
	}
	return nil
}

func onQueue(ctx context.Context, app *framework.App, out io.Writer) error {
	french := framework.Binding{Queue: "tickets", Selector: "language IN ('fr', 'fr-CA')"}
	for _, ticket := range [][2]string{{"en", "hello"}, {"de", "hallo"}, {"fr", "bonjour"}, {"es", "hola"}} {
		m := message.Text(ticket[1])
		m.Properties = map[string]any{"language": ticket[0]}
		if _, err := app.Send(ctx, french.Destination(), m); err != nil {
			return err
		}
	}

	receiver, err := app.Receiver(ctx, french)
	if err != nil {
		return err
	}
	defer receiver.Close()
	delivery, err := receiver.Receive(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\nOn a queue, a consumer takes what matches:\n  %s where %q: %s\n", french.Queue, french.Selector, delivery.Text())
	if err := delivery.Ack(ctx); err != nil {
		return err
	}
	texts, err := waiting(ctx, app, french)
	fmt.Fprintln(out, "  left for others, in order:", texts)
	return err
}

// waiting lists a queue or subscription in the order of delivery, and takes nothing.
func waiting(ctx context.Context, app *framework.App, b framework.Binding) (string, error) {
	var texts []string
	target := framework.Target{Destination: b.Destination(), Subscription: b.Subscription}
	for m, err := range app.Admin().Browse(ctx, target, framework.BrowseOptions{}) {
		if err != nil {
			return "", err
		}
		texts = append(texts, m.Text())
	}
	return strings.Join(texts, ", "), nil
}
