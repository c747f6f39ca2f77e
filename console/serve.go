package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/onmessage/onmessage/framework"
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
	asked := cmp.Or(cfg.Addr, DefaultAddr)
	// The name is resolved once, so that the address that is checked is the one that is bound.
	addr, err := net.ResolveTCPAddr("tcp", asked)
	if err != nil {
		return fmt.Errorf("console: %w", err)
	}
	auth, err := authFor(addr.IP, cfg.Password)
	if err != nil {
		return fmt.Errorf("console: cannot listen on %s: %w", asked, err)
	}
	c, err := New(app, Config{Auth: auth, ReadOnly: cfg.ReadOnly, TraceURL: cfg.TraceURL})
	if err != nil {
		return err
	}
	defer c.Close()
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return fmt.Errorf("console: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/{$}", c)
	mux.Handle("/{page}", c)
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(app.Logger().Handler(), slog.LevelWarn),
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if cfg.Listening != nil {
		cfg.Listening(urlOf(listener.Addr().(*net.TCPAddr)))
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("console: %w", err)
	}
	return nil
}

func authFor(ip net.IP, password string) (Auth, error) {
	switch local := ip.IsLoopback(); {
	case local && password == "":
		return LoopbackOnly(), nil
	case local:
		return func(next http.Handler) http.Handler { return LoopbackOnly()(Password(password)(next)) }, nil
	case password == "":
		return nil, ErrPasswordNeeded
	}
	return Password(password), nil
}

func urlOf(addr *net.TCPAddr) string {
	host := addr.IP.String()
	if addr.IP.IsUnspecified() {
		host = "0.0.0.0"
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(addr.Port)) + "/"
}
