package transporttest

import (
	"github.com/onmessage/onmessage/transports"
)

var scanChecks = []check{
	{"a scan shows each message once and takes none", transports.QueueSelectors, scansOnce},
	{"chosen messages are taken and the rest stay in order", transports.QueueSelectors, takesChosen},
	{"a scan goes by priority", transports.QueueSelectors | transports.Priority, scansByPriority},
	{"a scan shows what came back", transports.QueueSelectors | transports.KeyOrder | transports.Delay, scansReturned},
	{"limits and pauses hold for chosen messages", transports.QueueSelectors | transports.Limits | transports.Administration, limitsChosen},
}

func (m *member) scan(minPriority int8, limit int) transports.Fetched {
	m.e.t.Helper()
	fetched, err := m.Scan(m.e.ctx, minPriority, limit)
	m.e.NoError(err)
	m.e.LessOrEqual(len(fetched.Messages), limit)
	for _, s := range fetched.Messages {
		m.e.Zero(s.Receipt)
	}
	return fetched
}

// see requires that these are the next messages to be shown.
func (m *member) see(minPriority int8, labels ...string) []transports.Stored {
	m.e.t.Helper()
	shown := m.gather(len(labels), func(missing int) transports.Fetched { return m.scan(minPriority, min(missing, 16)) })
	m.e.Equal(labels, labelsOf(shown))
	return shown
}

// seeAgain scans until a message is shown, among others that may be.
func (m *member) seeAgain(label string) transports.Stored {
	m.e.t.Helper()
	return m.gather(1, func(int) transports.Fetched {
		for {
			fetched := m.scan(-4, 1)
			if len(fetched.Messages) == 0 || string(fetched.Messages[0].Head) == label {
				return fetched
			}
		}
	})[0]
}

func choosing(messages ...transports.Stored) transports.FetchRequest {
	req := transports.FetchRequest{Max: len(messages)}
	for i := range messages {
		req.Only = append(req.Only, &messages[i])
	}
	return req
}

// choose tries all the messages, and gives those that it took.
func (m *member) choose(messages ...transports.Stored) (taken []transports.Stored) {
	m.e.t.Helper()
	for len(messages) > 0 {
		fetched := m.fetch(choosing(messages...))
		m.e.Positive(fetched.Tried)
		taken, messages = append(taken, fetched.Messages...), messages[fetched.Tried:]
	}
	return taken
}

func scansOnce(e *env) {
	labels := numbered("m", 50)
	e.send(labels...)
	c, other := e.join(), e.elsewhere()
	c.see(-4, labels...)
	c.forgetWake()
	last := c.scan(-4, 10)
	e.Empty(last.Messages)
	other.send("new")
	c.wait(last)
	c.see(-4, "new")
	other.join().see(-4, labels[:3]...)
	e.join().take(labels...)
}

func takesChosen(e *env) {
	e.send("a", "b", "c", "d", "e", "f")
	c, rival := e.join(), e.elsewhere().join()
	shown := c.see(-4, "a", "b", "c", "d", "e", "f")
	rival.take("a")
	taken := c.choose(shown[4], shown[0], shown[2])
	e.Equal([]string{"e", "c"}, labelsOf(taken))
	e.Equal("body of e", string(e.bodyOf(taken[0])))
	e.Equal(shown[4].Position, taken[0].Position)
	e.Empty(c.choose(shown[2]), "it was taken twice")
	rival.take("b")
	e.settle(transports.Ack, taken[0])
	e.settle(transports.Release, taken[1])
	e.Empty(c.choose(shown[4]))
	rival.take("c", "d", "f")
}

func scansByPriority(e *env) {
	e.append(e.entry("low", priority(-2)), e.entry("normal"), e.entry("high", priority(3)))
	c := e.join()
	c.see(1, "high")
	e.Empty(c.scan(1, 10).Messages)
	c.see(-4, "normal")
	e.append(e.entry("higher", priority(4)), e.entry("normal too"))
	c.see(-4, "higher", "normal too", "low")
}

func scansReturned(e *env) {
	e.append(e.entry("head", key("k")), e.entry("next", key("k")), e.entry("far", due(e.in(never))), e.entry("plain"))
	c, rival := e.join(), e.elsewhere().join()
	c.see(-4, "head", "plain")
	e.Positive(c.scan(-4, 10).RetryIn)

	e.settle(transports.Release, rival.take("head")...)
	e.change(transports.Release, c.choose(c.seeAgain("head"))[0], "failed", e.in(soon))
	head := c.seeAgain("head")
	e.Equal("failed", string(head.State))
	e.settle(transports.Ack, c.choose(head)...)
	e.Len(c.choose(c.seeAgain("next")), 1)
}

func limitsChosen(e *env) {
	e.send("a", "b", "c")
	c := e.join()
	shown := c.see(-4, "a", "b", "c")
	req := choosing(shown...)
	req.MaxGroups = 1
	fetched := c.fetch(req)
	e.Equal([]string{"a"}, labelsOf(fetched.Messages))
	e.Equal(1, fetched.Tried)
	req.Only = req.Only[1:]
	e.Zero(c.idleUnder(req).Tried)

	e.configure(transports.Settings{Paused: new(true)})
	fetched = c.idleUnder(choosing(shown[1:]...))
	e.Zero(fetched.Tried)
	e.True(fetched.Paused)
}
