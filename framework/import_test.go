package framework_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
)

// written gives a record for each text, to jobs and results in turn.
func written(texts ...string) string {
	var lines strings.Builder
	for i, text := range texts {
		fmt.Fprintf(&lines, "{\"destination\": %q, \"body\": %q, \"properties\": {\"a\": 1, \"b\": 2}}\n", []string{"jobs", "results"}[i%2], text)
	}
	return lines.String()
}

func tryImport(t *testing.T, app *apptest.App, r io.Reader) (framework.Imported, error) {
	return app.Admin().Import(apptest.Context(t), r, framework.ImportOptions{})
}

func everyOther(texts []string) (some []string) {
	for i := 0; i < len(texts); i += 2 {
		some = append(some, texts[i])
	}
	return some
}

func TestAnInterruptedImportRunsAgainAndStoresNothingTwiceThoughWorkersHaveTakenSome(t *testing.T) {
	source, texts := newFileStore(t).App(), numbers(4600)
	importInto(t, source, written(texts...))
	for name, input := range map[string]string{"exported": exportOf(t, source), "written": written(texts...)} {
		t.Run(name, func(t *testing.T) {
			alsoOnACluster(t, func(t *testing.T, s *store) {
				app, in := s.App(), newInbox()
				first, err := tryImport(t, app, io.MultiReader(strings.NewReader(input[:len(input)/3]), iotest.ErrReader(errBoom)))
				require.ErrorIs(t, err, errBoom)
				require.Equal(t, 1000, first.Messages)
				s.Serve(jobsInOrder, in)
				got := in.texts(t, 500)

				outcomes := make(chan framework.Imported, 2)
				for range cap(outcomes) {
					other := s.App()
					go func() {
						imported, _ := tryImport(t, other, strings.NewReader(input))
						outcomes <- imported
					}()
				}
				both := apptest.Take(t, outcomes, 2)
				require.Equal(t, []int{3600, 5600}, []int{both[0].Messages + both[1].Messages, both[0].Skipped + both[1].Skipped})
				require.Equal(t, everyOther(texts), append(got, in.texts(t, 1800)...))
				app.AwaitCounts(jobsQ, counts{Acked: 2300})
				require.Equal(t, framework.Imported{Skipped: 4600, Kept: strings.Count(input, `"kind":"queue"`)}, importInto(t, app, input))
				require.Equal(t, counts{Waiting: 2300}, app.Counts(resultsQ))
			})
		})
	}
}

func TestAMessageWithAnIDIsKnownByThatWhateverElseItsInputHolds(t *testing.T) {
	t.Parallel()
	s := newFileStore(t)
	source, target := s.App(), newFileStore(t).App()
	ids := source.PutTexts(jobs, "a", "b")
	require.Equal(t, framework.Imported{Queues: 1, Skipped: 2}, importInto(t, source, exportOf(t, source)), "they are in their queue")
	importInto(t, target, exportOf(t, source))
	counted(t, 2)(target.Admin().Purge(apptest.Context(t), jobsQ, framework.Selection{All: true}, framework.Bulk{}))

	require.NoError(t, source.Cancel(apptest.Context(t), ids[0]))
	source.PutTexts(jobs, "c")
	later := exportOf(t, source)
	require.Equal(t, framework.Imported{Messages: 1, Skipped: 1, Kept: 1}, importInto(t, target, later))
	again, err := target.Admin().Import(apptest.Context(t), strings.NewReader(later), framework.ImportOptions{Name: "again"})
	require.NoError(t, err)
	require.Equal(t, framework.Imported{Queues: 1, Messages: 1, Skipped: 1}, again)
	require.Equal(t, []string{"c", "b"}, target.Texts(jobsQ, framework.Waiting))

	replayed := fmt.Sprintf("{\"id\": %q, \"destination\": \"results\", \"body\": \"x\"}\n", ids[0])
	importInto(t, target, replayed)
	require.Equal(t, framework.Imported{Messages: 1, Skipped: 1}, importInto(t, target, replayed+replayed), "a replay repeats an id")
	require.Equal(t, framework.PhaseWaiting, statusOf(t, target, target.Browse(resultsQ, framework.BrowseOptions{})[0].ID).State)
}

func TestIDsOfAnotherSystemThatDifferOnlyAtTheirEndStayApart(t *testing.T) {
	t.Parallel()
	app, input := newFileStore(t).App(), ""
	for _, last := range "123" {
		input += fmt.Sprintf(`{"id": "01JABCDEFGHJKMNPQRSTVWXYZ%c", "destination": "jobs", "body": "%[1]c"}`+"\n", last)
	}
	require.Equal(t, framework.Imported{Messages: 3}, importInto(t, app, input))
	require.Equal(t, framework.Imported{Skipped: 3}, importInto(t, app, input))
	require.NoError(t, app.Cancel(apptest.Context(t), app.Browse(jobsQ, framework.BrowseOptions{})[1].ID))
	require.Equal(t, []string{"1", "3"}, app.Texts(jobsQ, framework.Waiting))
}

