package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const keyLength = 400

// thinOutAKey has sender send many jobs with one key, and purges every other one, which on Redis needs format 2.
// It gives the numbers of the rest.
func (s *site) thinOutAKey(sender *process) (kept []int) {
	s.t.Helper()
	keyed := make([]job, keyLength)
	for n := range keyed {
		if keyed[n] = (job{N: n, Key: "k"}); n%2 == 0 {
			kept = append(kept, n)
		}
	}
	sender.send(jobs, keyed...)
	purged, err := s.admin().Admin().Purge(s.t.Context(), jobsQ, framework.Selection{Selector: "odd = TRUE"}, framework.Bulk{})
	require.NoError(s.t, err)
	require.Equal(s.t, keyLength/2, purged)
	return kept
}

// raiseFormat sends a message with a tenant, which needs format 2 on any store.
func (s *site) raiseFormat() {
	s.t.Helper()
	s.admin().Put(message.Queue("other"), &message.Message{Tenant: "t"})
	require.Equal(s.t, "2", s.format())
}

func TestAPurgeRaisesTheFormatOnlyOnRedis(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		s.thinOutAKey(s.start(current))
		assert.Equal(t, strings.HasPrefix(s.url, "redis:"), s.format() == "2")
	})
}

func TestNothingThatIsOnlyForSpeedRaisesTheFormatWithPacksOff(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	s.url += "?packs=off"
	s.admin = apptest.At(t, s.url).Client
	sender := s.start(current)
	s.thinOutAKey(sender)
	sender.send(jobs, make([]job, 100)...)
	sender.send(jobs, job{Lifetime: time.Hour})
	assert.Equal(t, "1", s.format())
}

func TestTheFormatStaysWhileTheReleasedWorkerIsLive(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		worker := s.start(released, onNews)
		kept := s.thinOutAKey(s.start(current))
		assert.Equal(t, "1", s.format())

		worker.must(order{Serve: &onJobs})
		s.admin().AwaitCounts(jobsQ, apptest.Counts{Acked: keyLength / 2})
		assert.Equal(t, kept, s.outputs())
	})
}

func TestABatchIsNotPackedForTheReleasedWorkerThoughItIsRestarting(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		s.start(released, onJobs).stop()
		batch := make([]job, 100)
		for n := range batch {
			batch[n].N = n
		}
		s.start(current).send(jobs, batch...)
		s.start(released, onJobs)
		s.admin().AwaitCounts(jobsQ, apptest.Counts{Acked: 100})
	})
}

func TestTheReleasedSenderLosesNothingToARaisedFormat(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		s.start(released, onNews).stop()
		sender := s.start(released)
		sender.send(news, job{N: -1})
		keyed := s.thinOutAKey(sender)
		s.raiseFormat()

		var others []int
		for i, o := range []order{
			{To: jobs, Send: []job{{Key: "k"}}}, {To: jobs, Send: []job{{}}}, {To: jobs, Send: []job{{Pad: large}}},
			{To: jobs, Send: []job{{Priority: 1}}}, {To: news, Send: []job{{}}},
		} {
			j := &o.Send[0]
			j.N = keyLength + 2*i + 1
			switch answer := sender.ask(o); {
			case answer.Failure != "":
				assert.Contains(t, answer.Failure, "format")
			case j.Key != "":
				keyed = append(keyed, j.N)
			default:
				others = append(others, j.N)
			}
		}

		s.start(current, onJobs, onNews)
		app := s.admin()
		apptest.Until(t, "all that was accepted is done", func() bool {
			return app.Counts(jobsQ).Acked+app.Counts(newsQ).Acked > int64(len(keyed)+len(others))
		})
		var inKey, outside []int
		for _, n := range s.outputs() {
			if 0 <= n && n <= keyLength+1 {
				inKey = append(inKey, n)
			} else {
				outside = append(outside, n)
			}
		}
		assert.Equal(t, keyed, inKey)
		assert.ElementsMatch(t, append(others, -1), outside)
	})
}

// awaitReleasedSweep has sender send a job that expires after lifetime, and waits until it has swept that.
func (s *site) awaitReleasedSweep(sender *process, lifetime time.Duration, store transports.Inspector) {
	s.t.Helper()
	sender.send(jobs, job{N: -1, Lifetime: lifetime})
	apptest.Until(s.t, "the released sender has swept", func() bool {
		stats, err := store.Stats(s.t.Context(), []transports.Queue{jobsQ})
		return err == nil && stats[0].Expired > 0
	})
}

// On SQLite, a released sender writes nothing once the format is raised.
func TestTheReleasedSendersSweepStrandsNoKeyInARaisedFormat(t *testing.T) {
	t.Parallel()
	const lifetime = 3 * time.Second
	s := onRedis(t)
	sender, keyed := s.start(released), make([]job, keyLength)
	for n := range keyed {
		if keyed[n] = (job{N: n, Key: "k"}); n < 10 {
			keyed[n].Lifetime = lifetime
		}
	}
	sender.send(jobs, keyed...)
	purger := apptest.At(t, s.url).App()
	purger.Put(message.Queue("other"), &message.Message{Tenant: "t"}) // which raises the format at once
	_, err := purger.Admin().Purge(t.Context(), jobsQ, framework.Selection{Selector: "odd = TRUE"}, framework.Bulk{})
	require.NoError(t, err)
	purger.Stop()
	require.Equal(t, "2", s.format())
	s.awaitReleasedSweep(sender, lifetime, s.admin().Link)

	s.start(current, onJobs)
	s.admin().AwaitCounts(jobsQ, apptest.Counts{Acked: keyLength/2 - 5, Expired: 5 + 1})
	assert.IsIncreasing(t, s.outputs())
}

func TestTheReleasedSendersSweepLeavesTenantsAndUniqueKeysToThisRelease(t *testing.T) {
	t.Parallel()
	s := onRedis(t)
	sender, app, past := s.start(released), apptest.At(t, s.url).App(), time.Now().Add(-time.Minute)
	sender.send(news, job{N: -1})
	app.Link.Ahead.Store(int64(-time.Hour)) // so that it plans no sweep
	app.Put(jobs, &message.Message{Tenant: "t", ExpiresAt: past})
	app.Put(jobs, &message.Message{UniqueKey: "u", Key: "k", ExpiresAt: past})
	app.Stop()
	store := s.admin().Link
	s.awaitReleasedSweep(sender, time.Millisecond, store)

	expired, err := store.Browse(t.Context(), jobsQ, transports.Expired, nil, 10)
	require.NoError(t, err)
	assert.Len(t, expired, 2)
}

func TestTheReleaseRefusesARaisedFormatUntouched(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		sender := s.start(current)
		s.thinOutAKey(sender)
		s.raiseFormat()
		sender.stop()
		s.admin().Stop()

		before := s.fingerprint()
		output, err := s.command(released, "2s").CombinedOutput()
		require.Error(t, err)
		assert.Regexp(t, `has format "?2"?, and this release reads`, string(output))
		assert.Equal(t, before, s.fingerprint())
	})
}
