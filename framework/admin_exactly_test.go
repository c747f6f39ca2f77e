package framework_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

type bulkCall func(context.Context, framework.Target, framework.Selection, framework.Bulk) (int, error)

func TestNoChangeTakesAnEmptySelectionForAll(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		bury(t, s, message.Text("dead"))
		app, admin := s.Client(), s.Client().Admin()
		app.PutAll(jobs, message.Text("ready"), delayed(time.Hour, "delayed"))
		for _, call := range []bulkCall{admin.Purge, admin.DropDead, admin.RetryDead, admin.Expedite} {
			for _, empty := range []framework.Selection{{}, {IDs: []string{}}, {Selector: " "}, {Cause: "\n"}} {
				assert.ErrorIs(t, errorOf(call(t.Context(), jobsQ, empty, framework.Bulk{})), framework.ErrNoSelection)
			}
			counted(t, 0)(call(t.Context(), jobsQ, framework.Selection{IDs: []string{}, Selector: "TRUE"}, framework.Bulk{}))
			counted(t, 0)(call(t.Context(), jobsQ, everything, framework.Bulk{Preview: &framework.Preview{}}))
		}
		assert.Equal(t, counts{Waiting: 1, Delayed: 1, Dead: 1}, app.Counts(jobsQ))
	})
}

func TestACauseDropsOnlyItself(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		gone, busy := message.Text("provider answered HTTP 410"), message.Text("provider answered HTTP 503")
		bury(t, s, gone, busy, busy, gone, busy)
		admin := s.Client().Admin()
		causes, _, err := admin.DeadCauses(t.Context(), jobsQ, framework.Selection{}, 0)
		require.NoError(t, err)
		require.Len(t, causes, 2)
		assert.Equal(t, []any{busy.Text(), 3, gone.Text(), 2}, []any{causes[0].Cause, causes[0].Count, causes[1].Cause, causes[1].Count})
		counted(t, 2)(admin.DropDead(t.Context(), jobsQ, framework.Selection{Cause: gone.Text()}, framework.Bulk{}))
		counted(t, 3)(admin.DropDead(t.Context(), jobsQ, framework.Selection{Cause: "provider answered HTTP #"}, framework.Bulk{}))
	})
}

func TestNoChangeFallsBackOnACoveringPattern(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, admin, ctx := s.Client(), s.Client().Admin(), apptest.Context(t)
		paid, wide := subscription("billing.paid", "audit"), subscription("billing.*", "audit")
		app.Create(paid, framework.CreateOptions{})
		app.Create(wide, retain(time.Hour))
		app.PutTexts(paid.Destination, "a")
		counted(t, 1)(admin.Delete(ctx, paid))

		errs := []error{
			errorOf(admin.Delete(ctx, paid)), admin.Pause(ctx, paid), admin.Resume(ctx, paid), errorOf(admin.Receiver(ctx, paid, "")),
			errorOf(admin.Move(ctx, paid, jobsQ, framework.Bulk{})), errorOf(admin.Move(ctx, wide, paid, framework.Bulk{})),
			errorOf(admin.Replay(ctx, paid, time.Time{}, framework.Bulk{})),
		}
		for _, call := range []bulkCall{admin.Purge, admin.DropDead, admin.RetryDead, admin.Expedite} {
			errs = append(errs, errorOf(call(ctx, paid, everything, framework.Bulk{})))
		}
		for i, err := range errs {
			assert.ErrorIs(t, err, framework.ErrNotFound, "call %d", i)
		}
		assert.Equal(t, []any{wide, int64(1)}, []any{app.Info(paid).Target(), app.Info(paid).Waiting}, "reading still finds it")
	})
}

// previewOf makes a dry run, and passes its Preview through text as a form would.
func previewOf(t *testing.T, want int, call func(framework.Bulk) (int, error)) *framework.Preview {
	t.Helper()
	var shown, confirmed framework.Preview
	counted(t, want)(call(framework.Bulk{DryRun: true, Preview: &shown}))
	require.Equal(t, want, shown.Count)
	text, err := shown.MarshalText()
	require.NoError(t, err)
	require.NoError(t, confirmed.UnmarshalText(text))
	return &confirmed
}

