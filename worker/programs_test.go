package worker

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
)

// programs are what tests run as processes.
var programs = map[string]func(){
	"worker":     func() { Main(serveJobs) },
	"own logger": func() { Main(serveJobs, WithLogger(slog.Default())) },
	"own main":   ownMain,
	"producer":   func() { withApp(produce) },
	"chatty":     func() { withApp(sendToManyTopics) },
	"receiver":   func() { withApp(receiveOne) },
	"traced":     func() { Main(serveTraced) },

	"setup fails":  serveJobsAnd(func(context.Context, *framework.App) error { return errors.New("no database") }),
	"setup panics": serveJobsAnd(func(context.Context, *framework.App) error { panic("no database") }),
	"setup waits": serveJobsAnd(func(ctx context.Context, _ *framework.App) error {
		slog.Info("in setup")
		<-ctx.Done()
		return ctx.Err()
	}),
	"bad binding": serveJobsAnd(func(_ context.Context, app *framework.App) error {
		app.OnMessage(framework.Binding{Topic: "news"}, obey)
		return nil
	}),
	"service fails": serveJobsAnd(func(_ context.Context, app *framework.App) error {
		app.Go(func(context.Context) error { return errors.New("no database") })
		return nil
	}),
	"hook fails": serveJobsAnd(func(_ context.Context, app *framework.App) error {
		app.OnStop(func(context.Context) error { return errors.New("no database") })
		return nil
	}),
	"hook hangs": serveJobsAnd(func(_ context.Context, app *framework.App) error {
		app.OnStop(func(context.Context) error { select {} })
		return nil
	}),
	"service fails and hook hangs": serveJobsAnd(func(_ context.Context, app *framework.App) error {
		app.Go(func(context.Context) error { return errors.New("no database") })
		app.OnStop(func(context.Context) error { select {} })
		return nil
	}),
}

func serveJobsAnd(more setupFunc) func() {
	return func() {
		Main(func(ctx context.Context, app *framework.App) error {
			return errors.Join(serveJobs(ctx, app), more(ctx, app))
		})
	}
}

func serveJobs(_ context.Context, app *framework.App) error {
	app.OnMessage(framework.Binding{Queue: "jobs", Concurrency: 2}, obey)
	app.OnStop(func(context.Context) error {
		log.Print("hook ran")
		return nil
	})
	if os.Getenv("PAUSE_IN_SETUP") != "" {
		slog.Info("in setup")
		awaitRelease()
	}
	return nil
}

func awaitRelease() { _, _ = os.Stdin.Read(make([]byte, 1)) }

// obey does what the body says.
func obey(ctx context.Context, m *message.Message) error {
	slog.DebugContext(ctx, "a detail")
	slog.InfoContext(ctx, "handling", "tenant", baggage.FromContext(ctx).Member("tenant").Value())
	switch m.Text() {
	case "wait for release":
		awaitRelease()
		return ctx.Err()
	case "wait for cancel":
		<-ctx.Done()
		return ctx.Err()
	case "hang":
		select {}
	case "fail once":
		if m.Attempt == 1 {
			return handlers.RetryAfter(10*time.Millisecond, errors.New("busy"))
		}
	case "die once":
		if !m.Redelivered {
			return handlers.Permanent(errors.New("broken"))
		}
	}
	return nil
}

func withApp(use func(context.Context, *framework.App) error) {
	ctx := context.Background()
	app, err := Open(ctx)
	if err == nil {
		err = errors.Join(use(ctx, app), app.Shutdown(ctx))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ownMain() {
	withApp(func(ctx context.Context, app *framework.App) error {
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
		defer stop()
		slog.SetDefault(app.Logger())
		return errors.Join(serveJobs(ctx, app), app.Run(ctx))
	})
}

func serveTraced(ctx context.Context, app *framework.App) error {
	app.Handle(framework.Binding{Queue: "batches"}, handlers.Batch(3, time.Minute, func(ctx context.Context, _ []*message.Message) error {
		slog.InfoContext(ctx, "batch")
		return nil
	}))
	return serveJobs(ctx, app)
}

// produce prints each message's name and id.
func produce(ctx context.Context, app *framework.App) error {
	tenant, err := baggage.Parse("tenant=acme")
	if err != nil {
		return err
	}
	ctx, span := otel.Tracer("test").Start(baggage.ContextWithBaggage(ctx, tenant), "checkout")
	defer span.End()
	jobs, batches := message.Queue("jobs"), message.Queue("batches")
	for _, s := range []struct {
		name string
		to   message.Destination
		m    *message.Message
	}{
		{"retried", jobs, message.Text("fail once")},
		{"redriven", jobs, message.Text("die once")},
		{"delayed", jobs, &message.Message{DeliverAt: time.Now().Add(300 * time.Millisecond)}},
		{"expired", jobs, &message.Message{ExpiresAt: time.Now()}},
		{"batch1", batches, message.Text("")},
		{"batch2", batches, message.Text("")},
		{"batch3", batches, message.Text("")},
		{"pulled", message.Queue("pulls"), message.Text("")},
		{"unrouted", message.Topic("nobody"), message.Text("")},
	} {
		id, err := app.Send(ctx, s.to, s.m)
		if err != nil {
			return err
		}
		fmt.Println(s.name, id)
	}
	return nil
}

const manyTopics = 250

func sendToManyTopics(ctx context.Context, app *framework.App) error {
	for i := range manyTopics {
		if _, err := app.Send(ctx, message.Topic(fmt.Sprint("user.", i)), message.Text("")); err != nil {
			return err
		}
	}
	return nil
}

func receiveOne(ctx context.Context, app *framework.App) error {
	r, err := app.Receiver(ctx, framework.Binding{Queue: "pulls"})
	if err != nil {
		return err
	}
	d, err := r.Receive(ctx)
	if err != nil {
		return err
	}
	return errors.Join(d.Ack(ctx), r.Close())
}
