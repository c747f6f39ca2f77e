package framework_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
)

// Which of two copies a store finds first is its own choice, so each has its turn as the one that waits.
func TestNoCopyInASubscriptionHidesItsReplayedTwin(t *testing.T) {
	for _, c := range []struct {
		name    string
		waits   int
		isDead  bool
		state   framework.Phase
		refusal error
		left    counts
	}{
		{"the first waits and the second runs", 0, false, framework.PhaseRunning, framework.ErrRunning, counts{Running: 1}},
		{"the first runs and the second waits", 1, false, framework.PhaseRunning, framework.ErrRunning, counts{Running: 1}},
		{"the first waits and the second is dead", 0, true, framework.PhaseWaiting, nil, counts{Dead: 1}},
		{"the first is dead and the second waits", 1, true, framework.PhaseWaiting, nil, counts{Dead: 1}},
	} {
		t.Run(c.name, func(t *testing.T) {
			apptest.Each(t, func(t *testing.T, s *store) {
				app, ctx, mail := s.Client(), apptest.Context(t), subscription("news", "mail")
				app.Create(mail, retain(time.Hour))
				id := app.Put(news, message.Text("x"))
				receiver := app.Attach(binding{Topic: "news", Subscription: "mail"})
				copies := []*framework.Delivery{receive(t, receiver)}
				counted(t, 1)(app.Admin().Replay(ctx, mail, time.Time{}, framework.Bulk{}))
				copies = append(copies, receive(t, receiver))
				require.NoError(t, copies[c.waits].Fail(ctx, handlers.RetryAfter(time.Hour, errBoom)))
				if c.isDead {
					require.NoError(t, copies[1-c.waits].Fail(ctx, handlers.Permanent(errBoom)))
				}

				status, err := app.Status(ctx, id)
				require.NoError(t, err)
				assert.Equal(t, c.state, status.State)
				cancelled, err := app.Admin().Cancel(ctx, id)
				assert.ErrorIs(t, err, c.refusal)
				assert.Equal(t, []framework.Target{mail}, cancelled.Removed)
				assert.Equal(t, c.left, app.Counts(mail))
			})
		})
	}
}

func TestCancelFindsACopyThatWasMovedBesideOneThatHasEnded(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, ctx := s.Client(), apptest.Context(t)
		mail, audit := subscription("news", "mail"), subscription("news", "audit")
		app.Create(mail, framework.CreateOptions{})
		app.Create(audit, framework.CreateOptions{})
		id := app.Put(news, message.Text("x"))
		counted(t, 1)(app.Admin().Move(ctx, mail, jobsQ, framework.Bulk{}))
		first := receive(t, app.Attach(onJobs))
		require.NoError(t, app.Admin().Pause(ctx, jobsQ))
		counted(t, 1)(app.Admin().Move(ctx, audit, jobsQ, framework.Bulk{}))
		moved := app.Link.Now()
		apptest.Until(t, "the clock has moved on", func() bool { return app.Link.Now().Sub(moved) > 5*time.Millisecond })
		require.NoError(t, first.Ack(ctx))
		require.NoError(t, app.Cancel(ctx, id))
		assert.Equal(t, counts{Acked: 1}, app.Counts(jobsQ))
	})
}
