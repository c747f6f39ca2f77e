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
	"github.com/onmessage/onmessage/internal/apptest"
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

		require.NoError(t, app.Admin().ForgetSchedule(t.Context(), "utc"))
		assert.Len(t, schedules(t, app), 1)
	})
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
