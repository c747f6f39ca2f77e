package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/transports"
)

const (
	exitDone = iota
	exitFailed
	exitUsage
	exitCancelled
	exitExpired
	// exitTimeout is that of timeout(1).
	exitTimeout = 124
)

// errOutputClosed ends a command quietly, because its reader has left.
var errOutputClosed = errors.New("standard output is closed")

// statusError is a failure with an exit status of its own.
type statusError struct {
	error
	status int
}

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
		// A store that was cut short in a call cannot tell that from an outage.
		cancelled := context.Canceled.Error()
		text = strings.NewReplacer(transports.ErrUnreachable.Error()+": "+cancelled, "interrupted", cancelled, "interrupted").Replace(text)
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
	if own, ok := errors.AsType[statusError](err); ok {
		return own.status
	}
	return exitFailed
}

// notef tells the person at standard error.
func (c *cli) notef(format string, args ...any) {
	fmt.Fprintln(c.stderr, display.Text(fmt.Sprintf(format, args...)))
}

// warnf tells of something that went otherwise than was probably meant.
func (c *cli) warnf(format string, args ...any) {
	slog.New(warnings{to: c.stderr}).Warn(fmt.Sprintf(format, args...))
}

func isNotFound(err error) bool { return errors.Is(err, framework.ErrNotFound) }
