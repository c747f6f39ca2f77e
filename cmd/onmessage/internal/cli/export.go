package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/framework"
)

func (c *cli) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [DEST...]",
		Short: "Write what is stored as JSON Lines, for a backup or a move",
		Long: `Write everything that is unfinished or declared, in the whole namespace or in
each DEST, as JSON Lines for import. It changes nothing.

It is a snapshot only if nothing sends or works meanwhile, and warns otherwise.`,
		Example: `  onmessage export --output backup.jsonl
  onmessage export orders topic:prices | onmessage import --url redis://new`,
		ValidArgsFunction: c.completeDestinations(math.MaxInt),
	}
	var path string
	cmd.Flags().VarP(parsed[string]{&path, notBlank}, "output", "o", "write to a new `FILE`, which only you can read, and which appears once it is whole")
	var subscription string
	cmd.Flags().VarP(parsed[string]{&subscription, notBlank}, "subscription", "s", "one subscription of each topic, by `NAME`")
	_ = cmd.RegisterFlagCompletionFunc("subscription", c.completeSubscription)
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		if subscription != "" && len(args) == 0 {
			return usagef("--subscription needs its topic as DEST")
		}
		if path == "-" {
			path = ""
		}
		options := framework.ExportOptions{All: len(args) == 0}
		for _, arg := range args {
			t, err := parseTarget(arg, subscription)
			if err != nil {
				return err
			}
			options.Targets = append(options.Targets, t)
		}
		return c.withAdmin(ctx, func(admin *framework.Admin) error { return c.export(ctx, admin, options, path) })
	})
	return cmd
}

func (c *cli) export(ctx context.Context, admin *framework.Admin, options framework.ExportOptions, path string) error {
	bar := c.progress("exporting", unknownTotal, path != "" || !c.stdout.Terminal)
	options.Progress = func(done, total int) {
		bar.retitle("exporting", int64(total))
		bar.set(done)
	}
	var exported framework.Exported
	write := func(w io.Writer) (err error) {
		defer bar.close()
		exported, err = admin.Export(ctx, w, options)
		return err
	}
	var err error
	if path != "" {
		err = writePrivately(path, write)
	} else if c.stdout.Terminal {
		err = write(&terminalLines{w: c.out})
	} else {
		c.keepOutputPrivate()
		err = write(c.out)
	}
	outErr := c.out.Flush()
	if isClosedPipe(outErr) { // other commands end quietly then, but this could pass for a backup
		return errors.New("the export is incomplete: its reader closed the pipe")
	} else if err = cmp.Or(err, outErr); err != nil && path != "" {
		return fmt.Errorf("%w\nNothing was written to %s", err, path)
	} else if err != nil {
		return err
	}
	if exported.Records == 0 {
		c.warnf("the export is empty, as this namespace holds nothing; check --url and --namespace")
	}
	if n := len(exported.Changing); n > 0 {
		which := exported.Changing[0].String()
		if n > 1 {
			which += " and " + display.Count(n-1, "other queue")
		}
		c.warnf("this export is no snapshot: %s had workers or senders meanwhile. For a move, stop them and export again", which)
	}
	summary := fmt.Sprintf("exported %s and %s", display.Count(exported.Queues, "queue"), display.Count(exported.Messages, "message"))
	if path != "" {
		return c.report(struct {
			framework.Exported
			Changing bool `json:"changing"`
		}{exported, len(exported.Changing) > 0}, "%s to %s", summary, path)
	} else if c.stderr.Terminal {
		c.notef("%s", summary)
	}
	return nil
}

// keepOutputPrivate closes a file that the shell has just made to other users, as the store is.
func (c *cli) keepOutputPrivate() {
	f := c.stdout.File()
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && info.Size() == 0 && info.Mode()&0o077 != 0 {
		if err := f.Chmod(0o600); err != nil {
			c.warnf("others may be able to read the export: %v", err)
		}
	}
}

// terminalLines escapes what a terminal would act on. It holds a line back until it is whole.
type terminalLines struct {
	w    io.Writer
	held []byte
}

func (t *terminalLines) Write(p []byte) (int, error) {
	t.held = append(t.held, p...)
	end := bytes.LastIndexByte(p, '\n')
	if end < 0 {
		return len(p), nil
	}
	whole := len(t.held) - len(p) + end + 1
	_, err := io.WriteString(t.w, display.JSON(string(t.held[:whole])))
	t.held = t.held[whole:]
	return len(p), err
}

// writePrivately makes a file with mode 0600 that has its name only once it is whole and on the disk. It replaces
// no file, which could be an earlier backup or the store itself.
func writePrivately(path string, write func(io.Writer) error) error {
	checkFree := func() error {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(err, fmt.Errorf("%s exists; remove it, or name another file", path))
		}
		return nil
	}
	if err := checkFree(); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.part")
	if err != nil {
		return fmt.Errorf("cannot make a file in %s: %w", filepath.Dir(path), cmp.Or(errors.Unwrap(err), err))
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	if err = cmp.Or(err, f.Close(), checkFree()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // its name says what it is, should it stay
	}
	return err
}
