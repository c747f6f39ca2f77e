package transporttest

import (
	"slices"
	"time"

	"github.com/onmessage/onmessage/transports"
)

var leaseChecks = []check{
	{"held lists an owner's messages", transports.Leases, listsHeld},
	{"a member that closes abandons what it holds", transports.Leases, closeAbandons},
	{"only a judge evicts, and only after the lease", transports.Leases | transports.Transactions, evicts},
	{"one heartbeat serves many queues", transports.Leases, manyBeats},
	{"members show while their lease lasts", transports.Leases | transports.Administration, showsMembers},
	{"a dropped queue is gone for its members", transports.Leases | transports.Administration, droppedQueue},
}

func (e *env) held(owner string, limit int, skip func(transports.Position, transports.Receipt) bool) []transports.Stored {
	e.t.Helper()
	held, err := e.store.Held(e.ctx, e.queue, owner, limit, skip)
	e.NoError(err)
	return held
}

func listsHeld(e *env) {
	e.Empty(e.held("nobody", 10, nil))
	e.send("a", "b", "theirs", "c", "d")
	c, other := e.join(), e.join()
	e.False(c.beat(transports.Beat{}).Holding)
	got := c.take("a", "b")
	other.take("theirs")
	got = append(got, c.take("c", "d")...)
	e.settle(transports.Release, got[0])
	got[0] = c.take("a")[0]
	pulse := c.beat(transports.Beat{Judge: true})
	e.True(pulse.Holding)
	e.Empty(pulse.Abandoned)

	held := e.elsewhere().held(c.owner, 10, nil)
	e.Equal([]string{"a", "b", "c", "d"}, labelsOf(held))
	for i, m := range held {
		e.Equal(c.owner, m.Owner)
		e.Equal(got[i].Position, m.Position)
		e.Equal(got[i].Receipt, m.Receipt)
		e.Equal(e.bodyOf(got[i]), e.bodyOf(m))
	}
	skipA := func(p transports.Position, r transports.Receipt) bool {
		return p == got[0].Position && r == got[0].Receipt
	}
	e.Equal([]string{"b", "c"}, labelsOf(e.held(c.owner, 2, skipA)))
	e.settle(transports.Ack, held...)
	e.Empty(e.held(c.owner, 10, nil))
	e.False(c.beat(transports.Beat{}).Holding)
}

func closeAbandons(e *env) {
	e.send("m")
	leaver, empty, stayer := e.join(), e.join(), e.elsewhere().join()
	leaver.take("m")
	e.NoError(leaver.Close(e.ctx))
	e.NoError(empty.Close(e.ctx))
	e.Equal([]string{leaver.owner}, stayer.beat(transports.Beat{}).Abandoned)
	e.settle(transports.Release, e.held(leaver.owner, 10, nil)...)
	stayer.take("m")
	e.Empty(stayer.beat(transports.Beat{}).Abandoned)
}

func evicts(e *env) {
	e.send("frozen's", "healthy's")
	frozen, healthy, judge := e.joinFor(soon), e.join(), e.elsewhere().joinFor(soon)
	m := frozen.take("frozen's")[0]
	healthy.take("healthy's")
	lapse := e.in(soon + clockSlack)
	e.until("the lease runs out", func() bool { return e.in(0) > lapse })
	e.Empty(judge.beat(transports.Beat{}).Abandoned, "a beat that does not judge evicted it")
	renewed := e.in(0)
	e.Equal(transports.Alive, frozen.beat(transports.Beat{}).Standing)

	var pulse transports.Pulse
	e.until("it is evicted", func() bool {
		pulse = judge.beat(transports.Beat{Judge: true})
		return len(pulse.Abandoned) > 0
	})
	e.GreaterOrEqual(e.in(clockSlack), renewed+soon.Milliseconds(), "it was evicted within its lease")
	e.Equal(transports.Alive, pulse.Standing)
	e.Equal([]string{frozen.owner}, pulse.Abandoned)
	e.Equal([]string{frozen.owner}, healthy.beat(transports.Beat{}).Abandoned)
	for range 2 {
		e.Equal(transports.Evicted, frozen.beat(transports.Beat{}).Standing)
	}
	_, err := frozen.Fetch(e.ctx, transports.FetchRequest{Max: 1})
	e.ErrorIs(err, transports.ErrNotMember)

	e.change(transports.Release, e.held(frozen.owner, 10, nil)[0], "crashed", 0)
	e.Equal("crashed", string(healthy.take("frozen's")[0].State))
	e.requireStale(transports.Ack, m)
}

