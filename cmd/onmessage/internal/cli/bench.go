package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
)

const (
	// benchBytes bounds what one phase adds to the store.
	benchBytes = 128 << 20
	// benchStall is how long the handler may get nothing.
	benchStall     = 30 * time.Second
	cleanUpTimeout = 2 * time.Minute
)

// bench measures a store through a queue of its own.
type bench struct {
	*cli
	messages, size, concurrency int
	duration                    time.Duration

	app     *framework.App
	queue   message.Destination
	message *message.Message
}

// measurement is the result of one phase.
type measurement struct {
	Phase      string        `json:"phase"`
	Goroutines int           `json:"goroutines"`
	Messages   int64         `json:"messages"`
	PerSecond  float64       `json:"per_second"`
	Median     time.Duration `json:"p50_ns,omitempty"`
	P99        time.Duration `json:"p99_ns,omitempty"`
}

func measured(phase string, goroutines int, messages int64, began time.Time) measurement {
	return measurement{Phase: phase, Goroutines: goroutines, Messages: messages, PerSecond: float64(messages) / max(time.Since(began).Seconds(), 1e-9)}
}

func (c *cli) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure your store",
		Long: `Measure your store: sends from one goroutine and from many, the drain of that
backlog, and the time from send to handler. It uses a queue of its own, and
deletes it afterwards, also when interrupted. It loads the store as hard as it
can, which other users of the store will notice.`,
		Example:           "  onmessage bench\n  onmessage bench --url redis://localhost:6379 --size 4096 --json",
		Args:              takes(),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	b := &bench{cli: c, messages: 100_000, size: 256, concurrency: 64, duration: 2 * time.Second}
	flag(cmd, &b.messages, "messages", input.Positive(input.Count), "send at most `N` in each phase")
	flag(cmd, &b.duration, "duration", input.Positive(input.Duration), "send for at most this `DURATION` in each phase")
	flag(cmd, &b.size, "size", input.Count, "a body's size in `BYTES`")
	flag(cmd, &b.concurrency, "concurrency", input.Positive(input.Count), "`N` senders, and as many handlers")
	cmd.RunE = c.action(func(ctx context.Context, _ []string) error {
		if b.size > message.MaxBodyBytes {
			return usagef("--size is %d; the limit is %d", b.size, message.MaxBodyBytes)
		}
		b.messages = min(b.messages, benchBytes/max(b.size, 1))
		b.queue, b.message = message.Queue("onmessage.bench."+strings.ToLower(rand.Text()[:12])), message.Bytes(make([]byte, b.size))
		_, _ = rand.Read(b.message.Body)
		err := c.withApp(ctx, creating, func(app *framework.App) error {
			if err := app.Admin().Create(ctx, framework.Target{Destination: b.queue}, framework.CreateOptions{}); errors.Is(err, errors.ErrUnsupported) {
				return fmt.Errorf("bench could not delete its queue afterwards: %w", err)
			}
			b.app = app
			return b.measure(ctx)
		})
		if b.app == nil {
			return err
		}
		return errors.Join(err, b.cleanUp(ctx))
	})
	return cmd
}

// cleanUp needs a second App, since a queue is not deleted while its worker lives.
func (b *bench) cleanUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	err := b.withAdmin(ctx, func(admin *framework.Admin) error {
		_, err := admin.Delete(ctx, framework.Target{Destination: b.queue})
		return err
	})
	if err != nil && !isNotFound(err) {
		return fmt.Errorf("%v is left behind; remove it with onmessage delete: %w", b.queue, err)
	}
	return nil
}

