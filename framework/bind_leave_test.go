package framework_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/transports"
)

// slowLeaves is a store in which each member of jobs runs beforeLeave on its way out.
type slowLeaves struct {
	transports.Transport
	beforeLeave func()
}

type slowLeaver struct {
	transports.Consumer
	beforeLeave func()
}

func (s slowLeaves) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	c, err := s.Transport.Join(ctx, m)
	if m.Queue != jobsQ {
		return slowLeaver{c, func() {}}, err
	}
	return slowLeaver{c, s.beforeLeave}, err
}

func (s slowLeaves) Heartbeat(ctx context.Context, beats []transports.Beat) ([]transports.Pulse, error) {
	beats = slices.Clone(beats)
	for i := range beats {
		beats[i].Consumer = beats[i].Consumer.(slowLeaver).Consumer
	}
	return s.Transport.Heartbeat(ctx, beats)
}

func (c slowLeaver) Close(ctx context.Context) error {
	c.beforeLeave()
	return c.Consumer.Close(ctx)
}

func TestShutdownKeepsTheStoreOpenForABindingThatIsLeaving(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, leaving, leave := s.App(), make(chan struct{}), apptest.NewGate(t)
		app.Link.Transport = slowLeaves{app.Link.Transport, func() {
			close(leaving)
			_ = leave.Wait(t.Context())
		}}
		lastHook := make(chan struct{})
		app.OnStop(func(context.Context) error {
			close(lastHook)
			return nil
		})
		app.MustStart()
		bound, err := app.Bind(t.Context(), onJobs, returning(nil))
		require.NoError(t, err)
		closed := apptest.Async(func() error { return bound.Close(t.Context()) })
		apptest.Next(t, leaving)
		stopped := apptest.Async(func() error { return app.Shutdown(t.Context()) })
		apptest.Next(t, lastHook) // all that is left is to leave the queues and close the store
		assert.Never(t, func() bool { return len(stopped) > 0 }, 200*time.Millisecond, 5*time.Millisecond)
		leave.Open()
		require.NoError(t, apptest.Next(t, closed))
		require.NoError(t, apptest.Next(t, stopped))
		assert.Zero(t, s.Client().Info(jobsQ).Workers)
	})
}
