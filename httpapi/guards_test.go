package httpapi_test

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/httpapi"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
)

const withToken = "Authorization: Bearer sesame"

func TestNewAndServeRefuseUnsafeSettings(t *testing.T) {
	app := inMemory(t).App
	for want, auth := range map[string]httpapi.Auth{"Auth is not set": nil, "token is empty": httpapi.Token(" \n")} {
		_, err := httpapi.New(app, httpapi.Config{Auth: auth})
		assert.ErrorContains(t, err, want)
	}
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		assert.ErrorIs(t, httpapi.Serve(apptest.Context(t), app, httpapi.ServeConfig{Addr: addr}), httpapi.ErrTokenNeeded, addr)
	}
}

func TestEveryRouteButTheProbesIsGuarded(t *testing.T) {
	t.Parallel()
	app := inMemory(t)
	locked, local := guardedSite(t, app, httpapi.Token("sesame\n")), newSite(t, app)
	for operation := range locked.api.Operations() {
		method, path, _ := strings.Cut(strings.NewReplacer("{name}", "orders", "{id}", someID).Replace(operation), " ")
		if path == "/healthz" || path == "/readyz" {
			assert.Equal(t, "ok\n", locked.expect(http.StatusOK, method, path, "").body)
			local.expect(http.StatusOK, method, path, "", "Host: pod.test")
			continue
		}
		assert.Contains(t, locked.expect(http.StatusUnauthorized, method, path, "[{}]").header.Get("WWW-Authenticate"), "Bearer")
		local.expect(http.StatusForbidden, method, path, "[{}]", "Host: other.test")
		if method != get {
			local.expect(http.StatusForbidden, method, path, "[{}]", "Origin: http://other.test")
			locked.expect(http.StatusForbidden, method, path, "[{}]", "Sec-Fetch-Site: same-site", withToken)
		}
	}
	locked.expect(http.StatusUnauthorized, post, toOrders, "x", "Authorization: Bearer sesam")
	locked.expect(http.StatusUnauthorized, post, toOrders, "x", "Authorization: Basic sesame")
	assert.Equal(t, http.StatusForbidden, local.record(httptest.NewRequest(post, "http://localhost"+toOrders, nil)).Code, "a peer elsewhere")
	local.requireEmptyStore()
	locked.send("x", "Authorization: bearer sesame", "Host: behind-a-proxy.test")
	guardedSite(t, app, httpapi.Unprotected()).send("x", "Host: other.test")
}

// Python's urllib is such a caller.
func TestACallerWhoSendsAllBeforeReadingHearsThatItHasNoToken(t *testing.T) {
	s := guardedSite(t, inMemory(t), httpapi.Token("sesame"))
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	require.NoError(t, err)
	defer conn.Close()
	request, err := http.NewRequest(post, s.url+toOrders, bytes.NewReader(make([]byte, message.MaxBodyBytes)))
	require.NoError(t, err)
	require.NoError(t, request.Write(conn))
	status, err := statusOf(http.ReadResponse(bufio.NewReader(conn), request))
	require.NoError(t, err)
	assert.Equal(t, http.StatusUnauthorized, status)
}

func TestWrongTokensAreSlowedDownButNotAKnownAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guarded := httpapi.Token("sesame")(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		try := func(token, peer string) (status int, took time.Duration) {
			w, r, began := httptest.NewRecorder(), httptest.NewRequest(get, "/", nil), time.Now()
			r.Header.Set("Authorization", "Bearer "+token)
			r.RemoteAddr = peer
			guarded.ServeHTTP(w, r)
			return w.Code, time.Since(began)
		}
		try("sesame", "192.0.2.1:1")
		var stale sync.WaitGroup
		var checked atomic.Int64
		for range 50 {
			stale.Go(func() {
				if status, _ := try("old", "192.0.2.1:2"); status == http.StatusUnauthorized {
					checked.Add(1)
				} else {
					assert.Equal(t, http.StatusTooManyRequests, status)
				}
			})
		}
		synctest.Wait()
		status, took := try("sesame", "192.0.2.1:3")
		assert.Equal(t, []any{http.StatusOK, time.Duration(0)}, []any{status, took})
		_, took = try("sesame", "192.0.2.2:1")
		assert.Greater(t, took, time.Second, "its speed would give the right one away")
		stale.Wait()
		assert.InDelta(t, 20, checked.Load(), 1)
	})
}

func TestItMountsUnderAPrefix(t *testing.T) {
	s := newSite(t, inMemory(t))
	mux, w := http.NewServeMux(), httptest.NewRecorder()
	mux.Handle("/bus/", http.StripPrefix("/bus", s.api))
	mux.ServeHTTP(w, localRequest(post, "/bus"+toOrders, "hello"))
	assert.Equal(t, http.StatusCreated, w.Code)
	assert.Equal(t, []string{"hello"}, s.Texts(orders, framework.Waiting))
}

func TestServeAnswersWhatIsUnderWayWhenItStops(t *testing.T) {
	started, finish := make(chan struct{}), make(chan struct{})
	app := apptest.At(t, "sqlite::memory:").Worker(framework.Binding{Queue: "slow"}, func(ctx context.Context, m *message.Message) error {
		close(started)
		<-finish
		return handlers.Reply(ctx, m)
	})
	ctx, stop := context.WithCancel(t.Context())
	listening := make(chan string, 1)
	served := apptest.Async(func() error {
		return httpapi.Serve(ctx, app.App, httpapi.ServeConfig{Addr: "127.0.0.1:0", Token: "sesame", Listening: func(url string) { listening <- url }})
	})
	s := &site{T: t, App: app, url: strings.TrimSuffix(apptest.Next(t, listening), "/"), client: &http.Client{Transport: validating{t, new(http.Transport)}}}
	s.expect(http.StatusUnauthorized, post, toOrders, "x")
	id, answers := s.send("x", withToken), make(chan answer, 2)
	reads := app.Link.Reads.Load()
	go func() { answers <- s.do(get, messages+id+"?wait=1h", "", withToken) }()
	apptest.Until(t, "the wait has begun", func() bool { return app.Link.Reads.Load() > reads })
	go func() { answers <- s.do(post, "/v1/requests/queues/slow", "echo", withToken) }()
	apptest.Next(t, started)

	stop()
	assert.Equal(t, "waiting", apptest.Next(t, answers).text("state"))
	close(finish)
	assert.Equal(t, "echo", apptest.Next(t, answers).body)
	require.NoError(t, apptest.Next(t, served))
}