func (b *bench) measure(ctx context.Context) error {
	b.hintf("Measuring %s at %s with bodies of %s.", b.app.Store().System, b.app.Store().Address, display.Count(b.size, "byte"))
	one, err := b.send(ctx, 1)
	if err != nil {
		return err
	}
	many, err := b.send(ctx, b.concurrency)
	if err != nil {
		return err
	}
	backlog, began := one.Messages+many.Messages, time.Now()
	var handled atomic.Int64
	arrived := make(chan time.Time, 1)
	b.app.OnMessage(framework.Binding{Queue: b.queue.Name(), Concurrency: b.concurrency}, func(context.Context, *message.Message) error {
		if handled.Add(1) >= backlog {
			select {
			case arrived <- time.Now():
			default:
			}
		}
		return nil
	})
	if err := b.app.Start(ctx); err != nil {
		return err
	}
	if _, err := awaitArrival(ctx, arrived, &handled); err != nil {
		return err
	}
	if err := b.awaitAcknowledged(ctx); err != nil {
		return err
	}
	drain := measured("drain", b.concurrency, backlog, began)
	latency, err := b.latency(ctx, arrived, &handled)
	if err != nil {
		return err
	}
	return b.print([]measurement{one, many, drain, latency})
}

// send lets each send finish, also after an interrupt, so that none arrives after the clean-up.
func (b *bench) send(ctx context.Context, goroutines int) (measurement, error) {
	finishing, cancel := lingering(ctx)
	defer cancel()
	var tickets, sent atomic.Int64
	senders, running := errgroup.WithContext(ctx)
	began := time.Now()
	for range goroutines {
		senders.Go(func() error {
			for n := tickets.Add(1); n == 1 || n <= int64(b.messages) && running.Err() == nil && time.Since(began) < b.duration; n = tickets.Add(1) {
				if _, err := b.app.Send(finishing, b.queue, b.message); err != nil {
					return err
				}
				sent.Add(1)
			}
			return nil
		})
	}
	err := senders.Wait()
	return measured("send", goroutines, sent.Load(), began), cmp.Or(err, ctx.Err())
}

func awaitArrival(ctx context.Context, arrived <-chan time.Time, handled *atomic.Int64) (time.Time, error) {
	for {
		before := handled.Load()
		select {
		case at := <-arrived:
			return at, nil
		case <-ctx.Done():
			return time.Time{}, ctx.Err()
		case <-time.After(benchStall):
			if handled.Load() == before {
				return time.Time{}, fmt.Errorf("no message reached the handler for %v", benchStall)
			}
		}
	}
}

func (b *bench) awaitAcknowledged(ctx context.Context) error {
	for {
		sum, err := totals(ctx, b.app.Admin(), framework.Target{Destination: b.queue})
		if err != nil || sum.Running == 0 {
			return err
		}
		wait.Sleep(ctx, time.Millisecond, nil)
	}
}

// latency sends one message at a time to an idle handler.
func (b *bench) latency(ctx context.Context, arrived <-chan time.Time, handled *atomic.Int64) (measurement, error) {
	finishing, cancel := lingering(ctx)
	defer cancel()
	var times []time.Duration
	began := time.Now()
	for len(times) == 0 || len(times) < b.messages && time.Since(began) < b.duration {
		sentAt := time.Now()
		if _, err := b.app.Send(finishing, b.queue, b.message); err != nil {
			return measurement{}, err
		}
		at, err := awaitArrival(ctx, arrived, handled)
		if err != nil {
			return measurement{}, err
		}
		times = append(times, at.Sub(sentAt))
	}
	m := measured("send to handler", 1, int64(len(times)), began)
	slices.Sort(times)
	m.Median, m.P99 = times[len(times)/2], times[len(times)*99/100]
	return m, nil
}

func (b *bench) print(results []measurement) error {
	if b.json {
		return printEachJSON(b.cli, results)
	}
	table := b.table(column{Title: "PHASE"}, column{Title: "GOROUTINES", Right: true}, column{Title: "MESSAGES", Right: true},
		column{Title: "PER SECOND", Right: true}, column{Title: "MEDIAN", Right: true}, column{Title: "P99", Right: true})
	for _, m := range results {
		var median, p99 string
		if m.P99 > 0 {
			median, p99 = display.Duration(m.Median), display.Duration(m.P99)
		}
		if err := table.Add(plain(m.Phase), tally(m.Goroutines, display.Plain), tally(m.Messages, display.Plain),
			plain(display.Rate(m.PerSecond)), plain(median), plain(p99)); err != nil {
			return err
		}
	}
	return table.Flush()
}