func TestExportsInOneInputStoreWhatTheyShareOnce(t *testing.T) {
	alsoOnACluster(t, func(t *testing.T, s *store) {
		source, target := newFileStore(t).App(), s.App()
		source.PutTexts(jobs, "a", "b")
		both := exportOf(t, source)
		source.PutTexts(jobs, "c")
		both += exportOf(t, source)
		require.Equal(t, framework.Imported{Queues: 1, Messages: 3, Skipped: 2, Kept: 1}, importInto(t, target, both))
		require.Equal(t, framework.Imported{Skipped: 5, Kept: 2}, importInto(t, target, both))
		require.Equal(t, []string{"a", "b", "c"}, target.Texts(jobsQ, framework.Waiting))
	})
}

func TestImportReplacesNoSettingAndSaysWhatItPausedOrLeft(t *testing.T) {
	t.Parallel()
	ctx, source, target := apptest.Context(t), newFileStore(t).App(), newFileStore(t).App()
	set := func(app *apptest.App, n int64) {
		app.Create(resultsQ, framework.CreateOptions{MaxDepth: &n})
		app.Create(framework.Target{Destination: news}, framework.CreateOptions{Retain: new(time.Duration(n) * time.Hour)})
		require.NoError(t, app.Admin().PutSchedule(ctx, "s", fmt.Sprintf("@every %dh", n), jobs, message.Text("tick")))
	}
	set(source, 1)
	set(target, 2)
	importInto(t, source, `{"kind": "queue", "queue": "jobs", "paused": true}`)
	export, before := exportOf(t, source), exportOf(t, target)
	require.ErrorContains(t, errorOf(tryImport(t, target, strings.NewReader(export))), "line 3: queue:results has the depth limit 2 here, and 1 in the input")
	require.Equal(t, before, exportOf(t, target))

	target.Create(resultsQ, framework.CreateOptions{MaxDepth: new(int64(1))})
	imported, err := tryImport(t, target, strings.NewReader(export))
	require.ErrorContains(t, err, "line 4: topic:news has the retention 2h0m0s here, and 1h0m0s in the input")
	require.Equal(t, framework.Imported{Queues: 2, Paused: 1}, imported)

	target.Create(framework.Target{Destination: news}, framework.CreateOptions{Retain: new(time.Hour)})
	require.Equal(t, framework.Imported{Kept: 3}, importInto(t, target, export), "two queues and the schedule")
	require.Equal(t, "@every 2h", schedules(t, target)[0].Cron)
}

func TestWrittenRecordsAreKnownByAllOfTheirInputUpToThem(t *testing.T) {
	alsoOnACluster(t, func(t *testing.T, s *store) {
		app := s.App()
		require.Equal(t, framework.Imported{Messages: 3}, importInto(t, app, written("a", "a", "a")))
		require.Equal(t, framework.Imported{Skipped: 3}, importInto(t, app, "\ufeff[\r\n"+strings.Replace(written("a", "a", "a"), "\n", ",\r\n\r\n", 2)+"]"))
		require.Equal(t, framework.Imported{Skipped: 3, Messages: 1}, importInto(t, app, written("a", "a", "a", "b")), "it continues the first")
		require.Equal(t, framework.Imported{Messages: 2}, importInto(t, app, written("a", "c")), "it only begins alike")
		again, err := app.Admin().Import(apptest.Context(t), strings.NewReader(written("a", "c")), framework.ImportOptions{Name: "again"})
		require.NoError(t, err)
		require.Equal(t, framework.Imported{Messages: 2}, again)
	})
}

func TestWrittenRecordsAreSentAsAProgramWouldSendThem(t *testing.T) {
	t.Parallel()
	app := newFileStore(t).App()
	app.Create(subscription("news", "red"), framework.CreateOptions{Selector: new("color = 'red'")})
	require.Equal(t, framework.Imported{Messages: 4, Duplicates: 1, Unrouted: 1}, importInto(t, app, `
		{"destination": "jobs", "body": {"n": 12345678901234567890, "s": [1.0]}, "dedup_key": "d", "properties": {"i": 1, "f": 1.0}}
		{"destination": "jobs", "body": "repeat", "dedup_key": "d"}
		{"destination": "queue:jobs", "body_base64": "/w==", "priority": -1, "key": null}
		{"destination": "jobs", "body": "later", "deliver_at": "2999-01-01T00:00:00+01:00"}
		{"destination": "topic:news", "body": "red", "properties": {"color": "red"}}
		{"destination": "topic:news", "body": "plain"}`))
	got := app.Browse(jobsQ, framework.BrowseOptions{})
	require.Equal(t, []any{`{"n":12345678901234567890,"s":[1.0]}`, message.ContentTypeJSON, map[string]any{"i": int64(1), "f": 1.0}},
		[]any{got[0].Text(), got[0].ContentType, got[0].Properties})
	require.Equal(t, []any{"\xff", message.ContentTypeBytes}, []any{got[1].Text(), got[1].ContentType})
	require.Equal(t, counts{Waiting: 2, Delayed: 1}, app.Counts(jobsQ))
	require.Equal(t, []string{"red"}, app.Texts(subscription("news", "red"), framework.Waiting))
}

