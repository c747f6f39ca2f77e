package framework_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func exportOf(t *testing.T, app *apptest.App, targets ...framework.Target) string {
	t.Helper()
	var out strings.Builder
	_, err := app.Admin().Export(apptest.Context(t), &out, framework.ExportOptions{All: len(targets) == 0, Targets: targets})
	require.NoError(t, err)
	return out.String()
}

func importInto(t *testing.T, app *apptest.App, lines string) framework.Imported {
	t.Helper()
	imported, err := app.Admin().Import(apptest.Context(t), strings.NewReader(lines), framework.ImportOptions{})
	require.NoError(t, err)
	return imported
}

func newFileStore(t *testing.T) *store { return apptest.At(t, "sqlite:"+t.TempDir()+"/store.db") }

// moved gives a new SQLite store with what app's has.
func moved(t *testing.T, app *apptest.App, targets ...framework.Target) *store {
	t.Helper()
	s := newFileStore(t)
	importInto(t, s.App(), exportOf(t, app, targets...))
	return s
}

var oddProperties = map[string]any{
	"text": "é\"\n", "bytes": "\xff\x00", "yes": true, "no": false, "int": int64(-7), "huge": int64(math.MaxInt64), "whole": 2.0,
	"float": 0.1, "large": 1e300, "infinite": math.Inf(-1), "digits": "7",
}

// livedIn is a store with something of every kind, and the ids to ask for.
type livedIn struct {
	odd, dead, held, done, unique, deduplicated, group string
}

func liveIn(t *testing.T, s *store) (l livedIn) {
	ctx, app := apptest.Context(t), s.App()
	app.Create(subscription("news.*", "red"), framework.CreateOptions{Selector: new("color = 'red'"), MaxDepth: new(int64(1))})
	app.Create(framework.Target{Destination: message.Topic("news.#")}, framework.CreateOptions{Retain: new(time.Hour)})
	app.Put(message.Topic("news.eu"), &message.Message{Body: []byte("red"), Properties: map[string]any{"color": "red"}, Key: "k", Priority: 2, DedupKey: "n"})
	app.Put(message.Topic("news.us"), colored("blue", "blue"))
	require.NoError(t, app.Admin().Pause(ctx, subscription("news.*", "red")))

	l.odd = app.Put(message.Queue("odd"), &message.Message{
		Body: bytes.Repeat([]byte{0xff, 0, 'x'}, 100_000), Properties: oddProperties, Type: "\xfe", CorrelationID: "c", ReplyTo: news, Tenant: "acme",
		Key: "\xfd", NonPersistent: true, DeliverAt: time.Now().Add(-time.Hour), ExpiresAt: time.Now().Add(time.Hour),
	})
	app.PutAll(message.Queue("odd"), &message.Message{}, &message.Message{Properties: map[string]any{"\xff": 1}, UniqueKey: "u", Priority: -1},
		&message.Message{DeliverAt: time.Date(12000, 1, 1, 0, 0, 0, 0, time.UTC)})

	var err error
	l.group, err = app.SendGroup(ctx, message.Group{
		Parts: []message.Step{{To: message.Queue("first"), Message: message.Text("a")}, {To: message.Queue("second"), Message: message.Text("b")}},
		Then:  message.Step{To: results, Message: message.Text("then")},
	})
	require.NoError(t, err)
	l.done = app.Put(message.Queue("first"), message.Text("alone"))
	first := s.Worker(binding{Queue: "first"}, resultOf)
	apptest.Until(t, "a part and a message are done", func() bool {
		return statusOf(t, app, l.group).Done == 1 && statusOf(t, app, l.done).Result != nil
	})
	first.Stop()

	ids := app.PutAll(jobs, keyed("k", "dead"), keyed("k", "retry"), &message.Message{Key: "k", Priority: 5, Body: []byte("urgent")},
		&message.Message{ReplaceKey: "r", Body: []byte("held")})
	l.dead, l.held = ids[0], ids[3]
	worker := s.Worker(onJobs, func(ctx context.Context, m *message.Message) error {
		switch m.Text() {
		case "dead":
			return handlers.Permanent(errors.New("bad \xff"))
		case "retry":
			return handlers.RetryAfter(time.Hour, errBoom)
		}
		return untilCancelled(ctx, m)
	})
	app.AwaitCounts(jobsQ, counts{Waiting: 1, Running: 1, Delayed: 1, Dead: 1})
	worker.Crash()
	app.Put(jobs, &message.Message{ReplaceKey: "r", Body: []byte("draft")})
	l.unique = app.Put(jobs, &message.Message{UniqueKey: "u", Body: []byte("unique")})
	l.deduplicated = app.Put(jobs, &message.Message{DedupKey: "d", Body: []byte("once")})
	require.NoError(t, app.Admin().PutSchedule(ctx, "often", "@every 1s", message.Queue("ticks"), message.Text("tick")))
	app.Stop()
	return l
}

