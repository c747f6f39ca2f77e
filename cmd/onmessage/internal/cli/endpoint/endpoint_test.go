package endpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/httpapi"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

var orders = framework.Target{Destination: message.Queue("orders")}

// TestMain sets a proxy for every test, since net/http reads the variable once. The proxy answers 418 itself.
func TestMain(m *testing.M) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	for name, value := range map[string]string{"HTTP_PROXY": proxy.URL, "NO_PROXY": ""} {
		os.Setenv(name, value)
		os.Setenv(strings.ToLower(name), value)
	}
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*Server).Serve"))
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func handlerOf(t *testing.T, url, token string) *Handler {
	h, err := New(url, token, "")
	require.NoError(t, err)
	t.Cleanup(h.Close)
	return h
}

func work(t *testing.T, b framework.Binding, url string) *apptest.App {
	b.Queue = "orders"
	return apptest.At(t, "sqlite::memory:").Serve(b, handlerOf(t, url, ""))
}

func outcome(t *testing.T, app *apptest.App, m *message.Message) framework.Status {
	s, err := app.Wait(apptest.Context(t), app.Put(orders.Destination, m))
	require.NoError(t, err)
	return s
}

func TestEachStatusHasItsOutcome(t *testing.T) {
	var redirected atomic.Bool
	h := handlerOf(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Message-Type"))
		if r.URL.Path == "/elsewhere" {
			redirected.Store(true)
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", r.Header.Get("Message-Key"))
		w.WriteHeader(status)
	}), "")
	for want, statuses := range map[string][]int{
		"done":  {200, 201, 202, 204},
		"retry": {301, 302, 303, 304, 307, 308, 401, 403, 404, 408, 429, 500, 502, 503, 504},
		"dead":  {400, 405, 409, 410, 413, 422, 431},
	} {
		for _, status := range statuses {
			for _, after := range []string{"", "7"} {
				err := h.OnMessage(t.Context(), &message.Message{Type: strconv.Itoa(status), Key: after})
				_, dead := errors.AsType[*handlers.PermanentError](err)
				retry, delayed := errors.AsType[*handlers.RetryError](err)
				assert.Equal(t, []bool{want == "done", want == "dead", want == "retry" && after != ""}, []bool{err == nil, dead, delayed}, status)
				if delayed {
					assert.Equal(t, 7*time.Second, retry.After)
				}
			}
		}
	}
	assert.False(t, redirected.Load())
}

func TestTheAnswerIsTheReplyOrElseTheResult(t *testing.T) {
	app := work(t, framework.Binding{}, serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for name, values := range r.Header { // as an echo server does
			w.Header()[name] = values
		}
		_, _ = w.Write(body)
	}))
	m := &message.Message{Body: []byte("\xff"), ContentType: "image/png", Type: "photo", Properties: map[string]any{"n": int64(1)}, Priority: 3}
	reply, err := app.Request(apptest.Context(t), orders.Destination, m)
	require.NoError(t, err)
	for _, got := range []*message.Message{reply, outcome(t, app, m).Result} {
		assert.Equal(t, []any{m.Body, m.ContentType, m.Type, m.Properties, 0}, []any{got.Body, got.ContentType, got.Type, got.Properties, got.Priority})
	}
	empty := outcome(t, app, message.Text(""))
	assert.Equal(t, framework.PhaseDone, empty.State)
	assert.Nil(t, empty.Result)
}

// withoutRecords is a store that, like a broker, cannot keep a result.
type withoutRecords struct{ transports.Transport }

func (w withoutRecords) Describe() transports.Description {
	about := w.Transport.Describe()
	about.Features &^= transports.Administration | transports.Routing
	return about
}

func TestAStoreThatKeepsNoResultsStillAcknowledges(t *testing.T) {
	store, err := sqlite.Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	app, outcomes := framework.New(withoutRecords{store}, framework.Config{}), make(chan error, 2)
	defer func() { assert.NoError(t, app.Shutdown(apptest.Context(t))) }()
	h := handlerOf(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "OK") }), "")
	app.OnMessage(framework.Binding{Queue: "orders"}, func(ctx context.Context, m *message.Message) error {
		outcomes <- handlers.SetResult(ctx, m)
		outcomes <- h.OnMessage(ctx, m)
		return nil
	})
	require.NoError(t, app.Start(t.Context()))
	_, err = app.Send(t.Context(), orders.Destination, message.Text("x"))
	require.NoError(t, err)
	assert.ErrorIs(t, apptest.Next(t, outcomes), errors.ErrUnsupported)
	assert.NoError(t, apptest.Next(t, outcomes))
}

