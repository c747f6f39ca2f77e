package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/transports"
)

func (c *cli) cancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel ID...",
		Short: "Remove a message by its id, or abort running work",
		Long: `Remove a message wherever it waits or is delayed, and say where that was. It
fails if the message is gone or only a dead letter. It also fails if a copy
runs, but removes those that wait in other subscriptions all the same.

With --running, a handler that has the message is told to stop, and nothing that
it returns counts. ID may then be a group's: all its parts go, and neither Then
nor Else follows.`,
		Example:           "  id=$(onmessage send reminders 'renew' --delay 7d)\n  onmessage cancel $id\n  onmessage cancel $group --running",
		Args:              takes("ID..."),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	abort := cmd.Flags().Bool("running", false, "also abort what is running, and whole groups")
	c.needlessYesFlag(cmd)
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		ids, err := parseIDs(args)
		if err != nil {
			return err
		}
		return c.withAdmin(ctx, func(admin *framework.Admin) error { return c.cancelEach(ctx, admin, ids, *abort) })
	})
	return cmd
}

// cancelEach goes on past an id that fails, but not past an interrupt or an outage, which would fail all the rest.
func (c *cli) cancelEach(ctx context.Context, admin *framework.Admin, ids []string, abort bool) error {
	var failures []error
	for i, id := range ids {
		err := c.cancel(ctx, admin, id, abort)
		failures = append(failures, err)
		cutOff := err != nil && ctx.Err() != nil || transports.IsUnreachable(err) || errors.Is(err, framework.ErrUnconfirmed)
		if rest := ids[i+1:]; cutOff && len(rest) > 0 {
			failures = append(failures, fmt.Errorf("not tried: %s, from %s on", display.Count(len(rest), "id"), rest[0]))
			break
		}
	}
	return errors.Join(failures...)
}

func (c *cli) cancel(ctx context.Context, admin *framework.Admin, id string, abort bool) error {
	cancel := admin.Cancel
	if abort {
		cancel = admin.Abort
	}
	copies, err := cancel(ctx, id)
	if err == nil || len(copies.Removed) > 0 { // a group may have no part left to remove
		c.reportCancellation(id, copies)
	}
	switch {
	case abort:
	case errors.Is(err, framework.ErrRunning):
		return fmt.Errorf("%w\nTo stop its handler too, add --running", err)
	case isNotFound(err):
		if s, _ := admin.Status(ctx, id); s.Group {
			return fmt.Errorf("%s is a group; to abort all its parts, add --running", id)
		}
	}
	return err
}

func (c *cli) reportCancellation(id string, copies framework.Cancellation) {
	r := report.CancellationOf(id, copies)
	text := "Cancelled " + id + "."
	if len(r.Removed) > 0 {
		text = "Cancelled " + id + " in " + strings.Join(r.Removed, ", ") + "."
	}
	if r.Aborted > 0 || r.Waiting > len(r.Removed) {
		text += fmt.Sprintf(" Aborted %s running, and removed %s waiting.", display.Number(r.Aborted), display.Number(r.Waiting))
	}
	if len(r.Running) > 0 {
		text += " It still runs in " + strings.Join(r.Running, ", ") + "."
	}
	if len(r.Dead) > 0 {
		text += " It stays a dead letter in " + strings.Join(r.Dead, ", ") + "."
	}
	_ = c.report(r, "%s", text)
}
