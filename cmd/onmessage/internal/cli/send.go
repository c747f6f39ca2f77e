package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/message"
)

func (c *cli) sendCommand() *cobra.Command {
	var h headers
	cmd := &cobra.Command{
		Use:   "send DEST [BODY]",
		Short: "Send a message, or one for each line of a file",
		Long: `Send a message and print its id. Without BODY, standard input is the body,
byte for byte. With --lines, each line of it that is not empty is a message.
With a JSON --content-type, a body or a line that is not JSON is refused.

A property's value is a boolean if it is true or false, and a number if it is
written plainly, as 42, -7 or 19.90. All else is text: 007, +1, 1e5, True.

With --lines, --dedup-key names the input, and each line gets a key of its own.
So the same command can be run again after a failure, and sends only the rest.
All lines share one --unique-key or --replace-key.`,
		Example: `  onmessage send orders '{"id": 7}' --type order.placed -p amount=120 -p zip=01234
  onmessage send topic:staff.left "Ada resigns" --delay 10m
  onmessage send exports 2030-01 --tenant acme --unique-key acme/2030-01
  onmessage send reindex doc-7 --replace-key doc-7 --delay 30s
  onmessage send thumbnails --content-type image/png < photo.png
  onmessage send emails --lines --dedup-key import-42 < addresses.txt`,
		Args:              takes("DEST", "[BODY]"),
		ValidArgsFunction: c.completeDestinations(1),
	}
	h.addFlags(cmd)
	h.addTimeFlags(cmd)
	byLine := cmd.Flags().Bool("lines", false, "send each line of standard input")
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		to, err := input.Destination(args[0])
		if err == nil {
			err = h.resolve()
		}
		switch {
		case err != nil:
			return asUsage(err)
		case *byLine && len(args) > 1:
			return usagef("--lines reads standard input and takes no BODY; for a file, use < FILE")
		}
		return c.withApp(ctx, creating, func(app *framework.App) error {
			c.warnOfTopic(ctx, app.Admin(), to)
			if len(args) == 1 && c.stdinIsTerminal() {
				c.notef("Reading standard input; end it with Ctrl-D.")
			}
			if *byLine {
				return (&lineSender{cli: c, app: app, to: to, headers: &h}).run(ctx)
			}
			return c.sendOne(ctx, app, to, &h, args[1:])
		})
	})
	return cmd
}

// afterUnconfirmed says how to go on from a send that got no answer.
func afterUnconfirmed(m *message.Message, sent framework.Sent) string {
	if m.DedupKey != "" {
		return "With its --dedup-key, the same command is safe to run again"
	}
	return "To find out before you send it again: onmessage trace " + sent.ID
}

func (c *cli) printSent(sent report.Sent) error {
	if c.json {
		return c.printJSON(sent)
	}
	_, _ = c.out.WriteString(sent.ID)
	return c.out.WriteByte('\n')
}

func (c *cli) sendOne(ctx context.Context, app *framework.App, to message.Destination, h *headers, args []string) (err error) {
	var body []byte
	if len(args) > 0 {
		body = []byte(args[0])
	} else if body, err = interruptibly(ctx, c.readBody); err != nil {
		return err
	}
	m := h.Message(body, time.Now())
	if _, err := input.ContentType(m.ContentType, body); err != nil {
		return fmt.Errorf("the body is %w", err)
	}
	ctx, cancel := lingering(ctx)
	defer cancel()
	sent, err := app.SendAndReport(ctx, to, m)
	switch {
	case errors.Is(err, framework.ErrUnconfirmed):
		return fmt.Errorf("%w\n%s", err, afterUnconfirmed(m, sent[0]))
	case err != nil:
		return err
	case sent[0].Duplicate && m.UniqueKey != "":
		c.warnf("message %s has this --unique-key and is unfinished, so nothing was stored", sent[0].ID)
	case sent[0].Duplicate: // of an unrouted one, the framework has warned
		c.warnf("message %s was sent with this --dedup-key before, so nothing was stored", sent[0].ID)
	}
	return c.printSent(report.SentOf(sent[0], to, 0))
}

func (c *cli) readBody() ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(c.stdin, message.MaxBodyBytes+1))
	if len(body) > message.MaxBodyBytes {
		return nil, fmt.Errorf("the body is too large: the limit is %d bytes (16 MiB)", message.MaxBodyBytes)
	}
	return body, err
}
