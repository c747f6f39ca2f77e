package transporttest

import (
	"strconv"

	"github.com/onmessage/onmessage/transports"
)

var orderChecks = []check{
	{"all ten priorities are strict", transports.Priority, priorities},
	{"a release goes back to its own position", transports.Transactions, releaseKeepsPosition},
	{"a delay is never early and blocks nothing", transports.Delay, delays},
	{"an earlier due time wakes a waiting consumer", transports.Delay, earlierDueTime},
	{"a due message goes by priority and position", transports.Delay | transports.Priority, dueKeepsPlace},
	{"one message of a key runs at a time", transports.KeyOrder, keyOrder},
	{"a retry keeps its key's turn", transports.KeyOrder, retryKeepsTurn},
	{"key order beats priority and delay", transports.KeyOrder | transports.Priority | transports.Delay, keyBeatsPriority},
	{"each queue has its own keys", transports.KeyOrder | transports.Routing, keysPerQueue},
}

func priorities(e *env) {
	var want []string
	for p := int8(5); p >= -4; p-- {
		want = append(want, "a"+strconv.Itoa(int(p)), "b"+strconv.Itoa(int(p)))
	}
	for _, round := range []string{"a", "b"} {
		var entries []transports.Entry
		for _, p := range []int8{0, -4, 5, 1, -1, 3, -3, 2, 4, -2} {
			entries = append(entries, e.entry(round+strconv.Itoa(int(p)), priority(p)))
		}
		e.append(entries...)
	}
	c := e.join()
	got := c.take(want[:11]...)
	e.EqualValues(5, got[0].Priority)
	e.elsewhere().append(e.entry("urgent", priority(1)))
	c.take("urgent")
	c.take(want[11:]...)
}

func releaseKeepsPosition(e *env) {
	e.send("a", "b", "c", "d")
	c := e.join()
	first := c.take("a", "b", "c")
	e.Negative(transports.Position{}.Compare(first[0].Position))
	e.Negative(first[0].Position.Compare(first[1].Position))
	e.settle(transports.Release, first[2], first[0])
	again := c.take("a", "c", "d")
	e.Equal(first[0].Position, again[0].Position)
	e.Equal(first[2].Position, again[1].Position)
}

func delays(e *env) {
	e.append(e.entry("far", due(e.in(never))), e.entry("past", due(e.in(-never))), e.entry("now"))
	c := e.join()
	c.take("past", "now")
	e.InDelta(never.Seconds(), c.idle().RetryIn.Seconds(), 4*patience.Seconds())
	at := e.in(soon)
	e.append(e.entry("near", due(at)))
	e.Equal(at, c.take("near")[0].Due)
	e.GreaterOrEqual(e.in(clockSlack), at, "it came early")
}

func earlierDueTime(e *env) {
	other := e.elsewhere()
	e.append(e.entry("far", due(e.in(never))))
	c := e.join()
	last := c.idle()
	other.append(e.entry("near", due(e.in(soon))))
	c.wait(last)
	c.take("near")
}

func dueKeepsPlace(e *env) {
	at := e.in(soon)
	e.append(e.entry("first", due(at)), e.entry("second"), e.entry("third", due(at-50)), e.entry("urgent", due(at), priority(2)))
	e.until("they are due", func() bool { return e.in(-clockSlack) > at })
	e.join().take("urgent", "first", "second", "third")
}

func keyOrder(e *env) {
	const odd = "k\x00\xff {x}"
	e.append(e.entry("k0", key(odd)), e.entry("k1", key(odd)), e.entry("other", key("k")), e.entry("free"))
	e.append(e.entry("k2", key(odd)), e.entry("k3", key(odd)), e.entry("k4", key(odd)))
	c, next := e.join(), e.elsewhere().join()
	m := c.take("k0", "other", "free")[0]
	e.Equal(odd, m.Key)
	last := next.idle()
	for i, outcome := range []transports.Outcome{transports.Ack, transports.Bury, transports.Expire, transports.Remove} {
		e.settle(outcome, m)
		if i == 0 {
			next.wait(last)
		}
		m = next.take("k" + strconv.Itoa(i+1))[0]
		e.send("marker")
		next.take("marker")
	}
	e.settle(transports.Ack, m)
	e.append(e.entry("afresh", key(odd)))
	c.take("afresh")
}

func retryKeepsTurn(e *env) {
	e.append(e.entry("first", key("k")), e.entry("second", key("k")))
	c := e.join()
	e.settle(transports.Release, c.take("first")...)
	e.change(transports.Release, c.take("first")[0], "failed", e.in(soon))
	e.settle(transports.Ack, c.take("first")...)
	c.take("second")
}

func keyBeatsPriority(e *env) {
	at := e.in(soon)
	e.append(e.entry("low", key("k"), priority(-4), due(at)), e.entry("high", key("k"), priority(5), due(at-100)),
		e.entry("far", key("k"), due(e.in(never))), e.entry("behind far", key("k")))
	c := e.join()
	low := c.take("low")
	e.send("marker")
	c.take("marker")
	e.send("plain")
	e.settle(transports.Ack, low...)
	e.settle(transports.Ack, c.take("high", "plain")...)
	c.idle()
}

func keysPerQueue(e *env) {
	subs := e.subscriptions("one", "two")
	appends := subs[0].appending(subs[0].entry("a", key("k")), subs[0].entry("b", key("k")))
	appends[0].Queues = append(appends[0].Queues, subs[1].queue)
	e.commit(transports.Batch{Appends: appends})
	subs[0].join().take("a")
	c := subs[1].join()
	subs[1].settle(transports.Ack, c.take("a")...)
	c.take("b")
}
