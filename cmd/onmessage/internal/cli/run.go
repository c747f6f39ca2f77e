package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/endpoint"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/input"
)

// postTokenVariable has no flag, since other users of the machine can read a command line.
const postTokenVariable = "ONMESSAGE_POST_TOKEN"

func (c *cli) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run DEST [flags] (-- COMMAND... | --post URL)",
		Short: "Make any program or HTTP endpoint a handler",
		Long: `Run a program once for each message, with no shell. The body is on its standard
input, and the headers are in MESSAGE_ID, MESSAGE_ATTEMPT, MESSAGE_TYPE,
MESSAGE_PROPERTY_<NAME> and other MESSAGE_ variables.

Exit status 0 acknowledges, and 65 makes a dead letter. Any other is retried,
with the end of standard error as the cause. Standard output is the reply, if
one was asked for. What the program started is ended with it.

What it writes to the file $MESSAGE_RESULT_FILE is the result, for status and
wait. To come back later, it writes "retry 30s", "snooze 5m" (no attempt spent)
or "hold 1m" (the whole tenant waits) to the file $MESSAGE_RETRY_FILE.

With --post, each message is a POST with Message- headers. 2xx acknowledges, and
its body is the reply or result. 4xx is a dead letter, but for 401, 403, 404,
408 and 429. All else is retried, after Retry-After if there is one. A token in
` + postTokenVariable + ` is sent as a bearer token.`,
		Example: `  onmessage run thumbnails --concurrency 4 --timeout 1m -- ./resize.py
  onmessage run webhooks --tenant-concurrency 2 --tenant-rate 10 --retry-for 3d -- ./post.sh
  onmessage run orders --post http://localhost:8080/orders --timeout 30s
  onmessage run topic:orders -s mail -- sh -c 'mail -s "Order $MESSAGE_ID" shop'`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch posts := cmd.Flags().Changed("post"); {
			case posts && len(args) != 1:
				return errors.New("with --post it takes one DEST, and no program: " + cmd.UseLine())
			case !posts && (cmd.ArgsLenAtDash() != 1 || len(args) < 2):
				return errors.New("it takes one DEST, then --, then the program; or --post URL: " + cmd.UseLine())
			}
			return nil
		},
	}
	b := bindingFlags(cmd)
	url := cmd.Flags().String("post", "", "post each message to this `URL`, in place of running a program")
	_ = cmd.RegisterFlagCompletionFunc("post", cobra.NoFileCompletions)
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
		if c.logAsWorkerIfAsked(); len(command) == 0 {
			return c.runEndpoint(ctx, *b, *url)
		}
		return c.runProgram(ctx, *b, command)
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
	flag(cmd, &b.Timeout, "timeout", input.Duration, "end the program or request after this `DURATION`, and fail the attempt")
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

func (c *cli) runEndpoint(ctx context.Context, b framework.Binding, url string) error {
	h, err := endpoint.New(url, os.Getenv(postTokenVariable), b.Subscription)
	if err != nil {
		return usagef("--post: %w", err)
	}
	defer h.Close()
	return c.withApp(ctx, creating, func(app *framework.App) error {
		return c.work(ctx, app, b, h, "posting to", slog.String("url", h.String()))
	})
}

// work runs h until ctx ends. verb and what say what h does with a message.
func (c *cli) work(ctx context.Context, app *framework.App, b framework.Binding, h handlers.Handler, verb string, what slog.Attr) error {
	if !c.workerLogs {
		c.warnOfTopic(ctx, app.Admin(), b.Destination())
	}
	app.Handle(b, h)
	app.Go(func(context.Context) error {
		bound, store := framework.Target{Destination: b.Destination(), Subscription: b.Subscription}, app.Store().Address
		if c.workerLogs {
			app.Logger().Info("worker started", what, "queue", bound.String(), "store", store)
		} else {
			c.notef("onmessage: %s %v for each message of %v on %s", verb, what.Value, bound, store)
		}
		return nil
	})
	err := app.Run(ctx)
	if late, ok := errors.AsType[*framework.ShutdownError](err); ok {
		app.Logger().Warn(late.Error()) // nothing is lost
		return nil
	}
	return err
}
