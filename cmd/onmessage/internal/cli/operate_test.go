package cli_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
)

func TestListShowsCountsLimitsAndRetentions(t *testing.T) {
	s := newStore(t)
	s.ok("create", "q", "--max-depth", "2")
	s.ok("send", "q", "a")
	s.ok("send", "q", "b", "--delay", "1h")
	s.ok("create", "topic:t", "-s", "sub", "--selector", "n > 1", "--retain", "1d")
	s.ok("pause", "q")
	rows := s.records("list")
	require.Len(t, rows, 2)
	assert.Subset(t, rows[0], record{"destination": "queue:q", "subscription": "", "waiting": 1.0, "running": 0.0, "delayed": 1.0, "dead": 0.0, "paused": true})
	assert.Subset(t, rows[1], record{"destination": "topic:t", "subscription": "sub", "retain_ns": 86400e9})
	assert.Regexp(t, `(?s)queue:q +1 +0 +1 +0 .*full, paused, max depth 2\n.*selector n > 1\n.*topic:t +1d +0$`, s.ok("list"))
	assert.Equal(t, []string{"topic:t"}, pluck(s.records("list", "--retentions"), "destination"))

	s.ok("resume", "q")
	s.ok("create", "q")
	assert.Subset(t, s.records("list", "q")[0], record{"paused": false, "max_depth": 2.0})
	assert.Empty(t, s.records("list", "--namespace", "other"))
}

func TestWatchShowsRates(t *testing.T) {
	s := newStore(t)
	s.ok("create", "q")
	watcher := s.start(nil, "list", "--watch", "--interval", "20ms", "--json")
	s.await("a reading", func() bool { return watcher.stdout.String() != "" })
	s.ok("send", "q", "x")
	s.ok("receive", "q", "--count", "1")
	s.await("the acknowledgement", func() bool { return strings.Contains(watcher.stdout.String(), `"acked":1`) })
	assert.Zero(t, watcher.stop())
	var in, out float64
	for _, r := range parseRecords(t, watcher.stdout.String()) {
		in, out = in+r["in_per_second"].(float64), out+r["out_per_second"].(float64)
	}
	assert.Positive(t, in)
	assert.Positive(t, out)
}

func TestReceiveTakesNoMoreThanItsCount(t *testing.T) {
	s := newStore(t)
	s.sendLines("q", numbered(20))
	s.ok("send", "q", "wanted", "-p", "n=1")
	assert.Equal(t, "wanted", s.ok("receive", "q", "--count", "1", "--selector", "n = 1"))
	assert.Equal(t, numbered(9), pluck(s.records("receive", "q", "--count", "9"), "body"))
	left := s.records("browse", "q")
	assert.Equal(t, numbered(20)[9:], pluck(left, "body"))
	assert.Equal(t, false, left[0]["redelivered"])
	assert.Len(t, s.bodies("q", "--limit", "3"), 3)
	assert.Contains(t, s.fails(1, "receive", "empty", "--count", "1", "--timeout", "20ms"), "no message came")
	assert.Empty(t, s.ok("receive", "empty", "--timeout", "20ms"))
}

func TestWhatDestroysNeedsAYes(t *testing.T) {
	s := newStore(t)
	s.sendLines("q", numbered(3))
	s.ok("send", "q", "test", "-p", "test=true")
	s.ok("create", "topic:kept", "--retain", "1h")
	for _, line := range []string{"purge q", "delete q", "dead drop q --all", "delete topic:kept", "create topic:kept --retain 0"} {
		r := s.feed("y\n", strings.Fields(line)...)
		assert.Equal(t, 2, r.status, line)
		assert.Contains(t, r.stderr, "--yes", line)
	}
	assert.Equal(t, "Would purge 4 messages from queue:q.", s.ok("purge", "q", "--dry-run"))
	assert.Equal(t, "Purged 1 message from queue:q.", s.ok("purge", "q", "--selector", "test", "--yes"))
	assert.Subset(t, s.records("delete", "q", "--yes")[0], record{"destination": "queue:q", "count": 3.0})
	s.ok("delete", "topic:kept", "--yes")
	assert.Empty(t, s.ok("list"))
}

