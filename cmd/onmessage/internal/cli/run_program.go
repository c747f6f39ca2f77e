package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"sync"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/program"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/message"
)

// statusDeadLetter is EX_DATAERR of sysexits.h.
const statusDeadLetter = 65

func (c *cli) runProgram(ctx context.Context, b framework.Binding, command []string) error {
	// A mistyped program must not spend the attempts of every message.
	if _, err := exec.LookPath(command[0]); err != nil {
		return err
	}
	return c.withApp(ctx, creating, func(app *framework.App) error {
		runner, err := program.NewRunner(command, propertyPrefix)
		if err != nil {
			return err
		}
		defer runner.Close()
		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		h := &programHandler{cli: c, runner: runner, log: app.Logger(), subscription: b.Subscription, stop: stop}
		err = c.work(ctx, app, b, h, "running", slog.String("program", command[0]))
		if cause := context.Cause(ctx); errors.Is(cause, errCannotPrint) && !isClosedPipe(cause) {
			return cause
		}
		return err
	})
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
