package httpapi

import (
	_ "embed"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/onmessage/onmessage/internal/health"
	"github.com/onmessage/onmessage/message"
)

const (
	livenessPath  = "/healthz"
	readinessPath = "/readyz"
)

//go:embed openapi.yaml
var description []byte

// route is one operation of openapi.yaml. A test holds the two together.
type route struct {
	// path may end in one parameter in braces, which takes all the rest.
	method, path string
	// query has the parameters that it takes. Any other is refused.
	query  []string
	answer endpoint
}

// endpoint gets the value of its path's parameter. It has written nothing if it gives a problem.
type endpoint func(w http.ResponseWriter, r *http.Request, parameter string) *problem

func (a *API) routeTable() []route {
	const get, post = http.MethodGet, http.MethodPost
	return []route{
		{post, "/v1/queues/{name}", nil, to(message.Queue, a.sendOne)},
		{post, "/v1/topics/{name}", nil, to(message.Topic, a.sendOne)},
		{post, "/v1/batches/queues/{name}", nil, to(message.Queue, a.sendBatch)},
		{post, "/v1/batches/topics/{name}", nil, to(message.Topic, a.sendBatch)},
		{post, "/v1/requests/queues/{name}", []string{"timeout"}, to(message.Queue, a.request)},
		{post, "/v1/requests/topics/{name}", []string{"timeout"}, to(message.Topic, a.request)},
		{get, "/v1/messages/{id}", []string{"wait"}, withID(a.status)},
		{http.MethodDelete, "/v1/messages/{id}", []string{"running"}, withID(a.cancel)},
		{get, "/metrics", nil, metrics(a.app)},
		{get, "/openapi.yaml", nil, mount(describe)},
		{get, livenessPath, nil, mount(func(w http.ResponseWriter, _ *http.Request) { health.Answer(w, nil) })},
		{get, readinessPath, nil, mount(func(w http.ResponseWriter, r *http.Request) { health.Answer(w, health.Ready(r.Context(), a.app)) })},
	}
}

// mount makes an endpoint of a handler that words its own failures.
func mount(handler http.HandlerFunc) endpoint {
	return func(w http.ResponseWriter, r *http.Request, _ string) *problem {
		handler(w, r)
		return nil
	}
}

func describe(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	write(w, http.StatusOK, description)
}

func (a *API) dispatch(w http.ResponseWriter, r *http.Request) {
	if p := a.answer(w, r); p != nil {
		if p.Status == http.StatusInternalServerError {
			a.app.Logger().Error("a request to the HTTP API failed", "method", r.Method, "path", r.URL.EscapedPath(), "error", p.Detail)
		}
		p.ServeHTTP(w, r)
	}
}

// answer does without http.ServeMux, which would redirect a send for "a//b" to the queue "a/b".
func (a *API) answer(w http.ResponseWriter, r *http.Request) *problem {
	if raw := r.URL.EscapedPath(); path.Clean(raw) != raw {
		return refuse(http.StatusNotFound, "the path has a segment that is empty or only dots; in a name, write / as %%2F and . as %%2E")
	}
	var allowed []string
	for i := range a.routes {
		route := &a.routes[i]
		fixed, _, hasParameter := strings.Cut(route.path, "{")
		switch parameter, found := strings.CutPrefix(r.URL.Path, fixed); {
		case !found || hasParameter == (parameter == ""):
		case route.method == r.Method || route.method == http.MethodGet && r.Method == http.MethodHead:
			if p := route.checkQuery(r.URL.RawQuery); p != nil {
				return p
			}
			return route.answer(w, r, parameter)
		default:
			allowed = append(allowed, route.method)
		}
	}
	if allowed == nil {
		return refuse(http.StatusNotFound, "there is no such path; /openapi.yaml lists them")
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return refuse(http.StatusMethodNotAllowed, "this path takes %s", strings.Join(allowed, " and "))
}

// checkQuery keeps ?delay=1h from being a send with no delay.
func (route *route) checkQuery(raw string) *problem {
	if raw == "" {
		return nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return refuse(http.StatusBadRequest, "the query cannot be read: %v", err)
	}
	for name, values := range query {
		if !slices.Contains(route.query, name) {
			return refuse(http.StatusBadRequest, "this request takes no parameter %.80q; a message's headers are HTTP headers, such as Message-Delay", name)
		} else if len(values) > 1 {
			return refuse(http.StatusBadRequest, "parameter %s is given twice", name)
		}
	}
	return nil
}

// queryValue gives fallback for a parameter that is left out.
func queryValue[T any](r *http.Request, name string, fallback T, read func(string) (T, error)) (T, *problem) {
	values := r.URL.Query()[name]
	if values == nil {
		return fallback, nil
	}
	value, err := read(values[0])
	if err != nil {
		return value, refuse(http.StatusBadRequest, "parameter %s: %v", name, err)
	}
	return value, nil
}
