package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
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

func parseSince(text string) (time.Time, error) { return input.Since(text, time.Now()) }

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
	t, err := input.Target(dest, subscription)
	return t, asUsage(err)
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
