package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
)

func (c *cli) importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Store an export, or send messages that are written as JSON",
		Long: `Read JSON Lines, or one JSON array, from FILE or standard input, and store it.
That is what export wrote, or records with a destination, a body and any headers.

It is safe to run again: for 7 days it leaves out what it has stored, also if
workers have handled that since. A new --name stores the same input once more.`,
		Example: `  onmessage import < backup.jsonl
  echo '{"destination": "orders", "body": {"id": 7}, "key": "c-1"}' | onmessage import
  onmessage import reminders.jsonl --name "$(date +%F)"`,
		Args: takes("[FILE]"),
	}
	var options framework.ImportOptions
	flag(cmd, &options.Name, "name", notBlank, "a `NAME` for this import; it leaves out only what imports of that name have stored")
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		input := c.stdin
		if len(args) > 0 && args[0] != "-" {
			f, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer f.Close()
			input = f
		} else if c.stdinIsTerminal() {
			return usagef("there is nothing to import: name a FILE, or give one as standard input")
		}
		return c.withApp(ctx, creating, func(app *framework.App) error { return c.importFrom(ctx, app.Admin(), input, options) })
	})
	return cmd
}

func (c *cli) importFrom(ctx context.Context, admin *framework.Admin, input io.Reader, options framework.ImportOptions) error {
	// Through a pipe of its own, so that an interrupt need not wait for input.
	r, w := io.Pipe()
	defer r.Close()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{input}, make([]byte, 256<<10))
		w.CloseWithError(err)
	}()
	bar := c.progress("importing", unknownTotal, true)
	options.Progress = bar.set
	imported, err := admin.Import(ctx, r, options)
	bar.close()
	if err != nil {
		if imported == (framework.Imported{}) && !errors.Is(err, framework.ErrUnconfirmed) {
			return fmt.Errorf("%w\nNo message was stored", err)
		}
		return fmt.Errorf("%w\nBefore that, it %s. Run it again with the whole input: nothing is stored twice", err, describeImport(imported))
	}
	if imported.Changing {
		c.warnf("the export is no snapshot: its queues had workers or senders while it was written")
	}
	err = c.report(imported, "%s", describeImport(imported))
	if imported.Skipped+imported.Kept > 0 {
		c.hintf("To store again what was imported before and is gone, give the import a new --name.")
	}
	return err
}

func describeImport(imported framework.Imported) string {
	parts := []string{"imported " + display.Count(imported.Messages, "message")}
	if imported.Queues > 0 {
		parts[0] = "imported " + display.Count(imported.Queues, "queue") + " and " + display.Count(imported.Messages, "message")
	}
	if imported.Expired > 0 {
		parts[0] += ", with " + display.Number(imported.Expired) + " expired already, which no handler will get"
	}
	if imported.Paused > 0 {
		parts = append(parts, "paused "+display.Count(imported.Paused, "queue"))
	}
	for _, left := range []struct {
		n   int
		why string
	}{
		{imported.Skipped, "imported before or in their queue already"},
		{imported.Duplicates, "as duplicates, by their keys"},
		{imported.Unrouted, "that no subscription matches"},
	} {
		if left.n > 0 {
			parts = append(parts, "left out "+display.Number(left.n)+" "+left.why)
		}
	}
	if imported.Kept > 0 {
		parts = append(parts, "left out "+display.Count(imported.Kept, "declaration")+" that the store has or had")
	}
	return strings.Join(parts, "; ")
}
