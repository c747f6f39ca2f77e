package framework_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const interleaved = "report"

var interleavedMark = transports.RecordKey{Shard: jobsQ.Shard(), Name: "schedule/" + interleaved}

// interrupter has other run in the midst of what app does to the schedule.
type interrupter func(app *apptest.App, other func())

// atEveryStep runs test again and again, with the interruption one read or write later each time, until it comes too
// late. It does so on a store with one shard, and on one with many.
func atEveryStep(t *testing.T, name string, test func(*testing.T, *store, interrupter)) {
	for _, sharded := range []bool{false, true} {
		for step, reached := int64(1), true; reached; step++ {
			var steps atomic.Int64
			t.Run(fmt.Sprintf("%s/sharded=%t/step %d", name, sharded, step), func(t *testing.T) {
				apptest.InVirtualTime(t, func(t *testing.T, s *store) {
					s.Sharded = sharded
					test(t, s, func(app *apptest.App, other func()) {
						beforeEachStep(app, func() {
							if steps.Add(1) == step {
								other()
							}
						})
					})
				})
			})
			reached = steps.Load() >= step
			require.True(t, reached || step > 2, "%s was hardly interrupted", name)
		}
	}
}

func beforeEachStep(app *apptest.App, step func()) {
	ofSchedule := func(key transports.RecordKey) bool { return strings.HasSuffix(key.Name, "/"+interleaved) }
	app.Link.BeforeRead.Store(new(func(key transports.RecordKey) {
		if ofSchedule(key) {
			step()
		}
	}))
	app.Link.Refuse.Store(new(func(b *transports.Batch) error {
		if slices.ContainsFunc(b.Puts, func(put transports.Put) bool { return ofSchedule(put.Key) }) {
			step()
		}
		return nil
	}))
}

func putHourly(t *testing.T, app *apptest.App, text string) {
	assert.NoError(t, app.Admin().PutSchedule(t.Context(), interleaved, "@hourly", jobs, message.Text(text)))
}

func deleteHourly(t *testing.T, app *apptest.App) {
	if err := app.Admin().DeleteSchedule(t.Context(), interleaved); err != nil {
		assert.ErrorIs(t, err, framework.ErrNotFound)
	}
}

func assertMarkedOnlyIfListed(t *testing.T, app *apptest.App) {
	t.Helper()
	marks, err := app.Link.Records(t.Context(), interleavedMark)
	require.NoError(t, err)
	assert.Equal(t, len(schedules(t, app)) == 1, marks[0].Version != "")
}

func TestATickThatIsUnderWayIsNotSentOnceItsScheduleIsDeletedOrReplaced(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ replace, markLost bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		atEveryStep(t, fmt.Sprintf("%+v", c), func(t *testing.T, s *store, interrupt interrupter) {
			operator, worker := s.App(longLease), s.App(longLease)
			operator.Create(jobsQ, framework.CreateOptions{})
			putHourly(t, operator, "old")
			if c.markLost {
				require.NoError(t, errorOf(operator.Link.Commit(t.Context(), &transports.Batch{Puts: []transports.Put{{Key: interleavedMark}}})))
			}
			var edited atomic.Bool
			interrupt(worker, func() {
				if c.replace {
					putHourly(t, operator, "new")
				} else {
					deleteHourly(t, operator)
				}
				edited.Store(true)
			})
			worker.MustStart()
			time.Sleep(90 * time.Minute)
			worker.Stop()
			switch sent := operator.Texts(jobsQ, framework.Waiting); {
			case !edited.Load():
				assert.Equal(t, []string{"old"}, sent)
			case c.replace && !c.markLost:
				assert.Equal(t, []string{"new"}, sent)
			default:
				assert.NotContains(t, sent, "old")
			}
			assertMarkedOnlyIfListed(t, operator)
		})
	}
}

func TestAPutAndADeleteAtOnceLeaveTheWholeScheduleOrNothing(t *testing.T) {
	t.Parallel()
	put := func(t *testing.T, app *apptest.App) { putHourly(t, app, "new") }
	for name, c := range map[string]struct {
		exists        bool
		first, second func(*testing.T, *apptest.App)
	}{"adding": {false, put, deleteHourly}, "replacing": {true, put, deleteHourly}, "deleting": {true, deleteHourly, put}} {
		atEveryStep(t, name, func(t *testing.T, s *store, interrupt interrupter) {
			one, other := s.App(longLease), s.App(longLease)
			if c.exists {
				putHourly(t, other, "old")
			}
			interrupt(one, func() { c.second(t, other) })
			c.first(t, one)
			assertMarkedOnlyIfListed(t, other)
		})
	}
}

func TestATickInTheMidstOfAPutIsSentOnce(t *testing.T) {
	t.Parallel()
	atEveryStep(t, "replacing", func(t *testing.T, s *store, interrupt interrupter) {
		began, operator := time.Now(), s.App(longLease)
		putHourly(t, operator, "old")
		s.App(longLease).MustStart()
		interrupt(operator, func() { time.Sleep(70 * time.Minute) })
		putHourly(t, operator, "new")
		operator.Link.BeforeRead.Store(nil)
		time.Sleep(time.Until(began.Add(90 * time.Minute)))
		assert.Equal(t, counts{Waiting: 1}, operator.Counts(jobsQ))
		assert.Equal(t, time.Hour, schedules(t, operator)[0].Last.Sub(began).Round(time.Minute))
	})
}
