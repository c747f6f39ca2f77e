package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
)

func (c *cli) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge DEST",
		Short: "Remove waiting and delayed messages",
		Long: `Remove waiting and delayed messages for good. Running messages and dead letters
stay. A topic with no --subscription stands for all of its subscriptions.`,
		Example: `  onmessage purge orders
  onmessage purge orders --selector "Tenant = 'test'" --dry-run`,
		Args: takes("DEST"),
	}
	var picked framework.Selection
	selectorFlag(cmd, &picked.Selector)
	c.yesFlag(cmd)
	bulk := bulkFlags(cmd)
	return c.onTarget(cmd, func(ctx context.Context, t framework.Target, _ []string) error {
		return c.withAdmin(ctx, func(admin *framework.Admin) error {
			sum, err := exactTotals(ctx, admin, t)
			if err != nil {
				return err
			}
			picked.All = !narrows(picked)
			return c.runBulk(ctx, bulkJob{
				target: t, verb: "purge", past: "Purged", noun: "message", where: "from " + t.String(), destroys: true,
				total: totalOf(picked, sum.Waiting+sum.Delayed),
				do:    func(b framework.Bulk) (int, error) { return admin.Purge(ctx, t, picked, b) },
			}, *bulk)
		})
	})
}

// exactTotals is totals for a change, which never falls back on a pattern that covers t.
func exactTotals(ctx context.Context, admin *framework.Admin, t framework.Target) (framework.QueueInfo, error) {
	if _, err := admin.ResolveExact(ctx, t); err != nil {
		return framework.QueueInfo{}, err
	}
	return totals(ctx, admin, t)
}

func totalOf(picked framework.Selection, all int64) int64 {
	if narrows(picked) {
		return unknownTotal
	}
	return all
}

func (c *cli) replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay DEST --since TIME",
		Short: "Send a topic's retained messages to one subscription again",
		Long: `Send a topic's retained messages to one subscription again, with their ids. The
topic needs a retention: see create --retain.`,
		Example: `  onmessage replay topic:orders -s analytics --since 2h
  onmessage replay topic:orders -s analytics --since 2030-01-31T09:00:00Z --rate 500`,
		Args: takes("DEST"),
	}
	var since time.Time
	flag(cmd, &since, "since", parseSince, "the `TIME` to start from, or how long ago")
	_ = cmd.MarkFlagRequired("since")
	c.needlessYesFlag(cmd)
	bulk := bulkFlags(cmd)
	return c.onTarget(cmd, func(ctx context.Context, t framework.Target, _ []string) error {
		return c.withAdmin(ctx, func(admin *framework.Admin) error {
			return c.runBulk(ctx, bulkJob{
				target: t, verb: "replay", past: "Replayed", noun: "message", where: "to " + t.String(), total: unknownTotal,
				do: func(b framework.Bulk) (int, error) { return admin.Replay(ctx, t, since, b) },
			}, *bulk)
		})
	})
}

func (c *cli) moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move DEST DEST",
		Short: "Carry a backlog to another queue or subscription",
		Long: `Carry the waiting and delayed messages of the first DEST to the second, with
their ids, attempts and order. A queue is created; a subscription must exist.
An interruption neither loses nor doubles a message.`,
		Example: `  onmessage move emails mail.outgoing
  onmessage move topic:orders@billing topic:orders@invoicing`,
		Args: takes("DEST", "the second DEST"),
	}
	toSubscription := cmd.Flags().String("to-subscription", "", "the subscription of the second DEST, by `NAME`")
	c.needlessYesFlag(cmd)
	bulk := bulkFlags(cmd)
	c.onTarget(cmd, func(ctx context.Context, from framework.Target, rest []string) error {
		if cmd.Flags().Changed("to-subscription") && *toSubscription == "" {
			return usagef("--to-subscription is empty")
		}
		to, err := parseTarget(rest[0], *toSubscription)
		if err != nil {
			return err
		}
		return c.withAdmin(ctx, func(admin *framework.Admin) error { return c.move(ctx, admin, from, to, *bulk) })
	})
	cmd.ValidArgsFunction = c.completeDestinations(2)
	return cmd
}

func (c *cli) move(ctx context.Context, admin *framework.Admin, from, to framework.Target, bulk framework.Bulk) error {
	sum, err := exactTotals(ctx, admin, from)
	if err != nil {
		return err
	}
	c.warnOfTopic(ctx, admin, to.Destination)
	err = c.runBulk(ctx, bulkJob{
		target: from, verb: "move", past: "Moved", noun: "message", where: fmt.Sprintf("from %v to %v", from, to), total: sum.Waiting + sum.Delayed,
		do: func(b framework.Bulk) (int, error) { return admin.Move(ctx, from, to, b) },
	}, bulk)
	if err == nil && sum.Running+sum.Dead > 0 {
		c.hintf("%v keeps %s and %s.", from, display.Count(sum.Running, "running message"), display.Count(sum.Dead, "dead letter"))
	}
	return err
}

// parseIDs drops repeats.
func parseIDs(args []string) (ids []string, _ error) {
	seen := map[string]bool{}
	for _, arg := range args {
		id, err := parseID(arg)
		if err != nil {
			return nil, err
		}
		if !seen[id] {
			seen[id], ids = true, append(ids, id)
		}
	}
	return ids, nil
}
