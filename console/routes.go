package console

import (
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/onmessage/onmessage/internal/httpguard"
	"github.com/onmessage/onmessage/message"
)

// maxFormBytes lets through a form that carries the largest body, percent-encoded.
const maxFormBytes = 3*message.MaxBodyBytes + 1<<20

// route is a method and the last segment of a path.
type route struct{ method, name string }

func (c *Console) pageTable() map[string]pageBuilder {
	return map[string]pageBuilder{
		"":          fromStore(c.overviewPage),
		"flow":      fromStore(c.flowPage),
		"queue":     fromStore(c.queuePage),
		"find":      fromStore(c.find),
		"message":   fromStore(c.messagePage),
		"dead":      fromStore(c.deadPage),
		"workers":   fromStore(c.workersPage),
		"schedules": fromStore(c.schedulesPage),
		"status":    fromStore(c.statusPage),
		"bulk":      c.jobsPage,
		"jobs":      func(*request) (*page, error) { return &page{redirect: link("bulk")}, nil }, // for bookmarks
		"preview":   c.form(fromStore(c.previewPage)),
		"send":      c.form(c.sendPage),
		"create":    c.form(c.createPage),
		"tail":      c.form(c.tailPage),
	}
}

func (c *Console) routeTable() map[route]http.HandlerFunc {
	const get, post = http.MethodGet, http.MethodPost
	routes := map[route]http.HandlerFunc{
		{get, "body"}:   download(".bin", c.readBody),
		{get, "result"}: download(".result.bin", c.readResult),

		{post, "run"}:        c.submit(c.runOperation, "bulk"),
		{post, "pace"}:       c.submit(c.paceJob, "bulk"),
		{post, "stop"}:       c.submit(c.stopJob, "bulk"),
		{post, "send"}:       c.submit(c.send, "send"),
		{post, "create"}:     c.submit(c.create, "create"),
		{post, "pause"}:      c.submit(alterQueue(c.admin.Pause, success("Paused. Workers start no more of its messages.")), "queue", "q"),
		{post, "resume"}:     c.submit(alterQueue(c.admin.Resume, success("Resumed.")), "queue", "q"),
		{post, "limit"}:      c.submit(c.configure, "queue", "q"),
		{post, "select"}:     c.submit(c.configure, "queue", "q"),
		{post, "cancel"}:     c.submit(c.cancelMessage, "message", "id"),
		{post, "abort"}:      c.submit(c.abort, "message", "id"),
		{post, "forget"}:     c.submit(c.forgetSchedule, "schedules"),
		{post, "unschedule"}: c.submit(c.deleteSchedule, "schedules"),
		{post, "tail"}:       c.submit(c.startTail, "tail"),
		{post, "end-tail"}:   c.submit(c.stopTail, "tail", "tail"),
	}
	for name, build := range c.pages {
		routes[route{get, name}] = c.page(build)
	}
	for _, name := range assetNames {
		routes[route{get, name}] = serveAsset(name)
	}
	return routes
}

const readOnlyText = "This console is read-only."

func (c *Console) dispatch(w http.ResponseWriter, r *http.Request) {
	_, name := path.Split(r.URL.Path)
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	r.Body = httpguard.LimitBody(w, r, maxFormBytes)
	handler := c.routes[route{method, name}]
	switch original, err := url.ParseRequestURI(r.RequestURI); {
	case c.work.Stopped():
		http.Error(w, "This console has shut down.", http.StatusServiceUnavailable)
	case c.config.ReadOnly && method != http.MethodGet:
		http.Error(w, readOnlyText, http.StatusForbidden)
	case name == "" && err == nil && !strings.HasSuffix(original.Path, "/"):
		// The bare prefix was stripped, and relative links need its slash.
		redirect(w, "./"+path.Base(original.EscapedPath())+"/")
	case handler != nil:
		handler(w, r)
	case len(c.methodsOf(name)) > 0:
		w.Header().Set("Allow", strings.Join(c.methodsOf(name), ", "))
		http.Error(w, "This address does not take that method.", http.StatusMethodNotAllowed)
	default:
		c.page(func(*request) (*page, error) {
			return nil, &refusal{http.StatusNotFound, "No such page", "The console has no page at this address."}
		})(w, r)
	}
}

func (c *Console) methodsOf(name string) (methods []string) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if c.routes[route{method, name}] != nil {
			methods = append(methods, method)
		}
	}
	return methods
}

// fromStore marks a page that has nothing to show while the store is away.
func fromStore(build pageBuilder) pageBuilder {
	return func(r *request) (*page, error) {
		if r.away != nil {
			return nil, storeAway(r.away)
		}
		return build(r)
	}
}

// form marks a page that serves only to write.
func (c *Console) form(build pageBuilder) pageBuilder {
	if !c.config.ReadOnly {
		return build
	}
	return func(*request) (*page, error) {
		return nil, &refusal{http.StatusForbidden, "Not in read-only mode", readOnlyText}
	}
}

// redirect keeps the address relative. http.Redirect would resolve it against a path that may have lost its prefix.
func redirect(w http.ResponseWriter, to string) {
	w.Header().Set("Location", to)
	w.WriteHeader(http.StatusSeeOther)
}