func TestWrittenRecordsWaitAtADepthLimitAndExportedOnesPassIt(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, in, texts := s.App(), newInbox(), numbers(60)
		app.Create(jobsQ, framework.CreateOptions{MaxDepth: new(int64(5))})
		ctx, cancel := context.WithCancel(apptest.Context(t))
		stopped := apptest.Async(func() error {
			return errorOf(app.Admin().Import(ctx, strings.NewReader(written(texts...)), framework.ImportOptions{}))
		})
		app.AwaitCounts(jobsQ, counts{Waiting: 5})
		cancel()
		require.Error(t, apptest.Next(t, stopped))
		app.Create(jobsQ, framework.CreateOptions{MaxDepth: new(int64(2))})
		require.Equal(t, counts{Waiting: 5}, moved(t, app).App().Counts(jobsQ))

		s.Serve(jobsInOrder, in)
		importInto(t, app, written(texts...))
		require.Equal(t, everyOther(texts), in.texts(t, 30))
		require.Equal(t, counts{Waiting: 30}, app.Counts(resultsQ))
	})
}

func TestAnImportKeepsOneNoteHoweverManyStepsADepthLimitMakes(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s, input := apptest.At(t, server.URL()), written(numbers(40)...)
	app := s.App()
	app.Create(jobsQ, framework.CreateOptions{MaxDepth: new(int64(2))})
	s.Serve(jobsInOrder, newInbox())
	require.Equal(t, framework.Imported{Messages: 40}, importInto(t, app, input))
	require.Len(t, server.Client().Keys(t.Context(), "*|import/*/*|value").Val(), 1)
	require.Equal(t, framework.Imported{Skipped: 40}, importInto(t, app, input))
}

func TestAnExportThatIsCutAnywhereIsRefused(t *testing.T) {
	t.Parallel()
	source, target := newFileStore(t).App(), newFileStore(t).App()
	source.PutTexts(jobs, "a", "b")
	export := strings.TrimSpace(exportOf(t, source))
	for cut := 1; cut < len(export); cut++ {
		require.ErrorIs(t, errorOf(tryImport(t, target, strings.NewReader(export[:cut]))), framework.ErrCutShort, export[:cut])
	}
	require.Equal(t, 2, importInto(t, target, export).Messages)
}

func TestImportKeepsAnotherSelectorAndNeedsASubscriptionForItsCopies(t *testing.T) {
	t.Parallel()
	source, target := newFileStore(t).App(), newFileStore(t).App()
	source.Create(subscription("news", "s"), framework.CreateOptions{Selector: new("color = 'red'")})
	source.Put(news, colored("red", "x"))
	lines := strings.SplitAfter(exportOf(t, source), "\n")
	require.ErrorContains(t, errorOf(tryImport(t, target, strings.NewReader(lines[2]))), `line 1: topic:news has no subscription "s"`)
	target.Create(subscription("news", "s"), framework.CreateOptions{})
	require.ErrorContains(t, errorOf(tryImport(t, target, strings.NewReader(strings.Join(lines, "")))), `line 2: topic:news@s has the selector "" here`)
	require.Equal(t, counts{}, target.Counts(subscription("news", "s")))
}

func TestAnImportSaysSoIfTheStoreLosesWhatItHadStored(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	app, input, flushed := apptest.At(t, server.URL()).App(), written(numbers(3000)...), false
	_, err := app.Admin().Import(apptest.Context(t), strings.NewReader(input), framework.ImportOptions{Progress: func(int) {
		if !flushed {
			flushed = server.Client().FlushAll(t.Context()).Err() == nil
		}
	}})
	require.ErrorContains(t, err, "the store has lost its latest writes")
	require.Equal(t, framework.Imported{Messages: 3000}, importInto(t, app, input))
}

func TestAnExportThatAnACLRefusesNamesTheCommandAndHasNoLastLine(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	app := apptest.At(t, server.URL()).App()
	importInto(t, app, `{"destination": "jobs", "body": "a", "dedup_key": "k"}`)
	require.NoError(t, server.Client().Do(t.Context(), "ACL", "SETUSER", "default", "-pexpiretime").Err())
	var out strings.Builder
	require.ErrorContains(t, errorOf(app.Admin().Export(apptest.Context(t), &out, framework.ExportOptions{All: true})), "add +pexpiretime to the ACL")
	require.ErrorIs(t, errorOf(tryImport(t, newFileStore(t).App(), strings.NewReader(out.String()))), framework.ErrCutShort)
}

func TestAStoreForgetsAnImportAfterAWeek(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app := s.App()
		importInto(t, app, written("a"))
		time.Sleep(7*24*time.Hour - time.Minute)
		require.Equal(t, framework.Imported{Skipped: 1}, importInto(t, app, written("a")))
		time.Sleep(2 * time.Minute)
		require.Equal(t, framework.Imported{Messages: 1}, importInto(t, app, written("a")))
	})
}