func TestAConfirmedChangeTouchesOnlyWhatItsPreviewCounted(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, admin, ctx := s.Client(), s.Client().Admin(), apptest.Context(t)
		app.PutTexts(jobs, "dies later", "a", "b")
		receiver := app.Attach(onJobs)
		early := receive(t, receiver)
		for range 2 {
			require.NoError(t, receive(t, receiver).Fail(ctx, handlers.Permanent(errBoom)))
		}
		drop := func(b framework.Bulk) (int, error) { return admin.DropDead(ctx, jobsQ, everything, b) }
		shown := previewOf(t, 2, drop)
		died := time.Now()
		apptest.Until(t, "the clock moves on", func() bool { return time.Since(died) > 5*time.Millisecond })
		require.NoError(t, early.Fail(ctx, handlers.Permanent(errBoom)))
		counted(t, 2)(drop(framework.Bulk{Preview: shown}))
		counted(t, 0)(drop(framework.Bulk{Preview: shown}))
		assert.Equal(t, []string{"dies later"}, app.Texts(jobsQ, framework.Dead))
		require.NoError(t, receiver.Close())

		for _, call := range []func(framework.Bulk) (int, error){
			func(b framework.Bulk) (int, error) { return admin.Purge(ctx, resultsQ, everything, b) },
			func(b framework.Bulk) (int, error) { return admin.Move(ctx, resultsQ, jobsQ, b) },
		} {
			first := app.PutTexts(results, "a", "b")[0]
			shown := previewOf(t, 2, call)
			require.NoError(t, app.Cancel(ctx, first))
			app.Put(results, &message.Message{Priority: 5, Body: []byte("later")})
			counted(t, 1)(call(framework.Bulk{Preview: shown}))
			assert.Equal(t, []string{"later"}, app.Texts(resultsQ, framework.Waiting))
			counted(t, 1)(admin.Purge(ctx, resultsQ, everything, framework.Bulk{}))
		}
	})
}

func TestAConfirmedChangeLeavesWhatWasRunningAtItsPreview(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, admin, ctx := s.Client(), s.Client().Admin(), apptest.Context(t)
		purge := func(b framework.Bulk) (int, error) { return admin.Purge(ctx, jobsQ, everything, b) }
		move := func(b framework.Bulk) (int, error) { return admin.Move(ctx, jobsQ, resultsQ, b) }
		previewWhileOneRuns := func(key string, call func(framework.Bulk) (int, error)) framework.Bulk {
			app.Put(jobs, keyed(key, "running"))
			receiver := app.Attach(onJobs)
			receive(t, receiver)
			require.NoError(t, admin.Pause(ctx, jobsQ))
			app.Put(jobs, keyed(key, "shown"))
			shown := previewOf(t, 1, call)
			require.NoError(t, receiver.Close())
			require.NoError(t, admin.Resume(ctx, jobsQ))
			app.AwaitCounts(jobsQ, counts{Waiting: 2})
			return framework.Bulk{Preview: shown}
		}
		for _, call := range []func(framework.Bulk) (int, error){purge, move} {
			counted(t, 1)(call(previewWhileOneRuns("", call)))
			assert.Equal(t, []string{"running"}, app.Texts(jobsQ, framework.Waiting))
			counted(t, 1)(purge(framework.Bulk{}))
		}
		assert.ErrorIs(t, errorOf(move(previewWhileOneRuns("k", move))), framework.ErrChanged)
		assert.Equal(t, []string{"shown"}, app.Texts(resultsQ, framework.Waiting))
	})
}

func TestAConfirmedDeleteAsksAgainIfMoreHasCome(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, admin, ctx, mail := s.Client(), s.Client().Admin(), apptest.Context(t), subscription("news", "mail")
		app.Create(mail, retain(time.Hour))
		remove := func(b framework.Bulk) (int, error) { return admin.DeleteWith(ctx, newsAll, b) }
		end := func(b framework.Bulk) (int, error) { return admin.EndRetention(ctx, news, b) }
		shownEmpty, shownUnretained := previewOf(t, 0, remove), previewOf(t, 0, end)
		app.PutTexts(news, "a", "b")
		assert.ErrorIs(t, errorOf(remove(framework.Bulk{Preview: shownEmpty})), framework.ErrChanged)
		assert.ErrorIs(t, errorOf(end(framework.Bulk{Preview: shownUnretained})), framework.ErrChanged)

		shown := previewOf(t, 2, remove)
		assert.Equal(t, 2, shown.Retained)
		app.Create(subscription("news", "late"), framework.CreateOptions{})
		assert.ErrorIs(t, errorOf(remove(framework.Bulk{Preview: shown})), framework.ErrChanged)

		app.Create(framework.Target{Destination: message.Topic("news.eu")}, retain(time.Hour))
		app.PutTexts(message.Topic("news.eu"), "kept")
		counted(t, 2)(end(framework.Bulk{Preview: previewOf(t, 2, end)}))
		counted(t, 4)(remove(framework.Bulk{Preview: previewOf(t, 4, remove)}))
		retentions, err := admin.Retentions(ctx)
		require.NoError(t, err)
		assert.Equal(t, []framework.Retention{{Topic: message.Topic("news.eu"), For: time.Hour, Messages: 1}}, retentions)
	})
}

