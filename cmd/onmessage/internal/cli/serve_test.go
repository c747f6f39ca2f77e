package cli_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServeGivesWhatTheCommandsGive(t *testing.T) {
	s := store{t, "sqlite:" + filepath.Join(t.TempDir(), "test.db")}
	t.Setenv("ONMESSAGE_API_TOKEN", "")
	assert.Contains(t, s.fails(2, "serve", "--addr", ":0"), "ONMESSAGE_API_TOKEN")

	t.Setenv("ONMESSAGE_API_TOKEN", "sesame")
	server := s.start(nil, "serve", "--addr", "127.0.0.1:0", "--json")
	s.await("its address", func() bool { return strings.HasSuffix(server.stdout.String(), "\n") })
	url := pluck(parseRecords(t, server.stdout.String()), "url")[0]
	call := func(token, method, path string, status int) string {
		request, err := http.NewRequest(method, url+path, strings.NewReader("<hello>"))
		require.NoError(t, err)
		request.Header.Set("Authorization", token)
		response, err := new(http.Transport).RoundTrip(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, status, response.StatusCode, string(body))
		return string(body)
	}
	call("", http.MethodPost, "v1/queues/q", http.StatusUnauthorized)
	id := pluck(parseRecords(t, call("Bearer sesame", http.MethodPost, "v1/queues/q", http.StatusCreated)), "id")[0]
	worker := s.start(nil, "run", "q", "--", "sh", "-c", `cat > "$MESSAGE_RESULT_FILE"`)
	assert.Equal(t, "<hello>", s.ok("wait", id))
	assert.Equal(t, s.ok("status", id, "--json")+"\n", call("Bearer sesame", http.MethodGet, "v1/messages/"+id, http.StatusOK))
	assert.Zero(t, worker.stop())
	assert.Zero(t, server.stop())
}

func TestRunPostsEachMessageAndShowsNoPassword(t *testing.T) {
	s := newStore(t)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		if r.Header.Get("Message-Attempt") == "1" {
			http.Error(w, "not yet, "+password, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, password == "sesame", " ", r.Header.Get("Message-Destination"), "@", r.Header.Get("Message-Subscription"), " ", r.Header.Get("Message-Id"))
	}))
	defer service.Close()
	url := strings.Replace(service.URL, "//", "//me:sesame@", 1)
	s.ok("create", "topic:news", "-s", "reader")
	id := s.ok("send", "topic:news", "hello")
	worker := s.start(nil, "run", "topic:news@reader", "--post", url, "--backoff", "1ms")
	assert.Equal(t, "true topic:news@reader "+id, s.ok("wait", id))
	assert.Zero(t, worker.stop())
	for _, text := range []string{worker.stderr.String(), s.ok("trace", id)} {
		assert.Contains(t, text, "POST "+service.URL+": 503 Service Unavailable: not yet")
		assert.NotContains(t, text, "sesame")
	}
	for _, args := range [][]string{{"--post", ""}, {"--post", "me:sesame@localhost"}, {"--post", url, "--", "cat"}, {url}} {
		said := s.fails(2, append([]string{"run", "q"}, args...)...)
		assert.Contains(t, said, "--post")
		assert.NotContains(t, said, "sesame")
	}
}
