package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/xhit/go-str2duration/v2"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/selector"
	"github.com/onmessage/onmessage/transports"
)

// parsed is a flag that checks its value as it is read, which makes a bad one a wrong call.
type parsed[T comparable] struct {
	to    *T
	parse func(string) (T, error)
}

func (p parsed[T]) Type() string { return "value" }

func (p parsed[T]) Set(text string) (err error) {
	*p.to, err = p.parse(text)
	return err
}

func (p parsed[T]) String() string {
	if *p.to == *new(T) {
		return ""
	}
	return fmt.Sprint(*p.to)
}

func flag[T comparable](cmd *cobra.Command, to *T, name string, parse func(string) (T, error), usage string) {
	cmd.Flags().Var(parsed[T]{to, parse}, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions)
}

func parseDuration(text string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("it takes a duration such as 500ms, 30s, 1h30m or 7d")
	}
	return d, nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, errors.New("it takes a whole number, 0 or more")
	}
	return n, nil
}

func parseRate(text string) (float64, error) {
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil || !(rate >= 0 && rate < 1e12) {
		return 0, errors.New("it takes a number a second, 0 or more")
	}
	return rate, nil
}

// positive narrows a parser that accepts 0.
func positive[T int | time.Duration](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err == nil && value == 0 {
			err = errors.New("it must be more than 0")
		}
		return value, err
	}
}

var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// parseTime reads a time with no zone as local.
func parseTime(text string) (time.Time, error) {
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New(`it takes a time such as 2030-01-31T09:00:00Z, or a local one such as "2030-01-31 09:00"`)
}

func parseSelector(text string) (string, error) {
	_, err := selector.Compile(text)
	return text, err
}

// takes checks the number of arguments by their names in the usage line. A name in brackets is optional, and one with
// "..." may repeat.
func takes(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
			return fmt.Errorf("%s is missing: %s", strings.TrimSuffix(names[len(args)], "..."), cmd.UseLine())
		case len(args) > len(names) && !strings.Contains(strings.Join(names, ""), "..."):
			return fmt.Errorf("too many arguments (quote one that has spaces): %s", cmd.UseLine())
		}
		return nil
	}
}

// parseTarget reads DEST, which may name its subscription itself, as the output does.
func parseTarget(dest, subscription string) (framework.Target, error) {
	t, err := transports.ParseQueue(dest)
	switch {
	case err != nil:
		return t, asUsage(err)
	case strings.HasSuffix(dest, "@"):
		return t, usagef("%s has no subscription's name after the @", dest)
	case subscription == "":
	case t.Subscription != "" && t.Subscription != subscription:
		return t, usagef("%v names one subscription and the flag another, %q", t, subscription)
	default:
		t.Subscription = subscription
	}
	switch {
	case t.Subscription == "":
		return t, nil
	case t.Destination.IsQueue():
		return t, usagef("%v is a queue, and only a topic has subscriptions; did you mean topic:%s?", t.Destination, t.Destination.Name())
	}
	return t, asUsage(message.ValidateName("subscription", strings.TrimPrefix(t.Subscription, "~")))
}

// onTarget completes a command whose first argument is DEST. fn gets the other arguments.
func (c *cli) onTarget(cmd *cobra.Command, fn func(ctx context.Context, t framework.Target, rest []string) error) *cobra.Command {
	subscription := cmd.Flags().StringP("subscription", "s", "", "one subscription of the topic, by `NAME`")
	_ = cmd.RegisterFlagCompletionFunc("subscription", c.completeSubscription)
	cmd.ValidArgsFunction = c.completeDestinations(1)
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		if cmd.Flags().Changed("subscription") && *subscription == "" {
			return usagef("--subscription is empty; leave the flag out to mean all")
		}
		t, err := parseTarget(args[0], *subscription)
		if err != nil {
			return err
		}
		err = fn(ctx, t, args[1:])
		if _, missing := errors.AsType[noStoreError](err); missing {
			return fmt.Errorf("cannot find %v: %w", t, err)
		}
		return err
	})
	return cmd
}

func selectorFlag(cmd *cobra.Command, to *string) {
	flag(cmd, to, "selector", func(text string) (string, error) {
		// An unset shell variable must not turn "these" into "all".
		if strings.TrimSpace(text) == "" {
			return "", errors.New("it is empty; leave the flag out to mean all")
		}
		return parseSelector(text)
	}, "only messages that this JMS `SELECTOR` matches")
}

// parseID gives an id as the output spells it.
func parseID(text string) (string, error) {
	id, err := transports.ParseID(text)
	return id.String(), asUsage(err)
}
