package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/internal/wait"
)

const progressPeriod = 250 * time.Millisecond

var phaseExits = map[framework.Phase]int{
	framework.PhaseFailed: exitFailed, framework.PhaseCancelled: exitCancelled, framework.PhaseExpired: exitExpired,
}

func (c *cli) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait ID",
		Short: "Wait until a message or a group has ended",
		Long: `Wait until a message or a group is neither waiting nor running, and print its
result. A terminal shows the progress meanwhile.

Exit status: 0 done, 1 failed or unknown, 2 wrong call, 3 cancelled, 4 expired,
124 not ended within --timeout. Giving up does not stop the work.`,
		Example: `  onmessage wait "$(onmessage send reports 2030-01)" > report.pdf
  onmessage wait "$group" --timeout 10m --json`,
		Args:              takes("ID"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var timeout time.Duration
	flag(cmd, &timeout, "timeout", input.Positive(input.Duration), "give up after this `DURATION`")
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		id, err := parseID(args[0])
		if err != nil {
			return err
		}
		return c.withAdmin(ctx, func(admin *framework.Admin) error {
			s, err := c.waitFor(ctx, admin, id, timeout)
			switch {
			case err != nil:
				return err
			case c.json:
				err = c.printJSON(report.StatusOf(s))
			case s.Result != nil:
				err = c.printResult(s.Result, false)
			case s.State == framework.PhaseDone && c.stderr.Terminal:
				c.notef("%s.", summaryOf(s))
			}
			return cmp.Or(verdictOn(s), err)
		})
	})
	return cmd
}

// waitFor gives the state at the timeout, if that comes first.
func (c *cli) waitFor(ctx context.Context, admin *framework.Admin, id string, timeout time.Duration) (framework.Status, error) {
	waiting, stop := context.WithCancel(ctx)
	var drawing sync.WaitGroup
	defer drawing.Wait()
	defer stop()
	if timeout > 0 {
		defer time.AfterFunc(timeout, stop).Stop()
	}
	if c.stderr.Terminal {
		drawing.Go(func() { c.drawProgress(waiting, admin, id) })
	}
	s, err := admin.Wait(waiting, id)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		last, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		return admin.Status(last, id)
	}
	return s, err
}

// drawProgress leaves errors to Wait.
func (c *cli) drawProgress(ctx context.Context, admin *framework.Admin, id string) {
	bar := c.progress("", unknownTotal, true)
	defer bar.close()
	for wait.Sleep(ctx, progressPeriod, nil) {
		if s, err := admin.Status(ctx, id); err == nil && s.State.Unfinished() {
			bar.retitle(s.State.String(), s.Total)
			bar.set(int(s.Done))
		}
	}
}

func summaryOf(s framework.Status) string {
	text := fmt.Sprintf("%s is %v", s.ID, s.State)
	if s.State == framework.PhaseFailed {
		text = s.ID + " has failed"
	}
	if progress := progressOf(s); progress != "" {
		text += " (" + progress + ")"
	}
	if s.Error != "" {
		text += ": " + s.Error
	}
	return text
}

// verdictOn is nil only for what is done.
func verdictOn(s framework.Status) error {
	switch {
	case s.State == framework.PhaseDone:
		return nil
	case s.State == framework.PhaseUnknown:
		return report.UnknownID(s.ID)
	case s.State.Unfinished():
		return statusError{errors.New("timed out; " + summaryOf(s)), exitTimeout}
	}
	return statusError{errors.New(summaryOf(s)), phaseExits[s.State]}
}
