package cli_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/testserver"
)

// onOutput calls a function for each write of a command.
type onOutput func()

func (fn onOutput) Write(p []byte) (int, error) {
	fn()
	return len(p), nil
}

func TestAnInterruptEndsACommandWhoseReaderHasStalled(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"export"}, {"browse", "q"}, {"list"}, {"send", "q", "--lines"}} {
		t.Run(args[0], func(t *testing.T) {
			s := newStore(t)
			s.sendLines("q", numbered(2000))
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			stalled := onOutput(func() {
				interrupt()
				<-t.Context().Done()
			})
			var stderr output
			require.Equal(t, 1, s.call(ctx, strings.NewReader("a"), stalled, &stderr, args...))
			assert.Contains(t, stderr.String(), "interrupted")
		})
	}
}

func TestCancelStopsAtAnOutageAndSaysWhatItHasNotTried(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s := store{t, server.URL()}
	ids := s.sendLines("q", numbered(3000))
	var stdout, stderr output
	// The first output comes when the buffer is full, which is part of the way.
	failing := io.MultiWriter(&stdout, onOutput(server.Kill))
	require.Equal(t, 1, s.call(t.Context(), nil, failing, &stderr, append([]string{"cancel", "--json"}, ids...)...))
	done := len(parseRecords(t, stdout.String()))
	assert.Equal(t, 1, strings.Count(stderr.String(), "unreachable"))
	assert.Contains(t, stderr.String(), "cannot cancel message "+ids[done])
	assert.Regexp(t, "\nnot tried: [0-9,]+ ids, from "+ids[done+1]+" on\n$", stderr.String())
}
