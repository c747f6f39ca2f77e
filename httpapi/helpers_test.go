package httpapi_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/httpapi"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
)

const (
	get, post, del = http.MethodGet, http.MethodPost, http.MethodDelete
	toOrders       = "/v1/queues/orders"
	batchToOrders  = "/v1/batches/queues/orders"
	someID         = "01JG3Z8Q7M0000AB12CD34EF56"
)

var orders = framework.Target{Destination: message.Queue("orders")}

func TestMain(m *testing.M) {
	openapi3filter.RegisterBodyDecoder("application/cloudevents+json", openapi3filter.JSONBodyDecoder)
	openapi3filter.RegisterBodyDecoder("application/cloudevents-batch+json", openapi3filter.JSONBodyDecoder)
	apptest.Main(m)
}

var (
	description = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromFile("openapi.yaml") })
	router      = sync.OnceValues(func() (routers.Router, error) {
		described, err := description()
		if err != nil {
			return nil, err
		}
		return gorillamux.NewRouter(described)
	})
)

// site is an API on a real socket. Its client holds every answer, and every request that succeeds, to openapi.yaml.
type site struct {
	*testing.T
	*apptest.App
	api    *httpapi.API
	url    string
	client *http.Client
}

func inMemory(t *testing.T) *apptest.App { return apptest.At(t, "sqlite::memory:").App() }

func newSite(t *testing.T, app *apptest.App) *site {
	return guardedSite(t, app, httpapi.LoopbackOnly())
}

func guardedSite(t *testing.T, app *apptest.App, auth httpapi.Auth) *site {
	api, err := httpapi.New(app.App, httpapi.Config{Auth: auth})
	require.NoError(t, err)
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return &site{t, app, api, server.URL, &http.Client{Transport: validating{t, server.Client().Transport}}}
}

type validating struct {
	t    *testing.T
	next http.RoundTripper
}

func (v validating) RoundTrip(r *http.Request) (*http.Response, error) {
	var sent []byte
	if r.Body != nil {
		sent, _ = io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(sent))
	}
	response, err := v.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	assert.NoError(v.t, disagreement(r, sent, response.StatusCode, response.Header, got), "%s %.80s", r.Method, r.URL)
	answered := *response
	answered.Body = io.NopCloser(bytes.NewReader(got))
	return &answered, err
}

// disagreement says how an exchange differs from openapi.yaml.
func disagreement(r *http.Request, sent []byte, status int, header http.Header, got []byte) error {
	routes, err := router()
	if err != nil {
		return err
	}
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(sent))
	route, parameters, err := routes.FindRoute(r)
	if err != nil && (status == http.StatusNotFound || status == http.StatusMethodNotAllowed) {
		return nil
	} else if err != nil {
		return err
	}
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true}
	request := &openapi3filter.RequestValidationInput{Request: r, PathParams: parameters, Route: route, Options: options}
	if status < http.StatusBadRequest {
		if err := openapi3filter.ValidateRequest(r.Context(), request); err != nil {
			return err
		}
	}
	return openapi3filter.ValidateResponse(r.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: request, Status: status, Header: header, Body: io.NopCloser(bytes.NewReader(got)), Options: options,
	})
}

type answer struct {
	status int
	header http.Header
	body   string
	// fields are those of a body that is a JSON object.
	fields map[string]any
}

func (a answer) text(field string) string {
	text, _ := a.fields[field].(string)
	return text
}

// do takes headers as "Name: value".
func (s *site) do(method, path, body string, headers ...string) answer {
	s.Helper()
	r, err := http.NewRequestWithContext(apptest.Context(s.T), method, s.url+path, strings.NewReader(body))
	require.NoError(s, err)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			r.Host = value
		} else {
			r.Header.Add(name, value)
		}
	}
	response, err := s.client.Do(r)
	require.NoError(s, err)
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	require.NoError(s, err)
	a := answer{status: response.StatusCode, header: response.Header, body: string(got)}
	_ = json.Unmarshal(got, &a.fields)
	return a
}

// expect is do for an answer that must have this status.
func (s *site) expect(status int, method, path, body string, headers ...string) answer {
	s.Helper()
	a := s.do(method, path, body, headers...)
	require.Equal(s, status, a.status, "%s %.80s %.200q: %.500s", method, path, headers, a.body)
	return a
}

// send posts to the queue orders, and gives the id.
func (s *site) send(body string, headers ...string) string {
	s.Helper()
	return s.expect(http.StatusCreated, post, toOrders, body, headers...).text("id")
}

// stored gives a message that is in the store.
func (s *site) stored(id string) *message.Message {
	s.Helper()
	current := s.Trace(id).Current
	require.Len(s, current, 1)
	return current[0].Message
}

func (s *site) requireEmptyStore() {
	s.Helper()
	queues, err := s.Admin().List(s.Context())
	require.NoError(s, err)
	require.Empty(s, queues)
}

const asJSON = "Content-Type: application/json"

func localRequest(method, path, body string) *http.Request {
	r := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:1"
	return r
}

// record calls the API with no socket, which works in virtual time too.
func (s *site) record(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.api.ServeHTTP(w, r)
	assert.NoError(s, disagreement(r, nil, w.Code, w.Header(), w.Body.Bytes()))
	return w
}
