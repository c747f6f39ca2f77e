package worker

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"path"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/health"
)

// Endpoints is the http.Handler that ONMESSAGE_HTTP_ADDR serves. It goes by the last element of the path,
// so it can be mounted under any prefix:
//
//   - healthz: 200 for as long as the process works.
//   - readyz: 503 while the App starts, drains, or cannot reach its store, and otherwise 200.
//   - metrics: the App's metrics and those of Prometheus's default registry.
//
// Give a zero Endpoints to one App with WithEndpoints.
type Endpoints struct {
	app     atomic.Pointer[framework.App]
	metrics atomic.Pointer[http.Handler]
	// starting is set while Main has not started the App.
	starting atomic.Bool
}

// ServeHTTP implements http.Handler.
func (e *Endpoints) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path.Base(r.URL.Path) {
	case "healthz":
		health.Answer(w, nil)
	case "readyz":
		health.Answer(w, e.ready(r.Context()))
	case "metrics":
		if handler := e.metrics.Load(); handler != nil {
			(*handler).ServeHTTP(w, r)
		} else {
			metricsWithoutProvider().ServeHTTP(w, r)
		}
	default:
		http.NotFound(w, r)
	}
}

func (e *Endpoints) ready(ctx context.Context) error {
	app := e.app.Load()
	if app == nil || e.starting.Load() {
		return errors.New("starting")
	}
	return health.Ready(ctx, app)
}

// server is an HTTP server beside the App.
type server struct {
	http http.Server
	log  *slog.Logger
}

func newServer(addr string, handler http.Handler, log *slog.Logger) *server {
	return &server{log: log, http: http.Server{
		Addr: addr, Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
	}}
}

// start serves ONMESSAGE_HTTP_ADDR, and returns once it listens.
func (s *server) start() error {
	address, err := s.listen()
	if err != nil {
		return blame("ONMESSAGE_HTTP_ADDR", err)
	}
	s.log.Info("serving /healthz, /readyz and /metrics", "address", address.String())
	return nil
}

func (s *server) listen() (net.Addr, error) {
	listener, err := net.Listen("tcp", s.http.Addr)
	if err != nil {
		return nil, err
	}
	go func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("an HTTP server stopped", "address", s.http.Addr, "error", err)
		}
	}()
	return listener.Addr(), nil
}

func (s *server) close() error { return s.http.Close() }