func resultOf(ctx context.Context, m *message.Message) error {
	return handlers.SetResult(ctx, message.Text("of "+m.Text()))
}

// requireWorks checks that what liveIn left behaves in s as it would have where it was made.
func (l livedIn) requireWorks(t *testing.T, s *store) {
	ctx, app := apptest.Context(t), s.App()
	odd := app.Browse(framework.Target{Destination: message.Queue("odd")}, framework.BrowseOptions{})
	require.Len(t, odd, 3)
	require.Equal(t, []any{l.odd, oddProperties, "\xfe", "\xfd", news}, []any{odd[0].ID, odd[0].Properties, odd[0].Type, odd[0].Key, odd[0].ReplyTo})
	require.True(t, bytes.Equal(bytes.Repeat([]byte{0xff, 0, 'x'}, 100_000), odd[0].Body))
	require.Equal(t, map[string]any{"\xff": int64(1)}, odd[2].Properties)

	red := app.Info(subscription("news.*", "red"))
	require.Equal(t, []any{true, int64(1), "color = 'red'", int64(1)}, []any{red.Paused, red.MaxDepth, red.Selector, red.Waiting})
	app.Create(subscription("news.*", "late"), framework.CreateOptions{})
	require.Equal(t, []string{"red", "blue"}, app.Texts(subscription("news.*", "late"), framework.Waiting))

	require.Equal(t, "of alone", statusOf(t, app, l.done).Result.Text())
	require.Equal(t, []any{framework.PhaseFailed, "bad \xff"}, []any{statusOf(t, app, l.dead).State, statusOf(t, app, l.dead).Error})
	require.Equal(t, framework.PhaseWaiting, statusOf(t, app, l.held).State)
	require.Equal(t, l.unique, app.Put(jobs, &message.Message{UniqueKey: "u"}))
	require.Equal(t, l.deduplicated, app.Put(jobs, &message.Message{DedupKey: "d"}))
	app.Put(jobs, &message.Message{ReplaceKey: "r", Body: []byte("final")})

	in := newInbox()
	s.Serve(jobsInOrder, in)
	got := apptest.Take(t, in, 4)
	require.Equal(t, []string{"held", "unique", "once", "final"}, textsOf(got))
	require.True(t, got[0].Redelivered)
	app.AwaitCounts(jobsQ, counts{Waiting: 1, Delayed: 1, Dead: 1, Acked: 4})
	counted(t, 1)(app.Admin().Expedite(ctx, jobsQ, framework.Selection{All: true}, framework.Bulk{}))
	got = apptest.Take(t, in, 2)
	require.Equal(t, []string{"retry", "urgent"}, textsOf(got))
	require.Equal(t, 2, got[0].Attempt)

	s.Worker(binding{Queue: "second"}, resultOf)
	s.Serve(binding{Queue: "results"}, in)
	require.Equal(t, "then", in.next(t).Text())
	var parts []string
	for result, err := range app.Results(ctx, l.group) {
		require.NoError(t, err)
		parts = append(parts, result.Text())
	}
	require.Equal(t, []string{"of a", "of b"}, parts)
	s.Serve(binding{Queue: "ticks"}, in)
	require.Equal(t, "tick", in.next(t).Text())
}

// withoutLastLine leaves out what tells of the source's workers.
func withoutLastLine(export string) string {
	return export[:strings.LastIndex(export, `{"kind":"end"`)]
}