func manyBeats(e *env) {
	pulses, err := e.store.Heartbeat(e.ctx, nil)
	e.NoError(err)
	e.Empty(pulses)
	var beats []transports.Beat
	for i := range 12 {
		q := e.subscriptions("s")[0]
		c := q.join()
		if i%3 == 0 {
			q.send("m")
			c.take("m")
		}
		beats = append(beats, transports.Beat{Consumer: c.Consumer, Judge: true})
	}
	pulses, err = e.store.Heartbeat(e.ctx, beats)
	e.NoError(err)
	e.Len(pulses, len(beats))
	for i, p := range pulses {
		e.NoError(p.Err)
		e.Equal(transports.Alive, p.Standing)
		e.Equal(i%3 == 0, p.Holding)
	}
}

func showsMembers(e *env) {
	e.NoError(e.store.Declare(e.ctx, e.queue))
	created := e.stats().LastAttended
	e.InDelta(e.in(0), created, float64(patience.Milliseconds()))
	c, _ := e.join(), e.joinFor(soon)
	e.until("the short lease runs out", func() bool { return len(e.stats().Members) == 1 })
	joined := e.stats()
	e.Equal([]transports.Member{{Queue: e.queue, Owner: c.owner, Info: []byte("joined")}}, joined.Members)
	e.GreaterOrEqual(joined.LastAttended, created)

	e.until("the clock moves on", func() bool { return e.in(-clockSlack) > joined.LastAttended })
	for _, sample := range []string{"one", "", "two", "two"} {
		c.beat(transports.Beat{Info: []byte("beaten"), Sample: []byte(sample)})
	}
	e.Equal("beaten", string(e.stats().Members[0].Info))
	e.Greater(e.stats().LastAttended, joined.LastAttended)
	e.Equal([]string{"one", "two", "two"}, e.samples(-time.Minute))
	e.Empty(e.samples(time.Minute))
	e.NoError(c.Close(e.ctx))
	e.Empty(e.stats().Members)
}

func (e *env) samples(since time.Duration) (texts []string) {
	e.t.Helper()
	samples, err := e.admin.Samples(e.ctx, e.queue, e.store.Now().Add(since))
	e.NoError(err)
	for _, s := range samples {
		texts = append(texts, string(s))
	}
	return texts
}

func droppedQueue(e *env) {
	e.configure(transports.Settings{MaxDepth: new(int64(9))})
	e.send("m")
	e.False(e.drop(), "it holds a ready message")
	c := e.join()
	c.beat(transports.Beat{Sample: []byte("sample")})
	e.change(transports.Release, c.take("m")[0], "", e.in(never))
	e.False(e.drop(), "it holds a delayed message")
	e.settle(transports.Release, e.browse(transports.Delayed)...)
	m := c.take("m")[0]
	e.False(e.drop(), "it holds a running message")
	e.settle(transports.Bury, m)
	e.False(e.drop(), "it holds a dead letter")
	e.settle(transports.Remove, e.browse(transports.Dead)...)
	e.True(e.elsewhere().drop())

	e.Equal(transports.Gone, c.beat(transports.Beat{}).Standing)
	e.False(e.stats().Exists)
	e.False(slices.Contains(e.queues(), e.queue))
	e.requireStale(transports.Ack, m)

	fresh := e.join()
	e.Equal(transports.Gone, c.beat(transports.Beat{}).Standing, "a queue of the same name is another queue")
	_, err := c.Fetch(e.ctx, transports.FetchRequest{Max: 1})
	e.ErrorIs(err, transports.ErrNotMember)
	e.send("again")
	e.Positive(fresh.take("again")[0].Position.Compare(m.Position))
	e.requireStale(transports.Ack, m)
	stats := e.stats()
	e.Zero(stats.MaxDepth)
	e.Zero(stats.Buried)
	e.Len(stats.Members, 1)
	e.Empty(e.samples(-time.Minute))
}
