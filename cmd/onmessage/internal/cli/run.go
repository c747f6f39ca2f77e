package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strconv"
	"sync"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/program"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/message"
)

// statusDeadLetter is EX_DATAERR of sysexits.h.
const statusDeadLetter = 65

func (c *cli) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run DEST [flags] -- COMMAND...",
		Short: "Make any program a handler",
		Long: `Run a program once for each message, with no shell. The body is on its standard
input, and the headers are in MESSAGE_ID, MESSAGE_ATTEMPT, MESSAGE_TYPE,
MESSAGE_PROPERTY_<NAME> and other MESSAGE_ variables.

Exit status 0 acknowledges, and 65 makes a dead letter. Any other is retried,
with the end of standard error as the cause. Standard output is the reply, if
one was asked for. What the program started is ended with it.

What it writes to the file $MESSAGE_RESULT_FILE is the result, for status and
wait. To come back later, it writes "retry 30s", "snooze 5m" (no attempt spent)
or "hold 1m" (the whole tenant waits) to the file $MESSAGE_RETRY_FILE.`,
		Example: `  onmessage run thumbnails --concurrency 4 --timeout 1m -- ./resize.py
  onmessage run webhooks --tenant-concurrency 2 --tenant-rate 10 --retry-for 3d -- ./post.sh
  onmessage run topic:orders -s mail -- sh -c 'mail -s "Order $MESSAGE_ID" shop'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("it takes one DEST, then --, then the program: " + cmd.UseLine())
			}
			return nil
		},
	}
	b := bindingFlags(cmd)
	c.onTarget(cmd, func(ctx context.Context, t framework.Target, command []string) error {
		switch b.Subscription = t.Subscription; {
		case t.Destination.IsQueue() && b.NonDurable:
			return usagef("--non-durable needs a topic")
		case t.Destination.IsQueue():
			b.Queue = t.Destination.Name()
		case (t.Subscription != "") == b.NonDurable:
			return usagef("a topic needs exactly one of --subscription and --non-durable")
		default:
			b.Topic = t.Destination.Name()
		}
		if b.MaxBackoff > 0 && b.MaxBackoff < b.Backoff {
			return usagef("--max-backoff cannot be below --backoff")
		}
		// A mistyped program must not spend the attempts of every message.
		if _, err := exec.LookPath(command[0]); err != nil {
			return err
		}
		c.logAsWorkerIfAsked()
		return c.withApp(ctx, creating, func(app *framework.App) error { return c.serve(ctx, app, *b, command) })
	})
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return c.completeDestinations(1)(cmd, args, typed)
	}
	return cmd
}

func bindingFlags(cmd *cobra.Command) *framework.Binding {
	b := new(framework.Binding)
	cmd.Flags().BoolVar(&b.NonDurable, "non-durable", false, "get a topic's messages only while running")
	cmd.Flags().StringVar(&b.Name, "name", "", "the binding's `NAME`, for logs and overrides")
	selectorFlag(cmd, &b.Selector)
	flag(cmd, &b.Concurrency, "concurrency", input.Positive(input.Count), "run up to `N` at once; 1 keeps the order (default 16)")
	flag(cmd, &b.MaxAttempts, "max-attempts", parseAttempts, "a dead letter after `N` attempts, or unlimited (default 25)")
	flag(cmd, &b.RetryFor, "retry-for", input.Duration, "a dead letter after failing for this `DURATION`; --max-attempts is then unlimited by default")
	flag(cmd, &b.Backoff, "backoff", input.Positive(input.Duration), "the `DURATION` before the first retry; it doubles (default 1s)")
	flag(cmd, &b.MaxBackoff, "max-backoff", input.Positive(input.Duration), "the longest `DURATION` between attempts (default 10m)")
	flag(cmd, &b.Timeout, "timeout", input.Duration, "end the program after this `DURATION`, and fail the attempt")
	flag(cmd, &b.GlobalConcurrency, "global-concurrency", input.Count, "run up to `N` at once across all workers")
	flag(cmd, &b.RatePerSecond, "rate", input.Rate, "start up to `N` a second across all workers")
	flag(cmd, &b.RatePerSecond, "rate-per-second", input.Rate, "the same as --rate, under the binding's own name")
	flag(cmd, &b.TenantConcurrency, "tenant-concurrency", input.Count, "run up to `N` at once for each tenant, across all workers")
	flag(cmd, &b.TenantRatePerSecond, "tenant-rate", input.Rate, "start up to `N` a second for each tenant, across all workers")
	flag(cmd, &b.TenantRatePerSecond, "tenant-rate-per-second", input.Rate, "the same as --tenant-rate, under the binding's own name")
	_ = cmd.Flags().MarkHidden("rate-per-second")
	_ = cmd.Flags().MarkHidden("tenant-rate-per-second")
	return b
}

func parseAttempts(text string) (int, error) {
	if text == "unlimited" || text == strconv.Itoa(framework.Unlimited) {
		return framework.Unlimited, nil
	}
	return input.Positive(input.Count)(text)
}

func (c *cli) serve(ctx context.Context, app *framework.App, b framework.Binding, command []string) error {
	runner, err := program.NewRunner(command, propertyPrefix)
	if err != nil {
		return err
	}
	defer runner.Close()
	if !c.workerLogs {
		c.warnOfTopic(ctx, app.Admin(), b.Destination())
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	app.Handle(b, &programHandler{cli: c, runner: runner, log: app.Logger(), subscription: b.Subscription, stop: stop})
	app.Go(func(context.Context) error {
		bound, store := framework.Target{Destination: b.Destination(), Subscription: b.Subscription}, app.Store().Address
		if c.workerLogs {
			app.Logger().Info("worker started", "program", command[0], "queue", bound.String(), "store", store)
		} else {
			c.notef("onmessage: running %s for each message of %v on %s", command[0], bound, store)
		}
		return nil
	})
	err = app.Run(ctx)
	if late, ok := errors.AsType[*framework.ShutdownError](err); ok {
		app.Logger().Warn(late.Error()) // nothing is lost
		err = nil
	}
	if cause := context.Cause(ctx); errors.Is(cause, errCannotPrint) && !isClosedPipe(cause) {
		return cause
	}
	return err
}

var errCannotPrint = errors.New("cannot pass on the program's output")

// programHandler hands each message to a program.
type programHandler struct {
	*cli
	runner       *program.Runner
	log          *slog.Logger
	subscription string
	// stop shuts the worker down.
	stop        context.CancelCauseFunc
	warnOfFiles sync.Once
}

func (h *programHandler) OnMessage(ctx context.Context, m *message.Message) error {
	files, err := newAnswerFiles()
	if err != nil { // most programs need none, and a container may have no temporary directory
		h.warnOfFiles.Do(func() {
			h.log.Warn("programs cannot leave a result or ask for a delay; set TMPDIR to a writable directory", "error", err)
		})
	}
	defer files.remove()
	stdout, stderr := display.NewRelay(h.stdout), display.NewRelay(h.stderr)
	call, reply := program.Call{Env: append(h.environment(ctx, m), files.environment()...), Stdin: m.Body, Stdout: stdout, Stderr: stderr}, new(replyBuffer)
	if !m.ReplyTo.IsZero() {
		call.Stdout = reply
	}
	err = h.runner.Run(ctx, call)
	_ = stderr.Close() // diagnostics that nobody reads are no failure
	if printErr := stdout.Close(); printErr != nil {
		// The output may have been the whole point, so the message goes back, with no attempt spent.
		h.stop(fmt.Errorf("%w: %w", errCannotPrint, printErr))
		<-handlers.Draining(ctx)
		return handlers.Snooze(0)
	}
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case exited && exit.ExitCode() == statusDeadLetter:
		return handlers.Permanent(err)
	case exited || err == nil:
		err = files.withRetryRequest(err)
	}
	if err != nil {
		return err
	}
	return answer(ctx, m, files, reply)
}

// answer passes on what a program that succeeded has left.
func answer(ctx context.Context, m *message.Message, files answerFiles, reply *replyBuffer) error {
	result, err := files.readResult()
	if result != nil {
		err = handlers.SetResult(ctx, result)
	}
	switch {
	case err != nil || m.ReplyTo.IsZero():
		return err
	case reply.overflowed:
		return handlers.Permanent(fmt.Errorf("the reply is too large: the limit is %d bytes (16 MiB)", message.MaxBodyBytes))
	}
	return handlers.Reply(ctx, &message.Message{Body: reply.body, ContentType: input.DefaultContentType(reply.body)})
}

// replyBuffer keeps as much as a body can hold.
type replyBuffer struct {
	body       []byte
	overflowed bool
}

func (r *replyBuffer) Write(p []byte) (int, error) {
	if r.overflowed = r.overflowed || len(r.body)+len(p) > message.MaxBodyBytes; !r.overflowed {
		r.body = append(r.body, p...)
	}
	return len(p), nil
}
