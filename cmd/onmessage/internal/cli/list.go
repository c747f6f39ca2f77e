package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
)

func (c *cli) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [DEST]",
		Aliases: []string{"ls"},
		Short:   "Show each queue and subscription with its counts",
		Long: `Show each queue and subscription with its counts, workers and limits, and the
topics that retain their messages. RUNNING counts all that workers hold. OLDEST
is the age of the oldest message that is due and waits. Troubles follow, the
worst and largest first. With DEST, so do the tenants with the most messages.`,
		Example: `  onmessage list
  onmessage list topic:orders --watch
  onmessage list webhooks --tenants 50
  onmessage list --json | jq 'select(.dead > 0)'`,
		Args:              takes("[DEST]"),
		ValidArgsFunction: c.completeDestinations(1),
	}
	interval, only := time.Second, scope{tenants: shownTenants}
	var subscription string
	cmd.Flags().VarP(parsed[string]{&subscription, notBlank}, "subscription", "s", "one subscription of the topic, by `NAME`")
	watch := cmd.Flags().BoolP("watch", "w", false, "keep showing it, with rates")
	retentions := cmd.Flags().Bool("retentions", false, "show only the topics that retain their messages")
	flag(cmd, &interval, "interval", input.Positive(input.Duration), "the `DURATION` between readings of --watch")
	flag(cmd, &only.tenants, "tenants", input.Count, "with DEST, show up to `N` tenants; the limit is 1000")
	cmd.MarkFlagsMutuallyExclusive("watch", "retentions")
	cmd.RunE = c.action(func(ctx context.Context, args []string) (err error) {
		open := c.listing
		if len(args) > 0 {
			if only.Target, err = parseTarget(args[0], subscription); err != nil {
				return err
			}
			open = c.withAdmin
		} else if subscription != "" {
			return usagef("--subscription needs a DEST")
		} else if cmd.Flags().Changed("tenants") {
			return usagef("--tenants needs a DEST")
		}
		return open(ctx, func(admin *framework.Admin) error {
			if *watch {
				return c.watch(ctx, admin, only, interval)
			}
			return c.list(ctx, admin, only, *retentions)
		})
	})
	return cmd
}

// queueRow is one queue or subscription in a listing.
type queueRow struct {
	framework.QueueInfo
	Retain  time.Duration `json:"retain_ns"`
	Tenants []tenantRow   `json:"tenants,omitempty"`
	*rates
}

// scope is what a listing covers: everything, or one Target with up to that many tenants.
type scope struct {
	framework.Target
	tenants int
}

// overview is one reading of the store.
type overview struct {
	queues     []queueRow
	retentions []framework.Retention
}

func readOverview(ctx context.Context, admin *framework.Admin, only scope) (o overview, err error) {
	everything := only.Destination.IsZero()
	retentions, err := admin.Retentions(ctx)
	if err != nil {
		return o, err
	}
	for _, r := range retentions {
		if everything || r.Topic.Matches(only.Destination) {
			o.retentions = append(o.retentions, r)
		}
	}
	var queues []framework.QueueInfo
	if everything {
		queues, err = admin.List(ctx)
	} else if queues, err = admin.Describe(ctx, only.Target); isNotFound(err) && only.Subscription == "" && len(o.retentions) > 0 {
		err = nil
	}
	for _, q := range queues {
		row := queueRow{QueueInfo: q}
		for _, r := range retentions {
			if r.Topic.Matches(q.Destination) {
				row.Retain = max(row.Retain, r.For)
			}
		}
		o.queues = append(o.queues, row)
	}
	if err == nil && !everything && only.tenants > 0 && len(queues) > 0 {
		err = addTenants(ctx, admin, only, o.queues)
	}
	return o, err
}

func (c *cli) list(ctx context.Context, admin *framework.Admin, only scope, retentionsOnly bool) error {
	o, err := readOverview(ctx, admin, only)
	switch {
	case err != nil:
		return err
	case c.json && retentionsOnly:
		return printEachJSON(c, o.retentions)
	case c.json:
		return printEachJSON(c, o.queues)
	case retentionsOnly:
		if o.queues = nil; len(o.retentions) == 0 {
			c.hintf("No topic retains its messages. Set that with: onmessage create topic:NAME --retain 24h")
		}
	case len(o.queues)+len(o.retentions) == 0:
		c.hintf("No queues or subscriptions yet. Try: onmessage send greetings hello")
	}
	return c.drawOverview(c.out, o)
}

