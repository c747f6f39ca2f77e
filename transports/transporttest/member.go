package transporttest

import (
	"context"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// member is a consumer that behaves as the seam asks of the framework: after an empty answer it waits for Wake or
// RetryIn, and nothing else. So every check that waits for a message also checks those.
type member struct {
	transports.Consumer
	e     *env
	owner string
}

func (e *env) join() *member { return e.joinFor(never) }

func (e *env) joinFor(lease time.Duration) *member {
	e.t.Helper()
	owner := "owner-" + unique()
	c, err := e.store.Join(e.ctx, transports.Member{Queue: e.queue, Owner: owner, Lease: lease, Info: []byte("joined")})
	e.NoError(err)
	e.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_ = c.Close(ctx) // the check may have closed it, or its transport
	})
	return &member{c, e, owner}
}

func (m *member) fetch(req transports.FetchRequest) transports.Fetched {
	m.e.t.Helper()
	fetched, err := m.Fetch(m.e.ctx, req)
	m.e.NoError(err)
	m.e.LessOrEqual(len(fetched.Messages), req.Max)
	for _, s := range fetched.Messages {
		m.e.NotZero(s.Receipt)
	}
	return fetched
}

// wait follows an empty answer.
func (m *member) wait(last transports.Fetched) {
	m.e.t.Helper()
	var retry <-chan time.Time
	if last.RetryIn != 0 {
		retry = time.After(last.RetryIn)
	}
	select {
	case <-m.Wake():
	case <-retry:
	case <-time.After(patience):
		m.e.FailNow("the consumer was not woken", "its last answer was %+v", last)
	}
}

// gather asks until it has n messages.
func (m *member) gather(n int, ask func(missing int) transports.Fetched) (messages []transports.Stored) {
	m.e.t.Helper()
	for deadline := time.Now().Add(patience); len(messages) < n; {
		m.e.True(time.Now().Before(deadline), "got %q, and not %d messages", labelsOf(messages), n)
		fetched := ask(n - len(messages))
		if messages = append(messages, fetched.Messages...); len(fetched.Messages) == 0 {
			m.wait(fetched)
		}
	}
	return messages
}

func (m *member) takeUnder(limits transports.FetchRequest, n int) []transports.Stored {
	m.e.t.Helper()
	return m.gather(n, func(missing int) transports.Fetched {
		limits.Max = missing
		return m.fetch(limits)
	})
}

// take requires that these messages come next.
func (m *member) take(labels ...string) []transports.Stored {
	m.e.t.Helper()
	messages := m.takeUnder(transports.FetchRequest{}, len(labels))
	m.e.Equal(labels, labelsOf(messages))
	return messages
}

// idle requires that nothing can be fetched.
func (m *member) idle() transports.Fetched { return m.idleUnder(transports.FetchRequest{Max: 10}) }

func (m *member) idleUnder(req transports.FetchRequest) transports.Fetched {
	m.e.t.Helper()
	m.forgetWake()
	fetched := m.fetch(req)
	m.e.Empty(labelsOf(fetched.Messages))
	return fetched
}

func (m *member) forgetWake() {
	select {
	case <-m.Wake():
	default:
	}
}

func (m *member) beat(b transports.Beat) transports.Pulse {
	m.e.t.Helper()
	b.Consumer = m.Consumer
	pulses, err := m.e.store.Heartbeat(m.e.ctx, []transports.Beat{b})
	m.e.NoError(err)
	m.e.Len(pulses, 1)
	m.e.NoError(pulses[0].Err)
	return pulses[0]
}
