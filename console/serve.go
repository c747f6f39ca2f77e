package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/httpguard"
)

// DefaultAddr is where Serve listens unless told otherwise.
const DefaultAddr = "127.0.0.1:8161"

// ErrPasswordNeeded marks Serve's refusal to listen beyond loopback without a password.
var ErrPasswordNeeded = errors.New("any address but loopback needs a password (ONMESSAGE_CONSOLE_PASSWORD)")

// ServeConfig holds the settings of Serve.
type ServeConfig struct {
	// Addr is HOST:PORT, and defaults to DefaultAddr. Port 0 picks a free one.
	Addr string
	// Password is required unless Addr is loopback. If set, it is asked for on loopback too.
	Password string
	// ReadOnly and TraceURL are as in Config.
	ReadOnly bool
	TraceURL string
	// Listening, if not nil, is given the console's URL once it accepts connections.
	Listening func(url string)
}

// Serve runs a console until ctx ends, and then returns nil. On loopback it answers only as LoopbackOnly does.
func Serve(ctx context.Context, app *framework.App, cfg ServeConfig) error {
	beyondLoopback := ErrPasswordNeeded
	if cfg.Password != "" {
		beyondLoopback = nil
	}
	listener, err := httpguard.Listen(cmp.Or(cfg.Addr, DefaultAddr), beyondLoopback)
	if err != nil {
		return fmt.Errorf("console: %w", err)
	}
	defer listener.Close()
	c, err := New(app, Config{Auth: authFor(listener.Local, cfg.Password), ReadOnly: cfg.ReadOnly, TraceURL: cfg.TraceURL})
	if err != nil {
		return err
	}
	defer c.Close()
	mux := http.NewServeMux()
	mux.Handle("/{$}", c)
	mux.Handle("/{page}", c)
	if cfg.Listening != nil {
		cfg.Listening(listener.URL)
	}
	if err := listener.Serve(ctx, mux, app.Logger(), 0); err != nil {
		return fmt.Errorf("console: %w", err)
	}
	return nil
}

func authFor(local bool, password string) Auth {
	switch {
	case !local:
		return Password(password)
	case password == "":
		return LoopbackOnly()
	}
	return func(next http.Handler) http.Handler { return LoopbackOnly()(Password(password)(next)) }
}
