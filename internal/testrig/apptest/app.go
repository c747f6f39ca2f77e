package apptest

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Lease is what ShortLease sets. The shortest that is allowed would get healthy workers evicted on a busy machine.
const Lease = 1500 * time.Millisecond

// Option changes an App's Config.
type Option func(*framework.Config)

// ShortLease is for tests that wait for a takeover, a heartbeat or the janitor.
func ShortLease(c *framework.Config) { c.Lease = Lease }

// App is an App with its own connection to the store, as a process would have. Its helpers fail the test on any error.
type App struct {
	*framework.App
	Link *Link
	Log  *Log

	t        *testing.T
	crashing sync.WaitGroup
}

// App makes an App that is shut down when the test ends.
func (s *Store) App(options ...Option) *App {
	s.t.Helper()
	transport := s.Transport()
	a := &App{t: s.t, Log: &Log{}, Link: &Link{Transport: transport, Inspector: transport.(transports.Inspector), t: s.t, sharded: s.Sharded}}
	config := framework.Config{Logger: slog.New(slog.NewTextHandler(a.Log, nil))}
	for _, option := range options {
		option(&config)
	}
	a.App = framework.New(a.Link, config)
	s.t.Cleanup(func() {
		a.stopNow()
		a.crashing.Wait()
		if s.t.Failed() && a.Log.String() != "" {
			s.t.Logf("log of an App:\n%.3000s", a.Log)
		}
	})
	return a
}

// Worker starts an App with one handler.
func (s *Store) Worker(b framework.Binding, fn handlers.Func, options ...Option) *App {
	s.t.Helper()
	return s.Serve(b, fn, options...)
}

// Serve is Worker for any Handler.
func (s *Store) Serve(b framework.Binding, h handlers.Handler, options ...Option) *App {
	s.t.Helper()
	a := s.App(options...)
	a.Handle(b, h)
	a.MustStart()
	return a
}

func (a *App) stopNow() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = a.Shutdown(ended)
}

// Crash ends the App as a killed process would: the store hears nothing more from it.
func (a *App) Crash() {
	a.t.Helper()
	a.Link.Cut()
	a.crashing.Go(a.stopNow)
	Until(a.t, "no fetch is left to take the test's next message", func() bool { return a.Link.fetching.Load() == 0 })
}

// MustStart starts the App.
func (a *App) MustStart() {
	a.t.Helper()
	require.NoError(a.t, a.Start(Context(a.t)))
}

// Stop shuts the App down cleanly.
func (a *App) Stop() {
	a.t.Helper()
	require.NoError(a.t, a.Shutdown(Context(a.t)))
}

// Put sends one message, and gives its id.
func (a *App) Put(to message.Destination, m *message.Message) string {
	a.t.Helper()
	return a.PutAll(to, m)[0]
}

// PutAll sends messages as one batch.
func (a *App) PutAll(to message.Destination, ms ...*message.Message) []string {
	a.t.Helper()
	ids, err := a.SendBatch(Context(a.t), to, ms)
	require.NoError(a.t, err)
	return ids
}

// PutTexts sends a message for each text, as one batch.
func (a *App) PutTexts(to message.Destination, texts ...string) []string {
	a.t.Helper()
	ms := make([]*message.Message, len(texts))
	for i, text := range texts {
		ms[i] = message.Text(text)
	}
	return a.PutAll(to, ms...)
}

// Create declares a queue or subscription, or changes its settings.
func (a *App) Create(q framework.Target, o framework.CreateOptions) {
	a.t.Helper()
	require.NoError(a.t, a.Admin().Create(Context(a.t), q, o))
}

// Info describes one queue or subscription.
func (a *App) Info(q framework.Target) framework.QueueInfo {
	a.t.Helper()
	infos, err := a.Admin().Describe(Context(a.t), q)
	require.NoError(a.t, err)
	require.Len(a.t, infos, 1)
	return infos[0]
}

// Counts are a queue's messages by state, and those that were acknowledged or expired.
type Counts struct{ Waiting, Running, Delayed, Dead, Acked, Expired int64 }

// Counts reads a queue's counts.
func (a *App) Counts(q framework.Target) Counts {
	a.t.Helper()
	i := a.Info(q)
	return Counts{i.Waiting, i.Running, i.Delayed, i.Dead, i.Acked, i.Expired}
}

// AwaitCounts waits until a queue exists and has exactly these counts.
func (a *App) AwaitCounts(q framework.Target, want Counts) {
	a.t.Helper()
	poll(func() bool {
		_, err := a.Admin().Describe(Context(a.t), q)
		return !errors.Is(err, framework.ErrNotFound) // the send that makes it may still be in an outbox
	})
	var got Counts
	poll(func() bool {
		got = a.Counts(q)
		return got == want
	})
	require.Equal(a.t, want, got, "counts of %v", q)
}

// Browse collects what Admin.Browse yields.
func (a *App) Browse(q framework.Target, o framework.BrowseOptions) (ms []*framework.StoredMessage) {
	a.t.Helper()
	for m, err := range a.Admin().Browse(Context(a.t), q, o) {
		require.NoError(a.t, err)
		ms = append(ms, m)
	}
	return ms
}

// Texts gives the bodies of a queue's messages in one state.
func (a *App) Texts(q framework.Target, state framework.State) (texts []string) {
	a.t.Helper()
	for _, m := range a.Browse(q, framework.BrowseOptions{State: state}) {
		texts = append(texts, m.Text())
	}
	return texts
}

// Trace gives a message's life.
func (a *App) Trace(id string) *framework.Trace {
	a.t.Helper()
	trace, err := a.Admin().Trace(Context(a.t), id, true)
	require.NoError(a.t, err)
	return trace
}

// Story gives the names of the events in a message's life.
func (a *App) Story(id string) (events []string) {
	a.t.Helper()
	for _, e := range a.Trace(id).Events {
		events = append(events, e.Event)
	}
	return events
}

// Attach opens a Receiver.
func (a *App) Attach(b framework.Binding) *framework.Receiver {
	a.t.Helper()
	r, err := a.Receiver(Context(a.t), b)
	require.NoError(a.t, err)
	return r
}

// Log is what an App has logged, as text.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Count gives how often part was logged.
func (l *Log) Count(part string) int { return strings.Count(l.String(), part) }
