package httpguard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"
)

// Listener is an address that is safe to serve.
type Listener struct {
	net.Listener
	// Local says that only this machine can reach it.
	Local bool
	URL   string
}

// Listen binds HOST:PORT. If beyondLoopback is not nil, it is the refusal of any address but loopback.
func Listen(hostPort string, beyondLoopback error) (*Listener, error) {
	// The name is resolved once, so that the address that is checked is the one that is bound.
	addr, err := net.ResolveTCPAddr("tcp", hostPort)
	if err != nil {
		return nil, err
	}
	if !addr.IP.IsLoopback() && beyondLoopback != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", hostPort, beyondLoopback)
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, err
	}
	return &Listener{listener, addr.IP.IsLoopback(), urlOf(listener.Addr().(*net.TCPAddr))}, nil
}

func urlOf(addr *net.TCPAddr) string {
	host := addr.IP.String()
	if addr.IP.IsUnspecified() {
		host = "0.0.0.0"
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(addr.Port)) + "/"
}

// Serve answers requests until ctx ends. It then gives those under way up to drain, and returns nil.
// The handler reads bodies through LimitBody, or else a request must arrive whole within 10 s.
func (l *Listener) Serve(ctx context.Context, handler http.Handler, log *slog.Logger, drain time.Duration) error {
	server := &http.Server{
		Handler: handler, ReadTimeout: patience, IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer server.Close()
	drained := make(chan struct{})
	defer context.AfterFunc(ctx, func() {
		defer close(drained)
		draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain)
		defer cancel()
		_ = server.Shutdown(draining)
	})()
	if err := server.Serve(l.Listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	<-drained
	return nil
}
