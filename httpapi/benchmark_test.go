package httpapi_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/httpapi"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/worker"
)

const (
	benchConnections = 64
	// The two servers take turns of this many requests, so that whatever else the machine does hits both alike.
	benchTurn = 4000
)

var benchBody = []byte(`{"text": "` + strings.Repeat("x", 244) + `"}`)

// caller makes one request on a connection that it keeps, and gives the answer's status.
type caller func() (int, error)

// netHTTPCaller is the client that most programs use.
func netHTTPCaller(b *testing.B, url string) caller {
	client := &http.Client{Transport: new(http.Transport)}
	b.Cleanup(client.CloseIdleConnections)
	return func() (int, error) {
		return statusOf(client.Post(url+toOrders, "application/json", bytes.NewReader(benchBody)))
	}
}

// socketCaller costs little, as a load generator does, and so hides less of the server's cost.
func socketCaller(b *testing.B, url string) caller {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(b, err)
	b.Cleanup(func() { conn.Close() })
	answers := bufio.NewReader(conn)
	request := fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\n%s\r\nContent-Length: %d\r\n\r\n%s", toOrders, asJSON, len(benchBody), benchBody)
	return func() (int, error) {
		if _, err := conn.Write(request); err != nil {
			return 0, err
		}
		return statusOf(http.ReadResponse(answers, nil))
	}
}

func statusOf(response *http.Response, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

// contender is a server under load. Its cpu is that of this process, and so includes the callers'.
type contender struct {
	callers   []caller
	wall, cpu time.Duration
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (c *contender) takeTurn(b *testing.B) {
	var made atomic.Int64
	var calling sync.WaitGroup
	began, cpu := time.Now(), cpuTime()
	for _, call := range c.callers {
		calling.Go(func() {
			for made.Add(1) <= benchTurn {
				if status, err := call(); err != nil || status != http.StatusCreated {
					b.Error(status, err)
					return
				}
			}
		})
	}
	calling.Wait()
	c.wall, c.cpu = c.wall+time.Since(began), c.cpu+cpuTime()-cpu
}

// BenchmarkSendBesideABareHandler reports the API's rate as a part of that of a handler which only reads and answers.
func BenchmarkSendBesideABareHandler(b *testing.B) {
	for _, store := range []string{"redis", "sqlite"} {
		b.Run(store+"/net-http", func(b *testing.B) { compare(b, store, netHTTPCaller) })
		b.Run(store+"/sockets", func(b *testing.B) { compare(b, store, socketCaller) })
	}
}

func compare(b *testing.B, store string, newCaller func(*testing.B, string) caller) {
	url := "sqlite:" + filepath.Join(b.TempDir(), "onmessage.db")
	if store == "redis" {
		url = testserver.StartRedis(b, "--appendonly", "yes").URL()
	}
	app, err := worker.Open(b.Context(), worker.WithURL(url))
	require.NoError(b, err)
	defer func() { require.NoError(b, app.Shutdown(b.Context())) }()
	listening, served := make(chan string), make(chan error)
	go func() {
		served <- httpapi.Serve(b.Context(), app, httpapi.ServeConfig{Addr: "127.0.0.1:0", Listening: func(url string) { listening <- url }})
	}()
	b.Cleanup(func() { require.NoError(b, <-served) })
	bareServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, `{"id":"`+someID+`"}`)
	}))
	b.Cleanup(bareServer.Close)

	var api, bare contender
	apiURL := strings.TrimSuffix(<-listening, "/")
	for range benchConnections {
		api.callers, bare.callers = append(api.callers, newCaller(b, apiURL)), append(bare.callers, newCaller(b, bareServer.URL))
	}
	for b.Loop() {
		api.takeTurn(b)
		bare.takeTurn(b)
	}
	requests := float64(b.N * benchTurn)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(requests/api.wall.Seconds(), "api/s")
	b.ReportMetric(requests/bare.wall.Seconds(), "bare/s")
	b.ReportMetric(bare.wall.Seconds()/api.wall.Seconds(), "x-bare")
	b.ReportMetric(bare.cpu.Seconds()/api.cpu.Seconds(), "x-bare-by-cpu")
}