func TestAnAnswerThatNeverEndsOrIsCutShortFails(t *testing.T) {
	app := work(t, framework.Binding{MaxAttempts: 2, Backoff: time.Millisecond}, serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch kind := r.Header.Get("Message-Type"); kind {
		case "short":
			w.Header().Set("Content-Length", "10")
		case "properties":
			w.Header().Set("Message-Properties", "a=1")
			fmt.Fprint(w, "x")
		default:
			status, _ := strconv.Atoi(kind)
			w.WriteHeader(status)
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<20))
			}
		}
	}))
	for kind, want := range map[string]struct {
		says     string
		attempts int
	}{"200": {"too large", 1}, "500": {"500 Internal Server Error", 2}, "short": {"cut short", 2}, "properties": {"Message-Properties", 1}} {
		s := outcome(t, app, &message.Message{Type: kind})
		assert.Contains(t, s.Error, want.says)
		assert.Less(t, len(s.Error), 2*longestShown)
		assert.Equal(t, want.attempts, app.Trace(s.ID).Current[0].Attempts, kind)
	}
}

func TestAnEndpointThatHangsUpIsNamedAsTheCause(t *testing.T) {
	h := handlerOf(t, serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), "")
	assert.ErrorContains(t, h.OnMessage(t.Context(), new(message.Message)), "closed the connection with no answer")
}

func TestATimeoutEndsTheRequest(t *testing.T) {
	ended := make(chan struct{}, 1)
	app := work(t, framework.Binding{MaxAttempts: 1, Timeout: 500 * time.Millisecond}, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		ended <- struct{}{}
	}))
	assert.Equal(t, framework.PhaseFailed, outcome(t, app, message.Text("")).State)
	apptest.Next(t, ended)
}

func TestNoSecretReachesAnErrorOrALog(t *testing.T) {
	authorizations := make(chan string, 1)
	telltale := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		authorizations <- r.Header.Get("Authorization")
		said := fmt.Sprint(r.URL, r.URL.Query(), " ", r.Header.Get("Authorization"), " ", password)
		if r.Header.Get("Message-Type") == "garbled" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprint(conn, password+"\r\n\r\n")
			conn.Close()
			return
		}
		http.Error(w, said, http.StatusInternalServerError)
	})
	const encoded = "bWU6c2VzYW1lLzE=" // me:sesame/1
	app := work(t, framework.Binding{MaxAttempts: 1}, strings.Replace(telltale, "//", "//me:sesame%2F1@", 1)+"/work?key=sesame-key")
	for _, kind := range []string{"plain", "garbled"} {
		s := outcome(t, app, &message.Message{Type: kind})
		assert.Equal(t, "Basic "+encoded, apptest.Next(t, authorizations))
		assert.Contains(t, s.Error, "POST "+telltale+"/work: ")
		assert.Contains(t, s.Error, "xxxxx")
		assert.NotRegexp(t, "sesame|"+encoded, s.Error+app.Log.String()+fmt.Sprint(app.Trace(s.ID).Events))
	}
	err := handlerOf(t, telltale, "sesame\n").OnMessage(t.Context(), message.Text(""))
	assert.Equal(t, "Bearer sesame", apptest.Next(t, authorizations))
	assert.ErrorContains(t, err, "Bearer xxxxx")
}

func TestEachSlotKeepsItsConnection(t *testing.T) {
	const slots, rounds = 120, 3
	var connections atomic.Int64
	var all [rounds]sync.WaitGroup
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		round, _ := strconv.Atoi(r.Header.Get("Message-Type"))
		all[round].Done()
		all[round].Wait()
		http.Error(w, "an error's body is read too", http.StatusInternalServerError)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	h := handlerOf(t, server.URL, "")
	for round := range rounds {
		all[round].Add(slots)
		var posts sync.WaitGroup
		for range slots {
			posts.Go(func() {
				assert.ErrorContains(t, h.OnMessage(t.Context(), &message.Message{Type: strconv.Itoa(round)}), "500")
			})
		}
		posts.Wait()
	}
	assert.Less(t, connections.Load(), int64(slots+slots/10)) // net/http gives up a connection whose writer is slow to report
}

