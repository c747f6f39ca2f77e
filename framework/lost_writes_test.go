package framework_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
)

// snapshotted is a Redis that comes back from a crash with what it had at its last save.
type snapshotted struct {
	*testserver.Redis
	*store
}

func startSnapshotted(t *testing.T) snapshotted {
	t.Parallel()
	server := testserver.StartRedis(t)
	return snapshotted{server, apptest.At(t, server.URL())}
}

func (s snapshotted) save(t *testing.T) { require.NoError(t, s.Redis.Client().Save(t.Context()).Err()) }

func (s snapshotted) crash() {
	s.Kill()
	s.Restart()
}

func TestWhatRedisLosesIsStoredAgainOnceAndInOrder(t *testing.T) {
	for name, sendsOn := range map[string]bool{"by an idle sender": false, "before the next send": true} {
		t.Run(name, func(t *testing.T) {
			s := startSnapshotted(t)
			sender, mail := s.App(), subscription("news", "mail")
			sender.Create(mail, framework.CreateOptions{})
			ids := sender.PutTexts(jobs, "survives")
			s.save(t)
			large := string(patterned(100 << 10))
			ids = append(ids, sender.PutAll(jobs, message.Text("lost"), message.Text(large), once("k", "deduped"), once("k", "duplicate"))[:3]...)
			sender.Put(news, keyed("k", "to a topic"))
			want := []string{"survives", "lost", large, "deduped"}
			for range 2 { // the second time, what was stored again is lost
				s.crash()
				if sendsOn {
					ids, want = append(ids, sender.Put(jobs, message.Text("newer"))), append(want, "newer")
				}
				reader := s.App()
				reader.AwaitCounts(jobsQ, counts{Waiting: int64(len(want))})
				reader.AwaitCounts(mail, counts{Waiting: 1})
			}
			r := s.App().Attach(onJobs)
			for i, text := range want {
				d := receive(t, r)
				assert.True(t, text == d.Text() && ids[i] == d.ID, "message %d", i)
				assert.Equal(t, i > 0 && (!sendsOn || i < len(want)-1), d.Redelivered, "message %d", i)
			}
			requireNothingToReceive(t, r)
		})
	}
}

func TestBusySendersLoseDoubleAndReorderNothingThroughCrashes(t *testing.T) {
	s := startSnapshotted(t)
	app, sent := s.App(), make([]int, 8)
	ctx, stop := context.WithCancel(t.Context())
	var senders errgroup.Group
	for i := range sent {
		senders.Go(func() error {
			for ; ctx.Err() == nil; sent[i]++ {
				m := &message.Message{Type: strconv.Itoa(i), CorrelationID: strconv.Itoa(sent[i])}
				if sent[i]%40 == i {
					m.Body = make([]byte, 300<<10) // too large to share a commit, so that several are in flight
				}
				if _, err := app.Send(t.Context(), jobs, m); err != nil {
					return err
				}
				time.Sleep(time.Millisecond)
			}
			return nil
		})
	}
	reader := s.App()
	grow := func() {
		depth := func() int64 {
			stats, err := reader.Link.Stats(t.Context(), []framework.Target{jobsQ})
			if err != nil {
				return 0
			}
			return stats[0].Ready
		}
		before := depth()
		apptest.Until(t, "more is sent", func() bool { return depth() > before+50 })
	}
	for range 3 {
		grow()
		s.save(t)
		grow()
		s.crash()
	}
	grow()
	stop()
	require.NoError(t, senders.Wait())
	app.Stop()

	got := map[string][]string{}
	for _, m := range s.App().Browse(jobsQ, framework.BrowseOptions{SkipLargeBodies: true}) {
		got[m.Type] = append(got[m.Type], m.CorrelationID)
	}
	// Browsing gives the order of delivery, since all have one priority.
	for i, n := range sent {
		assert.True(t, slices.Equal(numbers(n), got[fmt.Sprint(i)]), "sender %d sent %d, and the store has %v", i, n, got[fmt.Sprint(i)])
	}
}

func TestASchedulesPutThatRedisLosesIsStoredAgain(t *testing.T) {
	s := startSnapshotted(t)
	admin := s.App().Admin()
	require.NoError(t, admin.PutSchedule(t.Context(), "changed", "@yearly", jobs, message.Text("old")))
	s.save(t)
	require.NoError(t, admin.PutSchedule(t.Context(), "changed", "@every 1s", jobs, message.Text("changed")))
	require.NoError(t, admin.PutSchedule(t.Context(), "added", "@every 1s", jobs, message.Text("added")))
	s.crash()

	worker := s.App()
	worker.Create(jobsQ, framework.CreateOptions{})
	require.NoError(t, worker.Start(t.Context()))
	apptest.Until(t, "both tick", func() bool {
		texts := worker.Texts(jobsQ, framework.Waiting)
		return slices.Contains(texts, "changed") && slices.Contains(texts, "added")
	})
	listed, err := worker.Admin().Schedules(t.Context())
	require.NoError(t, err)
	assert.Len(t, listed, 2)
}

func TestAFlushIsNoLoss(t *testing.T) {
	s := startSnapshotted(t)
	sender := s.App()
	sender.PutTexts(jobs, "flushed")
	require.NoError(t, s.Redis.Client().FlushAll(t.Context()).Err())
	sender.PutTexts(jobs, "after the flush")
	s.save(t)
	s.crash()
	sender.PutTexts(jobs, "after the crash")
	sender.Stop()
	assert.Equal(t, []string{"after the flush", "after the crash"}, s.App().Texts(jobsQ, framework.Waiting))
}

func TestADeletionOfAScheduleThatRedisLosesIsMadeAgain(t *testing.T) {
	s := startSnapshotted(t)
	a := s.App()
	admin := a.Admin()
	require.NoError(t, admin.PutSchedule(t.Context(), "old", "@yearly", jobs, message.Text("old")))
	s.save(t)
	require.NoError(t, admin.PutSchedule(t.Context(), "new", "@yearly", jobs, message.Text("x")))
	require.NoError(t, admin.DeleteSchedule(t.Context(), "new"))
	require.NoError(t, admin.DeleteSchedule(t.Context(), "old"))
	s.crash()
	a.PutTexts(jobs, "after the restore")
	listed, err := admin.Schedules(t.Context())
	require.NoError(t, err)
	assert.Empty(t, listed)
}
