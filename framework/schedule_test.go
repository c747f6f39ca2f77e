package framework_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func TestAScheduleSendsOnceATickHoweverManyWorkersRunAndWhicheverDies(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		const period = 100 * time.Millisecond
		client, began := s.Client(), time.Now()
		client.Create(jobsQ, framework.CreateOptions{})
		var apps []*apptest.App
		for range 3 {
			app, m := s.App(), colored("red", "tick")
			app.Schedule("report", "@every "+period.String(), jobs, m)
			clear(m.Body) // it was copied
			app.MustStart()
			apps = append(apps, app)
		}
		for _, app := range apps {
			before := client.Counts(jobsQ).Waiting
			apptest.Until(t, "it ticks on", func() bool { return client.Counts(jobsQ).Waiting >= before+3 })
			app.Crash()
		}
		texts := client.Texts(jobsQ, framework.Waiting)
		assert.LessOrEqual(t, len(texts), int(time.Since(began)/period)+1)
		assert.Equal(t, []string{"tick"}, slices.Compact(texts))
	})
}

// rewindSchedule makes it look as if the schedule had last sent long ago.
func rewindSchedule(t *testing.T, app *apptest.App, name string, to time.Time) {
	t.Helper()
	require.NoError(t, errorOf(app.Link.Commit(t.Context(), &transports.Batch{Puts: []transports.Put{{
		Key:    transports.RecordKey{Shard: jobsQ.Shard(), Name: "schedule/" + name},
		Record: transports.Record{Version: "rewound", Value: strconv.AppendInt(nil, to.UnixNano(), 10)},
	}}})))
}

func schedules(t *testing.T, app *apptest.App) []framework.ScheduleInfo {
	t.Helper()
	infos, err := app.Admin().Schedules(apptest.Context(t))
	require.NoError(t, err)
	return infos
}

func TestAfterDowntimeOneMessageStandsForTheMissedTicks(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		client, began := s.Client(), time.Now()
		rewindSchedule(t, client, "leap", began.AddDate(-20, 0, 0))
		apps := []*apptest.App{s.App(), s.App()}
		for _, app := range apps {
			app.Schedule("leap", "0 12 29 2 *", jobs, message.Text("tick"))
			app.MustStart()
		}
		apptest.Until(t, "it has sent", func() bool { return schedules(t, client)[0].Next.After(began) })
		for _, app := range apps {
			app.Stop()
		}
		assert.Equal(t, counts{Waiting: 1}, client.Counts(jobsQ))
	})
}

func TestCronIsReadInUTCUnlessAZoneIsNamed(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.App()
		app.Schedule("kathmandu", "CRON_TZ=Asia/Kathmandu 0 9 29 2 *", jobs, message.Text("x"))
		app.MustStart()
		app.Schedule("utc", "30 0 9 29 2 *", jobs, message.Text("x"))
		var infos []framework.ScheduleInfo
		apptest.Until(t, "both have begun", func() bool {
			infos = schedules(t, app)
			return !infos[0].Next.IsZero() && !infos[1].Next.IsZero()
		})
		assert.Equal(t, "03:15:00", infos[0].Next.UTC().Format(time.TimeOnly))
		assert.Equal(t, "09:00:30", infos[1].Next.UTC().Format(time.TimeOnly))
		assert.Empty(t, storedQueues(t, app), "a first start is no tick")

		app.Stop() // while it runs, it would list the schedule again
		operator := s.Client()
		require.NoError(t, operator.Admin().ForgetSchedule(t.Context(), "utc"))
		assert.Len(t, schedules(t, operator), 1)
	})
}

func TestAScheduleThatIsDeclaredAsBeforeIsNotStoredAgain(t *testing.T) {
	t.Parallel()
	s, m := newFileStore(t), message.Text("x")
	m.Properties = map[string]any{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6, "g": 7, "h": 8, "i": 9}
	startAndExport := func() string {
		app := s.App()
		app.Schedule("rare", "0 9 29 2 *", jobs, m)
		app.MustStart()
		app.Stop()
		return exportOf(t, s.App())
	}
	first := startAndExport()
	require.Contains(t, first, "schedules/rare")
	for range 3 {
		require.Equal(t, first, startAndExport())
	}
}

