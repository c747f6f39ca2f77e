package framework_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/transports"
)

// slowJoins is a store that runs afterJoin before it answers a join of jobs.
type slowJoins struct {
	transports.Transport
	afterJoin func()
}

func (s slowJoins) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	if m.Queue == jobsQ {
		defer s.afterJoin()
	}
	return s.Transport.Join(ctx, m)
}

func TestARejoinThatMeetsACloseLeavesNoMember(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app, joined, answer := s.App(apptest.ShortLease), make(chan struct{}, 2), make(chan struct{}, 1)
		app.Link.Transport = slowJoins{app.Link.Transport, func() {
			joined <- struct{}{}
			<-answer
		}}
		app.MustStart()
		answer <- struct{}{}
		bound, err := app.Bind(t.Context(), onJobs, returning(nil))
		require.NoError(t, err)
		require.NoError(t, errorOf(s.Client().Link.Drop(t.Context(), jobsQ)))
		apptest.Take(t, joined, 2)
		require.NoError(t, bound.Close(t.Context()))
		close(answer)
		app.Stop()
		assert.Zero(t, s.Client().Info(jobsQ).Workers)
	})
}
