// Command paposoft tells of one day at a small company. Five clerks serve the marketing queue while the rest of
// the mail waits. Then a resignation goes to a topic, and reaches three departments, one of which is offline.
//
//	go run ./examples/paposoft
//
// It needs no server. To run the same story on one, name it:
//
//	ONMESSAGE_URL=redis://localhost:6379 go run ./examples/paposoft
//	ONMESSAGE_URL=amqp://guest:guest@localhost:5672 go run ./examples/paposoft
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "paposoft:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	c := &company{story: log.New(out, "", 0), url: os.Getenv("ONMESSAGE_URL"), today: rand.Text()}
	if c.url == "" {
		dir, err := os.MkdirTemp("", "paposoft-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		c.url = "sqlite:" + filepath.Join(dir, "paposoft.db")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	// An App that only sends needs no Start.
	if c.postRoom, err = worker.Open(ctx, worker.WithURL(c.url)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeOffice(c.postRoom)) }()
	if err := c.morning(ctx); err != nil {
		return err
	}
	return c.afternoon(ctx)
}

type company struct {
	story    *log.Logger
	url      string
	postRoom *framework.App
	// today marks this run's messages. A server may still hold those of a run that was interrupted.
	today string
}

func (c *company) post(ctx context.Context, to message.Destination, text string) error {
	m := message.Text(text)
	m.CorrelationID = c.today
	_, err := c.postRoom.Send(ctx, to, m)
	return err
}

// openOffice starts a worker with one handler. In a real company each would be a program around worker.Main.
func (c *company) openOffice(ctx context.Context, b framework.Binding, fn handlers.Func) (*framework.App, error) {
	// The post room warns of a store that is set up badly. Each office would repeat that.
	errorsOnly := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	app, err := worker.Open(ctx, worker.WithURL(c.url), worker.WithLogger(errorsOnly))
	if err != nil {
		return nil, err
	}
	app.Use(c.discardOldMail)
	app.OnMessage(b, fn)
	if err := app.Start(ctx); err != nil {
		return nil, errors.Join(err, closeOffice(app))
	}
	return app, nil
}

func (c *company) discardOldMail(next handlers.Handler) handlers.Handler {
	return handlers.Func(func(ctx context.Context, m *message.Message) error {
		if m.CorrelationID != c.today {
			return nil
		}
		return next.OnMessage(ctx, m)
	})
}

// closeOffice lets the handlers that are running finish.
func closeOffice(app *framework.App) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return app.Shutdown(ctx)
}

func receive[T any](ctx context.Context, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	}
}
