package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/httpapi"
)

// tokenVariable has no flag, since other users of the machine can read a command line.
const tokenVariable = "ONMESSAGE_API_TOKEN"

func (c *cli) serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Take messages over HTTP, from any language",
		Long: `Serve the HTTP API until interrupted. It sends messages and CloudEvents, waits
for replies, and tells of or cancels a message. /openapi.yaml describes it.

Any address but loopback needs a token in ` + tokenVariable + `, which callers give
as a bearer token.`,
		Example: `  onmessage serve &
  curl --json '{"id": 7}' -H 'Message-Delay: 10m' localhost:8162/v1/queues/orders
  curl "localhost:8162/v1/messages/$id?wait=30s"`,
		Args:              takes(),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var config httpapi.ServeConfig
	cmd.Flags().StringVar(&config.Addr, "addr", httpapi.DefaultAddr, "the `HOST:PORT` to listen on")
	cmd.RunE = c.action(func(ctx context.Context, _ []string) error {
		config.Token = os.Getenv(tokenVariable)
		config.Listening = func(url string) {
			_ = c.report(map[string]string{"url": url}, "The HTTP API is at %s", url)
			_ = c.out.Flush()
		}
		c.logAsWorkerIfAsked()
		return c.withApp(ctx, creating, func(app *framework.App) error {
			err := httpapi.Serve(ctx, app, config)
			if errors.Is(err, httpapi.ErrTokenNeeded) {
				return asUsage(err)
			}
			return err
		})
	})
	return cmd
}
