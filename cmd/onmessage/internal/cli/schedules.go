package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
)

// overdueAfter is how late a tick must be to show that no worker runs its schedule.
const overdueAfter = 10 * time.Second

func (c *cli) schedulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "schedules",
		Short:             "Show, add or delete schedules",
		Long:              "Show each schedule with its last and next tick. Until its first tick, LAST is\nwhen it began. FROM is code for one that a program declares, and store for one\nthat was added at run time.",
		Example:           "  onmessage schedules\n  onmessage schedules add cleanup @hourly chores\n  onmessage schedules --forget old-report",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.AddCommand(c.addScheduleCommand(), c.deleteScheduleCommand())
	forget := cmd.Flags().String("forget", "", "take a retired schedule from code off the list, by `NAME`")
	cmd.RunE = c.action(func(ctx context.Context, _ []string) error {
		open, forgets := c.listing, cmd.Flags().Changed("forget")
		if forgets {
			open = c.withAdmin
		}
		return open(ctx, func(admin *framework.Admin) error {
			schedules, err := admin.Schedules(ctx)
			switch {
			case err != nil:
				return err
			case forgets:
				return c.forgetSchedule(ctx, admin, schedules, *forget)
			}
			return c.printSchedules(schedules)
		})
	})
	return cmd
}

func (c *cli) forgetSchedule(ctx context.Context, admin *framework.Admin, schedules []framework.ScheduleInfo, name string) error {
	for _, s := range schedules {
		if s.Name == name {
			if err := admin.ForgetSchedule(ctx, name); err != nil {
				return err
			}
			return c.report(scheduleRecord{"forget", name}, "Forgot schedule %s.", name)
		}
	}
	return fmt.Errorf("there is no schedule %q", name)
}

func (c *cli) printSchedules(schedules []framework.ScheduleInfo) error {
	if c.json {
		return printEachJSON(c, schedules)
	}
	if len(schedules) == 0 {
		c.hintf("No schedules yet. Try: onmessage schedules add cleanup @hourly chores")
	}
	table := c.table(column{Title: "NAME"}, column{Title: "CRON"}, column{Title: "DESTINATION"}, column{Title: "FROM"}, column{Title: "LAST"}, column{Title: "NEXT"})
	for _, s := range schedules {
		from, next := "store", plain(display.Time(s.Next))
		if s.Declared {
			from = "code"
		}
		if !s.Next.IsZero() && time.Since(s.Next) > overdueAfter {
			next = cell{Text: next.Text + " (overdue: no worker runs it)", Style: display.Yellow}
		}
		if err := table.Add(plain(s.Name), plain(s.Cron), plain(s.Destination.String()), plain(from), faint(display.Time(s.Last)), next); err != nil {
			return err
		}
	}
	return table.Flush()
}

// scheduleRecord is the JSON of a change to a schedule.
type scheduleRecord struct {
	Action string `json:"action"`
	Name   string `json:"name"`
}

func (c *cli) addScheduleCommand() *cobra.Command {
	var h headers
	cmd := &cobra.Command{
		Use:   "add NAME CRON DEST [BODY]",
		Short: "Store a schedule, or replace the one with this name",
		Long: `Store a schedule, or replace the one with this name. While any worker of the
namespace runs, the message is sent once a tick. Without BODY it is empty.

CRON has five fields, or six with seconds first, or is such as @daily or
"@every 90s". It is read in UTC, unless it begins with CRON_TZ=ZONE.`,
		Example: `  onmessage schedules add cleanup @hourly chores
  onmessage schedules add nightly.acme 'CRON_TZ=Europe/Oslo 0 3 * * *' reports go --tenant acme`,
		Args: takes("NAME", "CRON", "DEST", "[BODY]"),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) < 2 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return c.completeDestinations(3)(cmd, args, typed)
		},
	}
	h.addFlags(cmd)
	c.needlessYesFlag(cmd)
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		name, cron, body := args[0], args[1], []byte(strings.Join(args[3:], ""))
		to, err := input.Destination(args[2])
		if err == nil {
			err = h.resolve()
		}
		if err != nil {
			return asUsage(err)
		}
		m := h.Message(body, time.Now())
		if _, err := input.ContentType(m.ContentType, body); err != nil {
			return fmt.Errorf("the body is %w", err)
		}
		return c.withApp(ctx, creating, func(app *framework.App) error {
			c.warnOfTopic(ctx, app.Admin(), to)
			if err := app.Admin().PutSchedule(ctx, name, cron, to, m); err != nil {
				return err
			}
			return c.report(scheduleRecord{"add", name}, "Stored schedule %s: it sends to %v at %s.", name, to, cron)
		})
	})
	return cmd
}

func (c *cli) deleteScheduleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Stop a schedule and remove it",
		Long: `Stop a schedule and remove it. What it has sent stays. One that a program
declares in its code comes back when that program next starts.`,
		Example:           "  onmessage schedules delete nightly.acme",
		Args:              takes("NAME"),
		ValidArgsFunction: c.completeSchedule,
	}
	c.needlessYesFlag(cmd)
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		return c.withAdmin(ctx, func(admin *framework.Admin) error {
			if err := admin.DeleteSchedule(ctx, args[0]); err != nil {
				return err
			}
			return c.report(scheduleRecord{"delete", args[0]}, "Deleted schedule %s.", args[0])
		})
	})
	return cmd
}
