// Package httpapi lets programs in any language send messages, and follow or cancel them, over HTTP.
//
// New gives an http.Handler to mount in a program's own server. Serve runs it on an address of its own, as
// `onmessage serve` does. openapi.yaml describes it.
package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/httpguard"
	"github.com/onmessage/onmessage/transports"
)

// Config holds an API's settings.
type Config struct {
	// Auth is required: Token, LoopbackOnly, Unprotected, or the program's own middleware.
	Auth Auth
}

// API is an http.Handler. To mount it under a prefix, use http.StripPrefix.
type API struct {
	app     *framework.App
	store   transports.Description
	routes  []route
	guarded http.Handler
	// stopping ends when Serve begins to drain.
	stopping context.Context
}

// New makes an API for app, which needs no Start.
func New(app *framework.App, cfg Config) (*API, error) {
	if cfg.Auth == nil {
		return nil, errors.New("httpapi: Config.Auth is not set; choose httpapi.Token, httpapi.LoopbackOnly, " +
			"httpapi.Unprotected or a middleware of your own")
	}
	a := &API{app: app, store: app.Store(), stopping: context.Background()}
	a.routes = a.routeTable()
	var err error
	crossSite := refuse(http.StatusForbidden, "a browser may not make this request for another site")
	if a.guarded, err = httpguard.Protect(http.HandlerFunc(a.dispatch), cfg.Auth, crossSite); err != nil {
		return nil, fmt.Errorf("httpapi: %w", err)
	}
	return a, nil
}

// ServeHTTP implements http.Handler. The probes are open to all, and tell nothing but whether it is up.
func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == livenessPath || r.URL.Path == readinessPath {
		a.dispatch(w, r)
		return
	}
	a.guarded.ServeHTTP(w, r)
}
