package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/message"
)

// shownDeadParts keeps a group's status on one screen.
const shownDeadParts = 10

var phaseStyles = map[framework.Phase]display.Style{
	framework.PhaseDone: display.Green, framework.PhaseFailed: display.Red, framework.PhaseCancelled: display.Yellow, framework.PhaseExpired: display.Yellow,
}

func (c *cli) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status ID",
		Short: "Say how a message or a group is doing",
		Long: `Say whether a message or a group is waiting, running, done, failed, cancelled or
expired, with its progress, result and error. It exits with 1 only if the state
is unknown: nothing has that id, or it ended too long ago.`,
		Example: `  onmessage status "$id" --json | jq -r .state
  onmessage status "$group" --results`,
		Args:              takes("ID"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	results := cmd.Flags().Bool("results", false, "print the result of each part of a group, in order")
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		id, err := parseID(args[0])
		if err != nil {
			return err
		}
		return c.withAdmin(ctx, func(admin *framework.Admin) error {
			if *results {
				return c.printResults(ctx, admin, id)
			}
			s, err := admin.Status(ctx, id)
			switch {
			case err != nil:
			case c.json:
				err = c.printJSON(report.StatusOf(s))
			default:
				err = c.printStatus(ctx, admin, s)
			}
			if err == nil && s.State == framework.PhaseUnknown {
				return report.UnknownID(id)
			}
			return err
		})
	})
	return cmd
}

// progressOf is "" if there is none to tell.
func progressOf(s framework.Status) string {
	switch {
	case s.Group && s.Failed > 0:
		return fmt.Sprintf("%s of %s done, %s failed", display.Number(s.Done), display.Count(s.Total, "part"), display.Number(s.Failed))
	case s.Group:
		return fmt.Sprintf("%s of %s done", display.Number(s.Done), display.Count(s.Total, "part"))
	case s.Total > 0:
		return display.Number(s.Done) + " of " + display.Number(s.Total)
	}
	return unlessZero(s.Done)
}

func (c *cli) printStatus(ctx context.Context, admin *framework.Admin, s framework.Status) error {
	fmt.Fprintf(c.out, "%s  %s\n", c.stdout.Paint(display.Bold, s.ID), c.stdout.Paint(phaseStyles[s.State], s.State.String()))
	c.field("in", unlessZero(s.Queue))
	c.field("worker", s.Worker)
	c.field("progress", progressOf(s))
	c.paragraph(2, display.Red, s.Error)
	if s.Result != nil {
		c.printBody("result", s.Result)
	}
	if s.Failed == 0 {
		return nil
	}
	return c.printDeadParts(ctx, admin, s.ID)
}

func (c *cli) printDeadParts(ctx context.Context, admin *framework.Admin, group string) error {
	shown := 0
	for m, err := range admin.DeadParts(ctx, group) {
		if err != nil {
			return err
		}
		cause, _, _ := strings.Cut(m.LastError(), "\n")
		c.field("dead part", fmt.Sprintf("%s in %v: %s", m.ID, m.Target, cause))
		if shown++; shown == shownDeadParts {
			break
		}
	}
	if shown > 0 {
		c.hintf("To try a part again: onmessage dead retry DEST ID")
	}
	return nil
}

// printResults gives a part with no result an empty line, so that the others keep their places.
func (c *cli) printResults(ctx context.Context, admin *framework.Admin, group string) error {
	for m, err := range admin.Results(ctx, group) {
		switch {
		case err != nil:
		case c.json:
			err = c.printJSON(report.ResultOf(m))
		case m == nil:
			err = c.out.WriteByte('\n')
		default:
			err = c.printResult(m, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// printResult gives a file or a pipe the body's own bytes.
func (c *cli) printResult(m *message.Message, endLine bool) error {
	text := m.Text()
	if c.stdout.Terminal {
		text, endLine = display.Text(text), true
	}
	if endLine && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	_, err := c.out.WriteString(text)
	return err
}