func TestMoveReplayAndCancel(t *testing.T) {
	s := newStore(t)
	s.ok("create", "topic:t", "-s", "old", "--retain", "1h")
	ids := s.sendLines("topic:t", numbered(3))
	s.ok("move", "topic:t", "q", "-s", "old")
	assert.Equal(t, ids, pluck(s.records("browse", "q"), "id"))
	assert.Empty(t, s.bodies("topic:t"))
	assert.Equal(t, "Replayed 0 messages to topic:t@old.", s.ok("replay", "topic:t@old", "--since", "2999-01-01"))
	s.ok("replay", "topic:t@old", "--since", "1h")
	assert.Equal(t, numbered(3), s.bodies("topic:t"))

	id := s.ok("send", "q", "regretted")
	s.ok("cancel", strings.ToLower(id))
	assert.Contains(t, s.fails(1, "cancel", id), "gone")
	s.ok("move", "q", "topic:t", "--to-subscription", "old")
	assert.Equal(t, append(numbered(3), numbered(3)...), s.bodies("topic:t"))
}

// bury makes a dead letter of each error text.
func (s store) bury(texts ...string) (ids []string) {
	app := s.app()
	receiver, err := app.Receiver(s.Context(), framework.Binding{Queue: "q"})
	require.NoError(s, err)
	for i, text := range texts {
		id, err := app.Send(s.Context(), message.Queue("q"), &message.Message{Body: []byte(text), Properties: map[string]any{"n": i}})
		require.NoError(s, err)
		d, err := receiver.Receive(s.Context())
		require.NoError(s, err)
		require.NoError(s, d.Fail(s.Context(), handlers.Permanent(errors.New(text))))
		ids = append(ids, id)
	}
	require.NoError(s, receiver.Close())
	return ids
}

func TestDeadLettersAreListedRetriedAndDropped(t *testing.T) {
	s := newStore(t)
	ids := s.bury("card 17 declined", "card 4 declined", "no stock", "no address", "no name")
	assert.Subset(t, s.records("dead", "list", "q")[0], record{"id": ids[0], "body": "card 17 declined", "error": "card 17 declined", "attempts": 1.0})
	assert.Subset(t, s.records("dead", "list", "q", "--group")[0], record{"cause": "card # declined", "count": 2.0})
	assert.Regexp(t, `\n +2 .* card # declined\n`, s.ok("dead", "list", "q", "--group"))
	assert.Contains(t, s.feed("", "browse", "q").stderr, "It has 5 dead: see --state dead")

	assert.Contains(t, s.fails(1, "dead", "retry", "q", ids[2], someID), someID)
	assert.Contains(t, s.ok("dead", "retry", "q", "--all", "--dry-run"), "Would retry 5 dead letters")
	assert.Equal(t, 5, s.count("q", "dead"))
	s.ok("dead", "retry", "q", ids[2])
	s.ok("dead", "retry", "q", "--cause", "card # declined", "--rate", "1000")
	assert.Equal(t, []string{ids[2], ids[0], ids[1]}, pluck(s.records("browse", "q"), "id"))
	s.ok("dead", "drop", "q", "--selector", "n = 3", "--yes")
	assert.Equal(t, ids[4:], pluck(s.records("dead", "list", "q"), "id"))
}

func TestAnInterruptedRetrySaysHowFarItCame(t *testing.T) {
	s := newStore(t)
	s.bury("a", "b")
	retry := s.start(nil, "dead", "retry", "q", "--all", "--rate", "0.001")
	s.await("the first", func() bool { return s.count("q", "waiting") == 1 })
	assert.Equal(t, 1, retry.stop())
	assert.Contains(t, retry.stderr.String(), "Retried 1 dead letter in queue:q before that")
	assert.Equal(t, 1, s.count("q", "dead"))
}

func TestTraceTellsALife(t *testing.T) {
	s := newStore(t)
	s.ok("create", "next")
	app := s.app()
	app.OnMessage(framework.Binding{Topic: "t", Subscription: "billing"}, func(ctx context.Context, m *message.Message) error {
		if m.Attempt == 1 {
			return handlers.RetryAfter(0, errors.New("bank is closed"))
		}
		return handlers.SendOnAck(ctx, message.Queue("next"), m)
	})
	require.NoError(t, app.Start(t.Context()))
	id := s.ok("send", "topic:t", "x")
	s.await("the effect", func() bool { return s.count("next", "waiting") == 1 })
	effect := s.records("browse", "next")[0]["id"].(string)

	events := s.records("trace", id)
	require.Equal(t, []string{"sent", "failed", "acked"}, pluck(events, "event"))
	assert.Subset(t, events[1], record{"destination": "topic:t", "subscription": "billing", "attempt": 1.0, "error": "bank is closed"})
	assert.Regexp(t, `(?s)sent +to topic:t\n.*failed +\[billing\] attempt 1 on .*\n +bank is closed\n.*acked +\[billing\] attempt 2.*caused `+effect, s.ok("trace", id))
	assert.Regexp(t, `(?s)caused by +`+id+`.*waiting .*no worker`, s.ok("trace", effect))
}

