// Package console is the web console: it shows what is wrong with queues and messages, and fixes it.
//
// New gives an http.Handler to mount in a program's own server. Serve runs it on an address of its own, as
// `onmessage console` does. Its assets are embedded, and its pages load nothing from elsewhere.
package console

import (
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strings"

	"github.com/onmessage/onmessage/console/internal/background"
	"github.com/onmessage/onmessage/console/internal/memo"
	"github.com/onmessage/onmessage/console/internal/readings"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/httpguard"
	"github.com/onmessage/onmessage/transports"
)

// traceIDPlaceholder stands for the trace id in Config.TraceURL.
const traceIDPlaceholder = "{trace_id}"

// Config holds a Console's settings.
type Config struct {
	// Auth is required: Password, LoopbackOnly, Unprotected, or the program's own middleware.
	Auth Auth
	// ReadOnly refuses every request that would write to the store, and hides the controls for them.
	ReadOnly bool
	// TraceURL links a message to its trace, as in "https://jaeger.example.com/trace/{trace_id}".
	TraceURL string
}

// Console is an http.Handler. Mount it under any prefix that ends in a slash, with or without http.StripPrefix:
// its links are relative, and it reads only the last segment of a path.
type Console struct {
	app       *framework.App
	admin     *framework.Admin
	config    Config
	handler   http.Handler
	pages     map[string]pageBuilder
	routes    map[route]http.HandlerFunc
	templates map[string]*template.Template
	work      *background.Group
	readings  *readings.Readings
	// counts has the dry runs of plans, by their key.
	counts      *memo.Memo[string, dryRun]
	jobs        jobList
	tails       tailList
	submissions submissions
}

// New makes a Console for app, which needs no Start. It reads the store only while a page is open.
func New(app *framework.App, cfg Config) (*Console, error) {
	if cfg.Auth == nil {
		return nil, errors.New("console: Config.Auth is not set; choose console.Password, console.LoopbackOnly, " +
			"console.Unprotected or a middleware of your own")
	}
	if err := errors.Join(app.Store().Require(transports.Administration), checkTraceURL(cfg.TraceURL)); err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	templates, err := parseTemplates(cfg.ReadOnly)
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	c := &Console{app: app, admin: app.Admin(), config: cfg, templates: templates, work: background.New()}
	c.submissions.byKey, c.pages = map[string]*submission{}, c.pageTable()
	c.readings, c.routes = readings.New(c.admin, c.work), c.routeTable()
	c.counts = readings.NewScans[string, dryRun](c.work)
	if c.handler, err = httpguard.Protect(http.HandlerFunc(c.dispatch), cfg.Auth, nil); err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	return c, nil
}

func checkTraceURL(pattern string) error {
	if pattern == "" {
		return nil
	}
	u, err := url.Parse(strings.ReplaceAll(pattern, traceIDPlaceholder, "0"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || !strings.Contains(pattern, traceIDPlaceholder) {
		return fmt.Errorf("the trace URL must begin with http:// or https:// and hold %s", traceIDPlaceholder)
	}
	return nil
}

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// ServeHTTP implements http.Handler.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	c.handler.ServeHTTP(w, r)
}

// changed makes the next pages show the effect of a write.
func (c *Console) changed() {
	c.readings.Changed()
	c.counts.Expire()
}

// Close stops jobs, tails and readings, and waits for them. Later requests get status 503. The App stays open.
func (c *Console) Close() error {
	c.work.Stop()
	return nil
}
