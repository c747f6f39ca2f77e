package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
)

const (
	// largestTake bounds the messages that are held while they are printed.
	largestTake = 1024
	// slowFetch is how long past --timeout a message that is known to be ready may take.
	slowFetch = 3 * time.Second
)

// taking is the flags that receive and tail share.
type taking struct {
	count    int
	timeout  time.Duration
	selector string
	// ready, if set, asks the store whether a message is there for the taking.
	ready func() bool
}

func newTaking(cmd *cobra.Command) *taking {
	t := new(taking)
	flag(cmd, &t.count, "count", input.Positive(input.Count), "stop after `N` messages")
	flag(cmd, &t.timeout, "timeout", input.Positive(input.Duration), "stop once none has come for this `DURATION`")
	selectorFlag(cmd, &t.selector)
	return t
}

// each hands batches to use until the count, the timeout or the end of ctx. Batches start at one message and double,
// so that a reader who wants only a few is not given many.
func (t *taking) each(ctx context.Context, r *framework.Receiver, use func([]*framework.Delivery) error) error {
	for taken, size := 0, 1; ctx.Err() == nil && (t.count == 0 || taken < t.count); size = min(2*size, largestTake) {
		if t.count > 0 {
			size = min(size, t.count-taken)
		}
		batch, err := t.next(ctx, r, size)
		switch timedOut := errors.Is(err, context.DeadlineExceeded); {
		case timedOut && taken == 0 && t.count > 0:
			return fmt.Errorf("no message came within %v", t.timeout)
		case timedOut || errors.Is(err, context.Canceled):
			return nil
		case err == nil:
			err = use(batch)
		}
		if taken += len(batch); err != nil {
			return err
		}
	}
	return nil
}

// next does not take a store that is slower than the timeout for an empty one. A Receiver only finishes a fetch that
// is under way at its deadline. This also covers a timeout that ends before a fetch has begun, or between two.
func (t *taking) next(ctx context.Context, r *framework.Receiver, size int) ([]*framework.Delivery, error) {
	batch, err := receiveWithin(ctx, r, size, t.timeout)
	if errors.Is(err, context.DeadlineExceeded) && t.ready != nil && t.ready() {
		return receiveWithin(ctx, r, size, slowFetch)
	}
	return batch, err
}

func receiveWithin(ctx context.Context, r *framework.Receiver, size int, timeout time.Duration) ([]*framework.Delivery, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return r.ReceiveBatch(ctx, size)
}

// hasReady reports whether t has a message that nothing holds back, or that its only worker has already fetched.
func hasReady(ctx context.Context, admin *framework.Admin, t framework.Target) bool {
	ctx, cancel := context.WithTimeout(ctx, slowFetch)
	defer cancel()
	queues, _ := admin.Describe(ctx, t)
	return slices.ContainsFunc(queues, func(q framework.QueueInfo) bool {
		heldBack := q.Paused || q.GlobalConcurrency > 0 || q.RatePerSecond > 0
		return !heldBack && (q.Waiting > q.Blocked || q.Running > 0 && q.Workers <= 1)
	})
}

func acknowledge(ctx context.Context, app *framework.App, batch []*framework.Delivery) error {
	ctx, cancel := lingering(ctx)
	defer cancel()
	err := app.Transact(ctx, func(tx *framework.Tx) error {
		for _, d := range batch {
			tx.Ack(d)
		}
		return nil
	})
	if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	for _, d := range batch { // a broker without transactions
		if err := d.Ack(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *cli) receiveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "receive DEST",
		Short: "Take messages: print each body, then acknowledge it",
		Long: `Take messages: print each body, then acknowledge it. What could not be printed
stays in the queue. It runs until --count, --timeout or an interrupt, and fails
if it was given a --count and no message came.

A file or a pipe gets each body as it is, with a newline added if it ends in
none. On a terminal, control characters are shown as escapes.`,
		Example: `  onmessage receive orders --count 1 --timeout 5s
  onmessage receive orders --timeout 1s --json > orders.jsonl
  onmessage receive thumbnails --count 1 --raw > photo.png`,
		Args: takes("DEST"),
	}
	take := newTaking(cmd)
	raw := cmd.Flags().Bool("raw", false, "add no newline after a body")
	return c.onTarget(cmd, func(ctx context.Context, t framework.Target, _ []string) error {
		if *raw && c.json {
			return usagef("--raw cannot go with --json")
		}
		// Receiving declares a queue, as any consumer does, but not a subscription.
		return c.withApp(ctx, access(t.Destination.IsQueue()), func(app *framework.App) error {
			if t.Destination.IsQueue() {
				c.warnOfSlip(ctx, app.Admin(), t)
			}
			receiver, err := app.Admin().Receiver(ctx, t, take.selector)
			if err != nil {
				return err
			}
			if take.selector == "" { // the counts do not say what a selector matches
				take.ready = func() bool { return hasReady(ctx, app.Admin(), t) }
			}
			pipe := watchPipe(c.stdout.File())
			err = take.each(ctx, receiver, func(batch []*framework.Delivery) error {
				printed, printErr := c.deliver(ctx, pipe, batch, t, *raw)
				if err := acknowledge(ctx, app, batch[:printed]); err != nil {
					return fmt.Errorf("%s printed but not acknowledged, and may come again: %w", display.Count(printed, "message"), err)
				}
				return printErr
			})
			return cmp.Or(receiver.Close(), err)
		})
	})
}

// warnOfSlip speaks up before a command waits on a name that is probably mistyped.
func (c *cli) warnOfSlip(ctx context.Context, admin *framework.Admin, t framework.Target) {
	_, err := admin.Resolve(ctx, t)
	if missing, ok := errors.AsType[*framework.NotFoundError](err); ok {
		similar, found := similarTarget(missing)
		if overlaps := similar.Destination.Matches(t.Destination) || t.Destination.Matches(similar.Destination); found && !overlaps {
			c.notef("onmessage: %v yet. Did you mean %v?", missing, similar)
		}
	}
}

// deliver prints a batch, and counts the messages that have reached the reader in full.
func (c *cli) deliver(ctx context.Context, pipe *pipeWatch, batch []*framework.Delivery, t framework.Target, raw bool) (int, error) {
	var text bytes.Buffer
	ends := make([]int, len(batch))
	for i, d := range batch {
		switch {
		case c.json:
			line, err := jsonLine(recordOf(d.Message, t.Subscription))
			if err != nil {
				return 0, err
			}
			text.WriteString(line)
		case c.stdout.Terminal:
			text.WriteString(display.Text(d.Text()))
		default:
			text.Write(d.Body)
		}
		if !raw && !c.json && !bytes.HasSuffix(d.Body, []byte("\n")) {
			text.WriteByte('\n')
		}
		ends[i] = text.Len()
	}
	written, err := c.stdout.Write(text.Bytes())
	if err != nil && !isClosedPipe(err) {
		return 0, err
	}
	if unread := pipe.awaitRead(ctx); unread > 0 || err != nil {
		whole, _ := slices.BinarySearch(ends, written-unread+1)
		return whole, errOutputClosed
	}
	return len(batch), nil
}