func TestABadScheduleFailsStart(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, m := s.App(), message.Text("x")
		bad := []string{"", "* * *", "61 * * * *", "0 0 30 2 *", "@every 0s", "@every soon", "@sometimes", "TZ=UTC", "CRON_TZ=Nowhere/Town * * * * *", "*/0 * * * *"}
		for i, cron := range bad {
			app.Schedule(strconv.Itoa(i), cron, jobs, m)
		}
		app.Schedule("no message", "@hourly", message.Topic("a.*"), nil)
		app.Schedule("0", "@hourly", jobs, m)
		err := app.Start(t.Context())
		for i, cron := range bad {
			assert.ErrorContains(t, err, fmt.Sprintf(`schedule "%d": cron expression %q`, i, cron))
		}
		for _, want := range []string{"schedule name", "topic name", "message is nil", "used twice"} {
			assert.ErrorContains(t, err, want)
		}
	})
}

func TestWhenTheStoresClockIsSetBackIntervalsGoOnAndNoTimeOfDayComesTwice(t *testing.T) {
	for _, c := range []struct {
		cron      string
		setBack   time.Duration
		wait      time.Duration
		wantAfter int
	}{
		{"@every 1s", time.Hour, 10 * time.Second, 10},
		{"*/2 * * * *", time.Hour, 11 * time.Minute, 5},
		{"@every 2m", 5 * time.Second, time.Minute, 0},
		{"2 0 * * *", time.Hour, 2 * time.Hour, 0},
		{"1,2 0 * * *", time.Hour, 26 * time.Hour, 2},
		{"2 0 * * *", 365 * 24 * time.Hour, 25 * time.Hour, 1},
	} {
		apptest.InVirtualTime(t, func(t *testing.T, s *store) { // which begins at midnight
			// An App that takes the store's clock to be ahead stands for the time before it was set back.
			time.Sleep(400*24*time.Hour + 2*time.Minute + time.Second/2 - c.setBack)
			before := s.App(longLease)
			before.Link.Ahead.Store(int64(c.setBack))
			require.NoError(t, before.Admin().PutSchedule(t.Context(), "tick", c.cron, jobs, message.Text("x")))
			before.Create(jobsQ, framework.CreateOptions{})
			before.Stop()
			app := s.App(longLease)
			app.MustStart()
			time.Sleep(c.wait)
			assert.EqualValues(t, c.wantAfter, app.Counts(jobsQ).Waiting, "%s, set back %v", c.cron, c.setBack)
		})
	}
}

func TestAnIntervalStartsAfterTheStoresClockWasSetBack(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.App()
		app.Create(jobsQ, framework.CreateOptions{})
		rewindSchedule(t, app, "tick", time.Now().Add(time.Hour))
		app.Schedule("tick", "@every 20ms", jobs, message.Text("x"))
		app.MustStart()
		apptest.Until(t, "it ticks", func() bool { return app.Counts(jobsQ).Waiting >= 3 })
	})
}

func TestARunningScheduleIsListedAgainAfterRedisCameBackEmpty(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	app := apptest.At(t, server.URL()).App(apptest.ShortLease)
	app.Schedule("leap", "0 12 29 2 *", jobs, message.Text("x"))
	app.MustStart()
	app.Schedule("new-year", "@yearly", results, message.Text("x"))
	var infos []framework.ScheduleInfo
	listed := func() bool {
		infos = schedules(t, app)
		return len(infos) == 2 && !infos[0].Next.IsZero() && !infos[1].Next.IsZero()
	}
	apptest.Until(t, "both are listed", listed)
	before := infos
	require.NoError(t, server.Client().FlushAll(t.Context()).Err())
	apptest.Until(t, "both are listed again", listed)
	for i := range infos {
		before[i].Last = infos[i].Last // it has started again
	}
	assert.Equal(t, before, infos)
	assert.Empty(t, storedQueues(t, app), "nothing was due")
}

func TestATickIsSentThoughTheStoreHasJustLostItsRecord(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		app := s.App(longLease)
		app.Schedule("tick", "2 0 * * *", jobs, message.Text("x"))
		app.MustStart()
		time.Sleep(2*time.Minute - time.Second)
		lost := transports.Put{Key: transports.RecordKey{Shard: jobsQ.Shard(), Name: "schedule/tick"}}
		require.NoError(t, errorOf(app.Link.Commit(t.Context(), &transports.Batch{Puts: []transports.Put{lost}})))
		time.Sleep(5 * time.Minute)
		assert.Equal(t, counts{Waiting: 1}, app.Counts(jobsQ))
	})
}
