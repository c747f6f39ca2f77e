// Package cli is the onmessage command. It uses nothing of the framework that other programs cannot.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/program"
	"github.com/onmessage/onmessage/internal/signals"
)

// Main runs the command line of this process, and gives its exit status.
func Main() int {
	if program.IsWatchdog() {
		return program.Watch()
	}
	if program.InheritsOrphans() && startsPrograms(os.Args[1:]) {
		status, err := program.Init()
		if err != nil {
			fmt.Fprintln(os.Stderr, "onmessage: cannot act as the first process:", err)
			return exitFailed
		}
		return status
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	drain, quit := signals.Stops(syscall.SIGHUP) // a command whose terminal is closed must still clean up
	go func() {
		<-drain
		stop()
		os.Exit(signals.ExitStatus(<-quit))
	}()
	// A closed pipe becomes an error from Write. Ignoring the signal would pass that on to child processes.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	logging.Disable() // go-redis prints each failure that it also returns
	return Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

func startsPrograms(args []string) bool {
	cmd, _, _ := new(cli).root().Find(args)
	return cmd.Name() == "run"
}

// Run runs one command line until it is done or ctx ends, and gives its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	c := &cli{stdin: stdin, stdout: display.NewStream(stdout), stderr: display.NewStream(stderr)}
	c.out = bufio.NewWriterSize(interruptibleWriter{ctx, c.stdout}, 64<<10)
	root := c.root()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(c.out)
	root.SetErr(c.stderr)
	cmd, err := refuseOneDash(root, args)
	if err == nil {
		cmd, err = root.ExecuteContextC(ctx)
	}
	if err != nil && !c.began {
		err = usageError{err}
	}
	return c.exit(ctx, cmd, cmp.Or(err, c.out.Flush()))
}

// cli is one run of the command.
type cli struct {
	stdin          io.Reader
	stdout, stderr *display.Stream
	// out buffers stdout. Its first failure sticks, so only loops need to check their writes.
	out *bufio.Writer

	url, namespace string
	json, yes      bool
	// workerLogs leaves logs to the worker's log variables, in place of plain warnings.
	workerLogs bool
	// began says that the command line was accepted.
	began bool
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "onmessage",
		Short: "Send messages, see what happened to them, and operate workers",
		Long: `Send messages, see what happened to them, and operate workers.

DEST is queue:NAME or topic:NAME; a name with no colon is a queue. One
subscription of a topic is --subscription NAME, or topic:NAME@SUBSCRIPTION.

Exit status: 0 done, 1 failed, 2 wrong call.`,
		Example: `  onmessage send orders '{"id": 7}'
  onmessage list --watch
  onmessage dead list orders --group`,
		Version:       version(),
		SilenceErrors: true, SilenceUsage: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&c.url, "url", "", "the store (default $ONMESSAGE_URL, else sqlite:onmessage.db)")
	flags.StringVar(&c.namespace, "namespace", "", "the application's part of the store (default $ONMESSAGE_NAMESPACE, else onmessage)")
	flags.BoolVar(&c.json, "json", false, "print one JSON object a line")
	root.SetFlagErrorFunc(suggestFlag)

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Send and handle:", c.sendCommand(), c.receiveCommand(), c.runCommand(), c.serveCommand(), c.relayCommand())
	group("Look:", c.listCommand(), c.browseCommand(), c.tailCommand(), c.statusCommand(), c.waitCommand(), c.traceCommand(),
		c.workersCommand(), c.schedulesCommand(), c.consoleCommand())
	group("Operate:", c.createCommand(), c.deleteCommand(), c.purgeCommand(), c.moveCommand(), c.replayCommand(), c.cancelCommand(),
		c.pauseCommand(), c.resumeCommand(), c.deadCommand(), c.exportCommand(), c.importCommand())
	group("Check:", c.doctorCommand(), c.benchCommand())
	return root
}

// action makes a command's RunE. Errors from before it are wrong calls.
func (c *cli) action(fn func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		// An unset shell variable must not send a command to the default store.
		for _, name := range []string{"url", "namespace"} {
			if f := cmd.Flag(name); f.Changed && strings.TrimSpace(f.Value.String()) == "" {
				return fmt.Errorf("--%s is empty; leave the flag out to mean the default", name)
			}
		}
		c.began = true
		return fn(cmd.Context(), args)
	}
}

func (c *cli) stdinIsTerminal() bool {
	f, _ := c.stdin.(*os.File)
	return display.IsTerminal(f)
}

func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	return info.Main.Version + " (" + info.GoVersion + ")"
}
