package transfer

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// isCounted is false of the framework's own messages, which a user would not expect in a count.
func isCounted(q transports.Queue) bool { return !role.IsOwn(q) || role.IsCopy(q) }

// writeMessages reads the next window while it writes one.
func (e *exporter) writeMessages(ctx context.Context) error {
	type window struct {
		queue    transports.Queue
		messages []*transports.Stored
	}
	for i, q := range e.queues {
		if isCounted(q) {
			e.total += int(sizeOf(&e.stats[i]))
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var reading errgroup.Group
	windows := make(chan window, 1)
	reading.Go(func() (err error) {
		defer close(windows)
		for i := 0; i < len(e.queues) && err == nil; i++ {
			err = eachWindow(ctx, e.Inspector, e.queues[i], &e.stats[i], func(messages []*transports.Stored) error {
				select {
				case windows <- window{e.queues[i], messages}:
				case <-ctx.Done():
				}
				return ctx.Err()
			})
		}
		return err
	})
	for w := range windows {
		if err := e.WithBodies(ctx, w.messages, func(loaded []*transports.Stored) error { return e.writeLoaded(ctx, w.queue, loaded) }); err != nil {
			stop()
			_ = reading.Wait() // it can only say that it was stopped
			return err
		}
	}
	return reading.Wait()
}

func (e *exporter) writeLoaded(ctx context.Context, q transports.Queue, messages []*transports.Stored) (err error) {
	if q.Subscription == role.OutboxName {
		if messages, err = commit.Unforwarded(ctx, e.Store, q, messages, e.awaits); err != nil {
			return err
		}
	} else if q.Subscription == routing.RetainedName && !e.scope.All {
		messages = slices.DeleteFunc(slices.Clone(messages), func(stored *transports.Stored) bool {
			var m message.Message
			_, err := envelope.DecodeHead(stored.Head, q.Destination, &m)
			return err != nil || !e.scope.retains(m.Destination)
		})
	}
	for _, m := range messages {
		if m.BodyRef != "" && m.Body == nil {
			if m, err = e.withoutBody(ctx, q, m); err != nil {
				return err
			} else if m == nil {
				continue
			}
		}
		if err := e.lines.writeMessage(q, m); err != nil {
			return err
		}
		if e.Records++; isCounted(q) {
			e.Messages++
		}
	}
	e.progress(e.Messages, e.total)
	return nil
}

// awaits is true if something in scope waits for a send that is in an outbox. o is nil for a damaged one.
func (e *exporter) awaits(o *commit.Outgoing) bool {
	if o == nil || e.scope.All {
		return e.scope.All
	} else if key, isRecord := o.Record(); isRecord {
		return e.scope.hasRecord(key)
	} else if o.Target.Subscription != "" {
		return e.scope.hasQueue(o.Target)
	}
	return e.scope.receives(o.Target.Destination)
}

// withoutBody gives nil for a message that was handled since it was listed. One whose body the store has lost must
// not pass for an empty message, so it goes as a damaged entry, with its head as its raw bytes.
func (e *exporter) withoutBody(ctx context.Context, q transports.Queue, m *transports.Stored) (*transports.Stored, error) {
	found, err := e.Inspector.Find(ctx, q, m.ID, timeOf(m.ID.Millis()).Time)
	if found == nil || found.Position != m.Position {
		return nil, err
	}
	found.Head, found.Body = nil, found.Head
	return found, err
}