func (c *cli) drawOverview(w io.Writer, o overview) error {
	table := c.stdout.NewTable(w,
		column{Title: "DESTINATION"}, column{Title: "SUBSCRIPTION", Optional: true},
		column{Title: "WAITING", Right: true}, column{Title: "RUNNING", Right: true},
		column{Title: "DELAYED", Right: true}, column{Title: "DEAD", Right: true},
		column{Title: "IN/S", Right: true, Optional: true}, column{Title: "OUT/S", Right: true, Optional: true},
		column{Title: "OLDEST", Right: true, Optional: true}, column{Title: "WORKERS", Right: true},
		column{Title: "NOTES", Optional: true, Clip: true})
	for _, q := range o.queues {
		var in, out, oldest string
		if q.rates != nil {
			in, out = display.Rate(q.In), display.Rate(q.Out)
		}
		if q.Waiting > 0 && q.OldestAge > 0 {
			oldest = display.Duration(q.OldestAge.Round(time.Second))
		}
		if err := table.Add(plain(q.Destination.String()), plain(q.Subscription), tally(q.Waiting, display.Plain), tally(q.Running, display.Plain),
			tally(q.Delayed, display.Plain), tally(q.Dead, display.Red), plain(in), plain(out), plain(oldest), tally(q.Workers, display.Plain), notesOn(q.QueueInfo)); err != nil {
			return err
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if err := cmp.Or(c.drawTroubles(w, o.queues), c.drawTenants(w, o.queues)); err != nil {
		return err
	}
	if len(o.queues) > 0 && len(o.retentions) > 0 {
		fmt.Fprintln(w)
	}
	table = c.stdout.NewTable(w, column{Title: "TOPIC"}, column{Title: "RETAINS", Right: true}, column{Title: "RETAINED", Right: true})
	for _, r := range o.retentions {
		if err := table.Add(plain(r.Topic.String()), plain(display.Duration(r.For)), tally(r.Messages, display.Plain)); err != nil {
			return err
		}
	}
	return table.Flush()
}

// shownTroubles keeps the troubles from pushing the queues off the screen.
const shownTroubles = 10

func (c *cli) drawTroubles(w io.Writer, queues []queueRow) error {
	var troubles []framework.Trouble
	for _, q := range queues {
		troubles = append(troubles, q.Troubles...)
	}
	if len(troubles) == 0 {
		return nil
	}
	slices.SortStableFunc(troubles, framework.CompareTroubles)
	fmt.Fprintln(w)
	table := c.stdout.NewTable(w, column{Title: "TROUBLE"}, column{Title: "DETAIL"})
	for i, t := range troubles {
		if i == shownTroubles {
			return cmp.Or(table.Add(cell{}, faint(fmt.Sprintf("and %d more; onmessage doctor shows all", len(troubles)-i))), table.Flush())
		}
		if err := table.Add(cell{Text: t.Label, Style: levelStyles[t.Level]}, plain(t.Detail)); err != nil {
			return err
		}
	}
	return table.Flush()
}

func notesOn(q framework.QueueInfo) cell {
	var notes []string
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	for _, t := range q.Troubles {
		note(t.Kind != framework.TroubleDeadLetters, strings.ToLower(t.Label)) // those have a column
	}
	troubled := len(notes) > 0
	note(q.NonDurable, "non-durable")
	note(q.Blocked > 0, display.Number(q.Blocked)+" behind a key")
	note(q.MaxDepth > 0, fmt.Sprint("max depth ", q.MaxDepth))
	note(q.GlobalConcurrency > 0, fmt.Sprint("global concurrency ", q.GlobalConcurrency))
	note(q.RatePerSecond > 0, fmt.Sprintf("rate %g/s", q.RatePerSecond))
	note(q.TenantConcurrency > 0, fmt.Sprint("tenant concurrency ", q.TenantConcurrency))
	note(q.TenantRatePerSecond > 0, fmt.Sprintf("tenant rate %g/s", q.TenantRatePerSecond))
	note(q.Selector != "", "selector "+q.Selector)
	notesCell := plain(strings.Join(notes, ", "))
	if troubled {
		notesCell.Style = levelStyles[q.Troubles[0].Level]
	}
	return notesCell
}