func TestAMoveThroughEveryStoreGivesTheSameExportAndAllOfItWorks(t *testing.T) {
	alsoOnACluster(t, func(t *testing.T, source *store) {
		lived := liveIn(t, source)
		first := exportOf(t, source.App())
		stores := []*store{apptest.At(t, testserver.StartRedis(t).URL()), newFileStore(t)}
		if strings.Contains(t.Name(), "sqlite") {
			stores = slices.Insert(stores, 1, apptest.At(t, testserver.StartCluster(t, 3, 0).URL()))
		}
		export := first
		for _, s := range stores {
			app := s.App()
			require.Equal(t, 15, importInto(t, app, export).Messages)
			again := importInto(t, app, first)
			require.Equal(t, []int{0, 15}, []int{again.Messages, again.Skipped})
			export = exportOf(t, app)
			require.Equal(t, strings.Split(withoutLastLine(first), "\n"), strings.Split(withoutLastLine(export), "\n"))
		}
		for _, s := range stores {
			lived.requireWorks(t, s)
		}
	})
}

func TestExportKeepsTheOrderOfSendingAcrossStatesAndPriorities(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		rng, app := rand.New(rand.NewPCG(1, 2)), s.App()
		ms := make([]*message.Message, 5000)
		for i := range ms {
			if ms[i] = new(message.Message); i/500%2 == 0 {
				ms[i] = &message.Message{Priority: rng.IntN(10) - 4, Key: []string{"", "a", "b"}[rng.IntN(3)], Tenant: []string{"", "t"}[rng.IntN(2)]}
			}
			if rng.IntN(40) == 0 {
				ms[i].DeliverAt = time.Now().Add(time.Hour)
			}
		}
		for _, m := range ms {
			m.Body = bytes.Repeat([]byte{byte(rng.Uint32())}, rng.IntN(1<<rng.IntN(14)))
		}
		ids := app.PutAll(jobs, ms...)
		export := exportOf(t, app)
		require.Equal(t, ids, idsIn(export))
		require.True(t, export == exportOf(t, moved(t, app).App()), "the move changed something")
	})
}

func idsIn(export string) (ids []string) {
	for line := range strings.Lines(export) {
		if rest, ok := strings.CutPrefix(line, `{"kind":"message","id":"`); ok {
			ids = append(ids, rest[:26])
		}
	}
	return ids
}

func TestExportBesideWorkersHasEachLastingMessageOnceAndSaysItIsNoSnapshot(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.App()
		ids := app.PutTexts(jobs, numbers(3000)...)
		s.Worker(binding{Queue: "jobs", Concurrency: 8}, func(_ context.Context, m *message.Message) error {
			if m.ID[15]%2 == 0 {
				return handlers.Permanent(errBoom)
			}
			return handlers.RetryAfter(time.Hour, errBoom)
		})
		for range 3 {
			var out strings.Builder
			exported, err := app.Admin().Export(apptest.Context(t), &out, framework.ExportOptions{All: true})
			require.NoError(t, err)
			require.Equal(t, ids, idsIn(out.String()))
			require.Contains(t, exported.Changing, jobsQ)
			require.Contains(t, out.String(), `"changing":true`)
		}
	})
}

func TestExportOfSomeQueuesHasThoseAloneAndRefusesAnUnknownOrEmptyChoice(t *testing.T) {
	t.Parallel()
	s := newFileStore(t)
	lived, app := liveIn(t, s), s.App()
	for _, o := range []framework.ExportOptions{{}, {Targets: []framework.Target{{}}}, {All: true, Targets: []framework.Target{jobsQ}},
		{Targets: []framework.Target{jobsQ, {Destination: message.Queue("nope")}}}, {Targets: []framework.Target{{Destination: message.Topic("nope")}}}} {
		var out strings.Builder
		require.Error(t, errorOf(app.Admin().Export(apptest.Context(t), &out, o)))
		require.Empty(t, out.String())
	}

	export := exportOf(t, app, jobsQ)
	require.Len(t, idsIn(export), 7)
	for _, other := range []string{"news", "odd", "schedule", "group", "result"} {
		require.NotContains(t, export, other)
	}
	require.Equal(t, lived.deduplicated, moved(t, app, jobsQ).App().Put(jobs, &message.Message{DedupKey: "d"}))

	target := moved(t, app, framework.Target{Destination: message.Topic("news.us")}).App()
	target.Create(subscription("news.*", "late"), framework.CreateOptions{})
	require.Equal(t, []string{"blue"}, target.Texts(subscription("news.*", "late"), framework.Waiting))
	require.Len(t, idsIn(exportOf(t, app, subscription("news.*", "red"))), 1)
}

