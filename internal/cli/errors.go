package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/message"
)

const (
	exitDone = iota
	exitFailed
	exitUsage
)

// errOutputClosed ends a command quietly, because its reader has left.
var errOutputClosed = errors.New("standard output is closed")

// usageError is a wrong call.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// asUsage marks err, unless it is nil, as a wrong call.
func asUsage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// exit reports err and gives the exit status.
func (c *cli) exit(ctx context.Context, cmd *cobra.Command, err error) int {
	// A connection to the store can be a broken pipe too, so it counts only if the output failed with it.
	if outErr := c.out.Flush(); err == nil || errors.Is(err, errOutputClosed) || isClosedPipe(outErr) && errors.Is(err, outErr) {
		return exitDone
	}
	text := strings.TrimSpace(err.Error())
	if ctx.Err() != nil {
		text = strings.ReplaceAll(text, context.Canceled.Error(), "interrupted")
	}
	c.notef("onmessage: %s", text)
	if missing, ok := errors.AsType[*framework.NotFoundError](err); ok {
		c.notef("%s", suggestTarget(missing))
	}
	if _, missing := errors.AsType[noStoreError](err); missing {
		c.notef("%s", noStoreAdvice)
	}
	if _, wrongCall := errors.AsType[usageError](err); wrongCall {
		c.notef("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

// notef tells the person at standard error.
func (c *cli) notef(format string, args ...any) {
	fmt.Fprintln(c.stderr, display.Text(fmt.Sprintf(format, args...)))
}

// nearest gives the index of the candidate that typed is most likely a slip for, or -1.
func nearest(typed string, candidates []string) int {
	best, bestDistance := -1, min(len(typed)/3, 2)+1
	for i, candidate := range candidates {
		if d := levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = i, d
		}
	}
	return best
}

// similarTarget compares names without their kind, since leaving out "topic:" is the commonest slip.
func similarTarget(missing *framework.NotFoundError) (_ framework.Target, found bool) {
	var names []string
	var targets []framework.Target
	for _, known := range missing.Known {
		if missing.Target.Subscription == "" {
			if known.Destination.Matches(message.Topic(missing.Target.Destination.Name())) && known.Destination.IsTopic() {
				return framework.Target{Destination: known.Destination}, true
			}
			known.Subscription = ""
		}
		names, targets = append(names, known.Destination.Name()+known.Subscription), append(targets, known)
	}
	if i := nearest(missing.Target.Destination.Name()+missing.Target.Subscription, names); i >= 0 {
		return targets[i], true
	}
	return framework.Target{}, false
}

func suggestTarget(missing *framework.NotFoundError) string {
	if similar, found := similarTarget(missing); found {
		return fmt.Sprintf("Did you mean %v?", similar)
	}
	return "Run 'onmessage list' to see what exists."
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	if i := nearest(unknown.GetSpecifiedName(), names); i >= 0 {
		return fmt.Errorf("%w\nDid you mean --%s?", err, names[i])
	}
	return err
}

// refuseOneDash catches a long flag that is written as Go programs take them. The parser would read -priority=3 as
// -p riority=3, and would repeat -url=… in its error, password and all.
func refuseOneDash(root *cobra.Command, args []string) (*cobra.Command, error) {
	cmd, _, _ := root.Find(args)
	for i := 0; i < len(args) && args[i] != "--" && !strings.HasPrefix(args[0], cobra.ShellCompRequestCmd); i++ {
		word, _, hasValue := strings.Cut(args[i], "=")
		name, long := strings.CutPrefix(word, "--")
		switch f := cmd.Flag(strings.TrimPrefix(name, "-")); {
		case f == nil || !strings.HasPrefix(word, "-"):
		case !long:
			return cmd, fmt.Errorf("%s needs two dashes\nDid you mean --%s?", word, f.Name)
		case !hasValue && f.NoOptDefVal == "":
			i++ // its value
		}
	}
	return cmd, nil
}

func isNotFound(err error) bool { return errors.Is(err, framework.ErrNotFound) }