func TestARetriedDeadLetterRunsThoughItsTimeHasPassed(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app := s.Client()
		app.Put(jobs, &message.Message{ExpiresAt: time.Now().Add(time.Minute)})
		receiver := app.Attach(onJobs)
		require.NoError(t, receive(t, receiver).Fail(t.Context(), handlers.Permanent(errBoom)))
		time.Sleep(2 * time.Minute)
		counted(t, 1)(app.Admin().RetryDead(t.Context(), jobsQ, everything, framework.Bulk{}))
		assert.Zero(t, receive(t, receiver).ExpiresAt)
	})
}

func TestAPacedRetryTakesANewPaceAndDoesNotBurstAfterAStall(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app := s.Client()
		app.PutTexts(jobs, numbers(60)...)
		var rate atomic.Int64
		rate.Store(10)
		began, at := time.Now(), map[int]time.Duration{}
		counted(t, 60)(app.Admin().Purge(t.Context(), jobsQ, everything, framework.Bulk{
			Pace: func() float64 { return float64(rate.Load()) },
			Progress: func(done int) {
				switch at[done] = time.Since(began); done {
				case 10:
					time.Sleep(time.Minute)
				case 30:
					rate.Store(1)
				}
			},
		}))
		assert.Equal(t, 1900*time.Millisecond, at[30]-at[11])
		assert.Equal(t, 30*time.Second, at[60]-at[30])
	})
}

func TestRemovingAMessageFreesItsDedupKey(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		s.Sharded = true
		app, ctx := s.Client(), apptest.Context(t)
		app.Create(subscription("news", "mail"), retain(time.Hour))
		cancel := func(id string) { require.NoError(t, app.Cancel(ctx, id)) }
		for i, c := range []struct {
			to     message.Destination
			remove func(id string)
		}{
			{jobs, cancel},
			{news, cancel},
			{jobs, func(string) { counted(t, 2)(app.Admin().Purge(ctx, jobsQ, everything, framework.Bulk{})) }},
			{jobs, func(string) { counted(t, 2)(app.Admin().Delete(ctx, jobsQ)) }},
			{jobs, func(id string) {
				counted(t, 2)(app.Admin().Move(ctx, jobsQ, resultsQ, framework.Bulk{}))
				cancel(id)
			}},
		} {
			m := &message.Message{DedupKey: fmt.Sprint(i)}
			sent, err := app.SendAndReport(ctx, c.to, m, m)
			require.NoError(t, err)
			require.Equal(t, []framework.Sent{{ID: sent[0].ID}, {ID: sent[0].ID, Duplicate: true}}, sent)
			c.remove(sent[0].ID)
			again, err := app.SendAndReport(ctx, c.to, m)
			require.NoError(t, err)
			assert.False(t, again[0].Duplicate, "case %d", i)
			assert.Len(t, app.Trace(again[0].ID).Current, 1)
		}
		counted(t, 1)(app.Admin().EndRetention(ctx, news, framework.Bulk{DryRun: true}))
	})
}

func TestCancelKeepsTheDedupKeyIfAnotherSubscriptionHasHadItsCopy(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, ctx := s.Client(), apptest.Context(t)
		app.Create(subscription("news", "audit"), framework.CreateOptions{})
		receiver := app.Attach(binding{Topic: "news", Subscription: "mail"})
		for key, inMail := range map[string]func(*framework.Delivery) error{
			"acknowledged": func(d *framework.Delivery) error { return d.Ack(ctx) },
			"dead":         func(d *framework.Delivery) error { return d.Fail(ctx, handlers.Permanent(errBoom)) },
		} {
			m := &message.Message{DedupKey: key}
			id := app.Put(news, m)
			require.NoError(t, inMail(receive(t, receiver)))
			require.NoError(t, app.Cancel(ctx, id))
			again, err := app.SendAndReport(ctx, news, m)
			require.NoError(t, err)
			assert.Equal(t, []framework.Sent{{ID: id, Duplicate: true}}, again, key)
		}
	})
}