func TestWhatWaitsInAnOutboxMovesOnceAndADeadLetterIsStillAnnounced(t *testing.T) {
	t.Parallel()
	ctx, s := apptest.Context(t), newFileStore(t)
	s.Sharded = true
	app, outbox := s.App(), framework.Target{Destination: jobs, Subscription: "$outbox"}
	raw := s.Transport()
	defer raw.Close()
	notices := framework.Target{Destination: jobs, Subscription: "$dead."}
	for _, q := range []framework.Target{outbox, notices} {
		require.NoError(t, raw.(transports.Inspector).Configure(ctx, q, transports.Settings{Paused: new(true)}))
	}
	app.PutTexts(jobs, "forwarded", "waiting", "dead")
	worker := s.App()
	worker.OnDeadLetter(func(context.Context, *framework.StoredMessage) {})
	worker.OnMessage(jobsInOrder, func(ctx context.Context, m *message.Message) error {
		if m.Text() == "dead" {
			return handlers.Permanent(errBoom)
		}
		return handlers.SendOnAck(ctx, results, m)
	})
	worker.MustStart()
	app.AwaitCounts(jobsQ, counts{Acked: 2, Dead: 1})
	worker.Crash()
	// As if a forwarder had died between storing the first and acknowledging it.
	waiting, err := raw.(transports.Inspector).Browse(ctx, outbox, transports.Ready, nil, 10)
	require.NoError(t, err)
	require.Len(t, waiting, 2)
	app.PutTexts(results, "forwarded")
	var mark transports.Batch
	mark.Replace(transports.RecordKey{Shard: resultsQ.Shard(), Name: "forwarded/" + outbox.String()}, "", fmt.Append(nil, waiting[0].Position.Major, waiting[0].Position.Minor), 0)
	require.NoError(t, errorOf(raw.Commit(ctx, &mark)))
	require.Len(t, idsIn(exportOf(t, app, resultsQ)), 2)
	require.Len(t, idsIn(exportOf(t, app, jobsQ)), 2)

	target, announced := moved(t, app).App(apptest.ShortLease), make(chan string, 2)
	target.OnDeadLetter(func(_ context.Context, m *framework.StoredMessage) { announced <- m.Text() })
	target.OnMessage(onJobs, returning(nil))
	target.MustStart()
	require.Equal(t, "dead", apptest.Next(t, announced))
	target.AwaitCounts(resultsQ, counts{Waiting: 2})
	require.Equal(t, []string{"forwarded", "waiting"}, target.Texts(resultsQ, framework.Waiting))
}

// It runs alone and with no deadline: the race detector checks all that has come of a record at each read, which
// takes many seconds and holds up the garbage collector.
func TestTheLargestBodyAndAForeignEntrySurviveAMove(t *testing.T) {
	s := newFileStore(t)
	app, raw := s.App(), s.Transport()
	defer raw.Close()
	large := bytes.Repeat([]byte("0123456789abcde\n"), message.MaxBodyBytes/16)
	app.Put(jobs, message.Bytes(large))
	foreign := transports.Entry{ID: transports.ID{1}, Head: []byte("\x09?"), Body: []byte("raw")}
	require.NoError(t, errorOf(raw.Commit(apptest.Context(t), &transports.Batch{Appends: []transports.Append{{Shard: jobsQ.Shard(), Queues: []framework.Target{jobsQ}, Entries: []transports.Entry{foreign}}}})))

	target := apptest.At(t, testserver.StartRedis(t).URL()).App()
	require.NoError(t, errorOf(target.Admin().Import(t.Context(), strings.NewReader(exportOf(t, app)), framework.ImportOptions{})))
	got := target.Browse(jobsQ, framework.BrowseOptions{})
	require.True(t, bytes.Equal(large, got[0].Body))
	require.Equal(t, []any{foreign.ID.String(), true, "\x09?raw"}, []any{got[1].ID, got[1].Damaged, got[1].Text()})
}
