package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/httpguard"
)

// DefaultAddr is where Serve listens unless told otherwise.
const DefaultAddr = "127.0.0.1:8162"

// A request that waits for its reply gets replyDrain once Serve is told to stop, and then there is time to say so.
const (
	replyDrain = 10 * time.Second
	drain      = replyDrain + 2*time.Second
)

// ErrTokenNeeded marks Serve's refusal to listen beyond loopback without a token.
var ErrTokenNeeded = errors.New("any address but loopback needs a token (ONMESSAGE_API_TOKEN)")

// ServeConfig holds the settings of Serve.
type ServeConfig struct {
	// Addr is HOST:PORT, and defaults to DefaultAddr. Port 0 picks a free one.
	Addr string
	// Token is required unless Addr is loopback. If set, it is asked for on loopback too.
	Token string
	// Listening, if not nil, is given the API's URL once it accepts connections.
	Listening func(url string)
}

// Serve runs an API until ctx ends. It then answers the requests that are under way, for up to 12 s, and returns nil.
// With no token it answers only as LoopbackOnly does.
func Serve(ctx context.Context, app *framework.App, cfg ServeConfig) error {
	auth, beyondLoopback := LoopbackOnly(), ErrTokenNeeded
	if cfg.Token != "" {
		auth, beyondLoopback = Token(cfg.Token), nil
	}
	a, err := New(app, Config{Auth: auth})
	if err != nil {
		return err
	}
	a.stopping = ctx
	listener, err := httpguard.Listen(cmp.Or(cfg.Addr, DefaultAddr), beyondLoopback)
	if err != nil {
		return fmt.Errorf("httpapi: %w", err)
	}
	defer listener.Close()
	if cfg.Listening != nil {
		cfg.Listening(listener.URL)
	}
	if err := listener.Serve(ctx, a, app.Logger(), drain); err != nil {
		return fmt.Errorf("httpapi: %w", err)
	}
	return nil
}
