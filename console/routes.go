package console

import (
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/onmessage/onmessage/message"
)

// maxFormBytes lets through a form that carries the largest body, percent-encoded.
const maxFormBytes = 3*message.MaxBodyBytes + 1<<20

// route is a method and the last segment of a path.
type route struct{ method, name string }

func (c *Console) routeTable() map[route]http.HandlerFunc {
	const get, post = http.MethodGet, http.MethodPost
	routes := map[route]http.HandlerFunc{
		{get, ""}:          c.page(c.overviewPage),
		{get, "flow"}:      c.page(c.flowPage),
		{get, "queue"}:     c.page(c.queuePage),
		{get, "find"}:      c.page(c.find),
		{get, "message"}:   c.page(c.messagePage),
		{get, "body"}:      c.downloadBody,
		{get, "dead"}:      c.page(c.deadPage),
		{get, "workers"}:   c.page(c.workersPage),
		{get, "schedules"}: c.page(c.schedulesPage),
		{get, "jobs"}:      c.page(c.jobsPage),
		{get, "status"}:    c.page(c.statusPage),
		{get, "preview"}:   c.page(c.form(c.previewPage)),
		{get, "send"}:      c.page(c.form(c.sendPage)),
		{get, "create"}:    c.page(c.form(c.createPage)),
		{get, "tail"}:      c.page(c.form(c.tailPage)),

		{post, "run"}:    c.page(c.runOperation),
		{post, "stop"}:   c.page(c.stopJob),
		{post, "send"}:   c.page(c.send),
		{post, "create"}: c.page(c.create),
		{post, "pause"}:  c.page(c.alterQueue(c.admin.Pause, "paused")),
		{post, "resume"}: c.page(c.alterQueue(c.admin.Resume, "resumed")),
		{post, "limit"}:  c.page(c.setLimit),
		{post, "cancel"}: c.page(c.cancelMessage),
		{post, "forget"}: c.page(c.forgetSchedule),
		{post, "tail"}:   c.streamTail,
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
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	handler := c.routes[route{method, name}]
	switch original, err := url.ParseRequestURI(r.RequestURI); {
	case c.work.stopped():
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