func TestASendSaysIfItWasUnroutedOrIsInDoubt(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.Client()
		sent, err := app.SendAndReport(t.Context(), news, message.Text("x"))
		require.NoError(t, err)
		assert.True(t, sent[0].Unrouted)

		app.Create(jobsQ, maxDepth(1))
		app.PutTexts(jobs, "fills it")
		_, err = app.Send(apptest.Within(t, brief), jobs, message.Text("x"))
		assert.ErrorIs(t, err, framework.ErrFull)
		assert.NotErrorIs(t, err, framework.ErrUnconfirmed)

		app.Link.Cut()
		sent, err = app.SendAndReport(apptest.Within(t, brief), results, message.Text("x"))
		require.ErrorIs(t, err, framework.ErrUnconfirmed)
		assert.Len(t, sent[0].ID, 26)
	})
}

func TestAPurgeThatGetsNoAnswerSaysHowManyAreInDoubt(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.App()
		app.PutTexts(jobs, "a", "b")
		app.Link.Refuse.Store(new(func(*transports.Batch) error { return transports.ErrUnreachable }))
		purged, err := app.Admin().Purge(t.Context(), jobsQ, everything, framework.Bulk{})
		assert.Zero(t, purged)
		assert.ErrorIs(t, err, framework.ErrUnconfirmed)
		assert.ErrorContains(t, err, "a change to 2 more messages got no answer")
	})
}

func TestCancelSaysWhichCopiesWent(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, mail, audit := s.Client(), subscription("news", "mail"), subscription("news", "audit")
		app.Create(audit, framework.CreateOptions{})
		receiver := app.Attach(binding{Topic: "news", Subscription: "mail"})
		id := app.Put(news, message.Text("x"))
		receive(t, receiver)
		got, err := app.Admin().Cancel(t.Context(), id)
		require.ErrorIs(t, err, framework.ErrRunning)
		assert.ErrorContains(t, err, "removed from topic:news@audit, but it is running in topic:news@mail")
		assert.Equal(t, framework.Cancellation{Waiting: 1, Removed: []framework.Target{audit}, Running: []framework.Target{mail}}, got)
		assert.ErrorIs(t, app.Cancel(t.Context(), id), framework.ErrRunning)
	})
}

func TestASelectorThatAWorkerWouldPutBackIsRefused(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, mail := s.Client(), subscription("news", "mail")
		worker := s.Serve(binding{Topic: "news", Subscription: "mail", Selector: "a = 1"}, newInbox())
		require.ErrorIs(t, app.Admin().Create(t.Context(), mail, framework.CreateOptions{Selector: new(""), MaxDepth: new(int64(5))}), framework.ErrInUse)
		assert.Equal(t, []any{"a = 1", int64(0)}, []any{app.Info(mail).Selector, app.Info(mail).MaxDepth})
		app.Create(mail, framework.CreateOptions{Selector: new("a = 1")})
		worker.Stop()
		app.Create(mail, framework.CreateOptions{Selector: new("")})
		assert.Empty(t, app.Info(mail).Selector)
	})
}

func TestRunReportsAnotherGoroutinesShutdownAndAdminIsThenClosed(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, in := s.App(), newInbox()
		app.OnMessage(onJobs, in.then(untilCancelled))
		ran := apptest.Async(func() error { return app.Run(t.Context()) })
		id := app.Put(jobs, message.Text("x"))
		in.next(t)
		require.Error(t, app.Shutdown(apptest.Within(t, brief)))
		assert.ErrorAs(t, apptest.Next(t, ran), new(*framework.ShutdownError))

		admin := app.Admin()
		for i, err := range []error{
			errorOf(admin.List(t.Context())), errorOf(admin.Doctor(t.Context())), errorOf(admin.Trace(t.Context(), id, false)),
			admin.Pause(t.Context(), jobsQ), app.Cancel(t.Context(), id), errorOf(admin.Tail(t.Context(), jobs, "")),
		} {
			assert.ErrorIs(t, err, framework.ErrClosed, "call %d", i)
		}
	})
}