func TestWorkersAndSchedules(t *testing.T) {
	s := newStore(t)
	app := s.app()
	app.OnMessage(framework.Binding{Queue: "q", Name: "clerks", Concurrency: 5, RatePerSecond: 2.5}, func(context.Context, *message.Message) error { return nil })
	app.Schedule("report", "0 0 1 1 *", message.Queue("reports"), message.Text("now"))
	require.NoError(t, app.Start(t.Context()))
	assert.Equal(t, float64(os.Getpid()), s.records("workers")[0]["pid"])
	assert.Regexp(t, `clerks +queue:q +0/5`, s.ok("workers"))
	assert.Contains(t, s.ok("list"), "rate 2.5/s")
	assert.Contains(t, s.fails(1, "delete", "q", "--yes"), "live workers")
	assert.Regexp(t, `report +0 0 1 1 \* +queue:reports`, s.ok("schedules"))
	s.fails(1, "schedules", "--forget", "other")
	require.NoError(t, app.Shutdown(t.Context())) // while it runs, it would list the schedule again
	s.ok("schedules", "--forget", "report")
	assert.Empty(t, s.records("schedules"))
}

func TestTailTakesNothing(t *testing.T) {
	s := newStore(t)
	s.ok("create", "topic:t.*", "-s", "big", "--selector", "n > 1")
	tail := s.start(nil, "tail", "topic:t.*@big")
	sent := 0
	s.await("a copy", func() bool {
		s.ok("send", "topic:t.a", "small", "-p", "n=1")
		s.ok("send", "topic:t.a", "large", "-p", "n=2")
		sent++
		return strings.Contains(tail.stdout.String(), "large")
	})
	assert.Zero(t, tail.stop(), tail.stderr.String())
	assert.Regexp(t, `topic:t.a +n=2 +large`, tail.stdout.String())
	assert.NotContains(t, tail.stdout.String(), "small")
	assert.Equal(t, sent, s.count("topic:t.*", "waiting"))
}

func TestDoctorAdvises(t *testing.T) {
	s := newStore(t)
	require.NoError(t, os.WriteFile(s.path(), []byte(strings.Repeat("not a database ", 100)), 0o600))
	r := s.feed("", "doctor", "--json")
	assert.Equal(t, 1, r.status)
	finding := parseRecords(t, r.stdout)[0]
	assert.Equal(t, "problem", finding["level"])
	assert.NotEmpty(t, finding["advice"])

	require.NoError(t, os.Remove(s.path()))
	s.ok("send", "q", "x")
	assert.Regexp(t, `warning +backlogs +queue:q has 1 waiting and no worker\n +→ Start a worker`, s.ok("doctor"))
	s.fails(1, "doctor", "--strict")
}

func TestBenchLeavesNoQueue(t *testing.T) {
	s := newStore(t)
	results := s.records("bench", "--messages", "20", "--duration", "1m")
	assert.Equal(t, []string{"send", "send", "drain", "send to handler"}, pluck(results, "phase"))
	assert.Equal(t, 40.0, results[2]["messages"])
	assert.Positive(t, results[3]["p50_ns"])
	assert.Empty(t, s.records("list"))

	bench := s.start(nil, "bench", "--duration", "1m")
	s.await("a backlog", func() bool {
		rows := s.records("list")
		return len(rows) == 1 && rows[0]["waiting"] != 0.0
	})
	assert.Equal(t, 1, bench.stop())
	assert.Empty(t, s.records("list"))
}

func TestConsoleServesUntilInterrupted(t *testing.T) {
	s := newStore(t)
	s.ok("create", "visible")
	console := s.start(nil, "console", "--addr", "127.0.0.1:0", "--read-only", "--json")
	s.await("the address", func() bool { return console.stdout.String() != "" })
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(parseRecords(t, console.stdout.String())[0]["url"].(string))
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Contains(t, string(page), "visible")
	assert.Zero(t, console.stop())
	assert.Contains(t, s.fails(2, "console", "--addr", "0.0.0.0:0"), "ONMESSAGE_CONSOLE_PASSWORD")
}

func TestATimeoutShorterThanAFetchLeavesNoReadyMessageBehind(t *testing.T) {
	s := newStore(t)
	s.sendLines("q", numbered(50))
	assert.Equal(t, numbered(50), strings.Fields(s.ok("receive", "q", "--timeout", "1ns")))
	assert.Contains(t, s.fails(1, "receive", "q", "--count", "1", "--timeout", "1ns"), "no message came")
}
