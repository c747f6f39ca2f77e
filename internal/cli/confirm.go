package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/internal/cli/display"
)

func (c *cli) yesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask first")
}

// needlessYesFlag lets a script pass --yes to a command that changes things without destroying any.
func (c *cli) needlessYesFlag(cmd *cobra.Command) {
	c.yesFlag(cmd)
	_ = cmd.Flags().MarkHidden("yes")
}

// confirm returns nil if the deed, such as "delete queue:a", may be done.
func (c *cli) confirm(ctx context.Context, deed string) error {
	switch {
	case c.yes:
		return nil
	case !c.stdinIsTerminal():
		return usagef("this would %s, and there is no terminal to ask on; pass --yes", deed)
	}
	fmt.Fprintf(c.stderr, "This will %s. Go ahead? [y/N] ", display.Line(deed))
	answer, err := interruptibly(ctx, func() (string, error) { return bufio.NewReader(c.stdin).ReadString('\n') })
	if err != nil {
		fmt.Fprintln(c.stderr)
		if !errors.Is(err, io.EOF) {
			return err
		}
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}
