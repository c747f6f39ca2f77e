package httpguard

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// oneConnection is a listener that works in virtual time, which a socket does not.
type oneConnection struct {
	waiting chan net.Conn
	closing sync.Once
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if conn, open := <-l.waiting; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *oneConnection) Close() error {
	l.closing.Do(func() { close(l.waiting) })
	return nil
}

func (l *oneConnection) Addr() net.Addr { return &net.TCPAddr{} }

// converse gives handler's error, or io.EOF if no request reached it, and the time until then.
func converse(t *testing.T, handler func(http.ResponseWriter, *http.Request) error, client func(net.Conn)) (took time.Duration, err error) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		listener, outcome, began := &oneConnection{waiting: make(chan net.Conn, 1)}, make(chan error, 2), time.Now()
		listener.waiting <- far
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			assert.NoError(t, (&Listener{Listener: listener}).Serve(ctx, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				outcome <- handler(w, r)
			}), slog.New(slog.DiscardHandler), 0))
		})
		running.Go(func() {
			client(near)
			_, _ = io.Copy(io.Discard, near)
			outcome <- io.EOF
		})
		err = <-outcome
		took = time.Since(began)
		stop()
		running.Wait()
		time.Sleep(time.Second) // net/http lingers before it closes a connection
	})
	return took, err
}

func readAll(w http.ResponseWriter, r *http.Request) error {
	_, err := io.Copy(io.Discard, LimitBody(w, r, 1<<20))
	return err
}

// upload sends a body at this many bytes a second.
func upload(size, rate int) func(net.Conn) {
	return func(conn net.Conn) {
		_, err := fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", size)
		for sent := 0; sent < size && rate > 0 && err == nil; sent += rate {
			time.Sleep(time.Second)
			_, err = conn.Write(make([]byte, rate))
		}
	}
}

func TestAClientThatStallsOrTricklesIsCutOff(t *testing.T) {
	took, err := converse(t, readAll, func(conn net.Conn) { fmt.Fprint(conn, "POST / HTTP/1.1\r\n") })
	assert.Equal(t, []any{patience, io.EOF}, []any{took, err})
	for _, rate := range []int{0, 1} {
		took, err = converse(t, readAll, upload(1<<20, rate))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.InDelta(t, patience, took, float64(2*time.Second))
	}
	took, err = converse(t, func(w http.ResponseWriter, _ *http.Request) error {
		LimitAnswer(w, slowestRate)
		_, err := w.Write(make([]byte, slowestRate))
		return err
	}, func(conn net.Conn) {
		upload(0, 0)(conn)
		time.Sleep(time.Hour)
	})
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Equal(t, patience+time.Second, took)
}

func TestASlowUploadAndALongWaitAreNot(t *testing.T) {
	for _, size := range []int{0, 1 << 20} {
		took, err := converse(t, func(w http.ResponseWriter, r *http.Request) error {
			if err := readAll(w, r); err != nil {
				return err
			}
			time.Sleep(time.Hour)
			return r.Context().Err()
		}, upload(size, slowestRate))
		require.NoError(t, err)
		assert.Equal(t, time.Hour+time.Duration(size/slowestRate)*time.Second, took)
	}
}