func TestAProxyGetsOtherHostsButNotThisOne(t *testing.T) {
	url := serve(t, func(http.ResponseWriter, *http.Request) {})
	assert.NoError(t, handlerOf(t, strings.Replace(url, "127.0.0.1", "LocalHost", 1), "").OnMessage(t.Context(), message.Text("")))
	proxy, err := handlerOf(t, url, "").transport.Proxy(httptest.NewRequest(http.MethodPost, "http://other.test/", nil))
	require.NoError(t, err)
	assert.Equal(t, os.Getenv("HTTP_PROXY"), proxy.String())
}

func apiOf(t *testing.T, app *apptest.App) string {
	api, err := httpapi.New(app.App, httpapi.Config{Auth: httpapi.LoopbackOnly()})
	require.NoError(t, err)
	return serve(t, api.ServeHTTP) + "/v1/queues/orders"
}

func TestAnyTextArrivesWholeThroughTheAPI(t *testing.T) {
	const traceID, odd = "4bf92f3577b34da6a3ce929d0e0e4736", " é😀\"\r\nOther: x\x00\x7f%41 "
	far := apptest.At(t, "sqlite::memory:").App()
	near := work(t, framework.Binding{MaxAttempts: 1}, apiOf(t, far))
	ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": "00-" + traceID + "-00f067aa0ba902b7-01"})
	id, err := near.Send(ctx, orders.Destination, &message.Message{
		Body: []byte("\x00\xff"), ContentType: odd, Type: odd, CorrelationID: odd, Key: `"quoted"`, DedupKey: odd, Tenant: "zoë", Priority: 2,
		Properties: map[string]any{odd: odd, "f": 2.0, "n": int64(1) << 60, "b": false},
	})
	require.NoError(t, err)
	s, err := near.Wait(apptest.Context(t), id)
	require.NoError(t, err)
	require.Equal(t, framework.PhaseDone, s.State, s.Error)
	got := far.Browse(orders, framework.BrowseOptions{})[0]
	assert.Equal(t, []any{"\x00\xff", odd, odd, odd, `"quoted"`, odd, "zoë", 2, traceID},
		[]any{got.Text(), got.ContentType, got.Type, got.CorrelationID, got.Key, got.DedupKey, got.Tenant, got.Priority, got.TraceID})
	assert.Equal(t, map[string]any{odd: odd, "f": 2.0, "n": int64(1) << 60, "b": false}, got.Properties)
}

func TestACloudEventLeavesAsItCame(t *testing.T) {
	events := make(chan *cloudevents.Event, 1)
	url := apiOf(t, work(t, framework.Binding{}, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		event, err := cloudevents.NewEventFromHTTPRequest(r)
		assert.NoError(t, err)
		events <- event
	})))
	sent := cloudevents.NewEvent()
	sent.SetID("1")
	sent.SetSource("/shop")
	sent.SetType("order.placed")
	sent.SetSubject("order 7")
	sent.SetTime(time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC))
	sent.SetExtension("region", "eu")
	require.NoError(t, sent.SetData(cloudevents.ApplicationJSON, map[string]int{"id": 7}))
	request, err := cloudevents.NewHTTPRequestFromEvent(cloudevents.WithEncodingStructured(t.Context()), url, sent)
	require.NoError(t, err)
	response, err := new(http.Transport).RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, sent.String(), apptest.Next(t, events).String())
}

func TestARefusalWhoseBodyStallsStillCounts(t *testing.T) {
	h := handlerOf(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, "no such item")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}), "")
	ctx := apptest.Context(t)
	err := h.OnMessage(ctx, &message.Message{})
	require.NoError(t, ctx.Err())
	assert.ErrorAs(t, err, new(*handlers.PermanentError))
	assert.ErrorContains(t, err, "400 Bad Request: no such item")
}
