// Command requestreply asks a price service over a queue: several requests at once, one that fails, and one that
// nobody answers.
//
//	go run ./examples/requestreply
//
// It runs on a store in memory, unless ONMESSAGE_URL names another.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker"
)

type question struct {
	Item  string
	Count int
}

type quote struct{ Cents int }

var centsEach = map[string]int{"pen": 150, "ink": 825, "paper": 4}

// price is the service. It could as well run in another process.
func price(ctx context.Context, q question, _ *message.Message) error {
	cents, ok := centsEach[q.Item]
	if !ok {
		// A dead letter fails its caller at once. An ordinary error would be retried while the caller waits.
		return handlers.Permanent(fmt.Errorf("we do not sell %s", q.Item))
	}
	reply, err := message.JSON(quote{Cents: cents * q.Count})
	if err != nil {
		return err
	}
	return handlers.Reply(ctx, reply)
}

// ask is the caller. Its deadline is also the request's expiry, so no work is done for a caller who has left.
func ask(ctx context.Context, app *framework.App, queue string, q question, patience time.Duration) (answer quote, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := message.JSON(q)
	if err != nil {
		return answer, err
	}
	reply, err := app.Request(ctx, message.Queue(queue), request)
	if err != nil {
		return answer, err
	}
	return answer, reply.Decode(&answer)
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "requestreply:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	app, err := worker.Open(ctx,
		worker.WithURL(cmp.Or(os.Getenv("ONMESSAGE_URL"), "sqlite::memory:")),
		worker.WithLogger(slog.New(slog.DiscardHandler))) // the dead letter below is planned
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, app.Shutdown(ctx)) }()
	app.Handle(framework.Binding{Queue: "prices"}, handlers.Typed(price))
	if err := app.Start(ctx); err != nil {
		return err
	}

	questions := []question{{"pen", 3}, {"ink", 2}, {"paper", 500}}
	quotes := make([]quote, len(questions))
	var callers errgroup.Group
	for i, q := range questions {
		callers.Go(func() (err error) {
			quotes[i], err = ask(ctx, app, "prices", q, time.Minute)
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		return err
	}
	for i, q := range questions {
		fmt.Fprintf(out, "%d x %s: %d cents\n", q.Count, q.Item, quotes[i].Cents)
	}

	_, err = ask(ctx, app, "prices", question{"glue", 1}, time.Minute)
	refusal, ok := errors.AsType[*framework.ReplyError](err)
	if !ok {
		return errors.Join(errors.New("expected a refusal"), err)
	}
	fmt.Fprintln(out, "1 x glue: refused:", refusal.Text)

	_, err = ask(ctx, app, "prices.unattended", question{"pen", 1}, 200*time.Millisecond)
	if !errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(errors.New("expected a timeout"), err)
	}
	fmt.Fprintln(out, "a queue with no worker: no answer in time, and the request has expired")
	return nil
}
