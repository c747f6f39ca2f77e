package transporttest

import (
	"time"

	"github.com/onmessage/onmessage/transports"
)

var limitChecks = []check{
	{"max groups holds across members", transports.Limits, maxGroups},
	{"a group counts until its last message is settled", transports.Limits, groupSize},
	{"a rate holds across members", transports.Limits, rate},
	{"a rate counts groups and says when to ask again", transports.Limits, rateOfGroups},
	{"a paused queue gives nothing until it is resumed", transports.Administration, pauses},
}

func maxGroups(e *env) {
	limit := transports.FetchRequest{Max: 10, MaxGroups: 3}
	e.send(numbered("m", 10)...)
	c, other := e.join(), e.elsewhere().join()
	held := c.takeUnder(limit, 2)
	e.Equal([]string{"m2"}, labelsOf(other.fetch(limit).Messages))
	last := other.idleUnder(limit)
	e.settle(transports.Ack, held[0])
	other.wait(last)
	e.Equal([]string{"m3"}, labelsOf(other.fetch(limit).Messages))
	e.change(transports.Release, held[1], "", e.in(never))
	e.Equal([]string{"m4"}, labelsOf(other.fetch(limit).Messages))
}

func groupSize(e *env) {
	limit := transports.FetchRequest{Max: 10, MaxGroups: 2, GroupSize: 3}
	e.send(numbered("m", 20)...)
	c := e.join()
	var groups [][]transports.Stored
	for len(groups) < limit.MaxGroups {
		got := append([]transports.Stored(nil), c.fetch(limit).Messages...)
		e.NotEmpty(got)
		for ; len(got) > 0; got = got[min(len(got), limit.GroupSize):] {
			groups = append(groups, got[:min(len(got), limit.GroupSize)])
		}
	}
	e.Len(groups, limit.MaxGroups)
	for _, group := range groups {
		for _, m := range group[1:] {
			e.settle(transports.Ack, m)
		}
	}
	c.idleUnder(limit)
	e.settle(transports.Ack, groups[1][0])
	got := c.fetch(limit).Messages
	e.NotEmpty(got)
	e.LessOrEqual(len(got), limit.GroupSize)
}

func rate(e *env) {
	const n = 20
	limit := transports.FetchRequest{Rate: 40}
	e.send(numbered("m", n)...)
	members := []*member{e.join(), e.elsewhere().join()}
	start := time.Now()
	for i := range n / 2 {
		members[i%2].takeUnder(limit, 2)
	}
	e.GreaterOrEqual((time.Since(start) + clockSlack).Seconds(), (n-transports.RateBurst(limit.Rate))/limit.Rate)
}

func rateOfGroups(e *env) {
	limit := transports.FetchRequest{Max: 10, GroupSize: 4, Rate: 1 / never.Seconds()}
	e.send(numbered("m", 10)...)
	got := e.join().fetch(limit).Messages
	e.NotEmpty(got)
	e.LessOrEqual(len(got), limit.GroupSize)
	e.InDelta(never.Seconds(), e.elsewhere().join().idleUnder(limit).RetryIn.Seconds(), 4*patience.Seconds())
}

func pauses(e *env) {
	other := e.elsewhere()
	other.configure(transports.Settings{Paused: new(true)})
	other.configure(transports.Settings{MaxDepth: new(int64(5))})
	e.send("m")
	stats := e.stats()
	e.True(stats.Paused, "a nil setting is left alone")
	e.EqualValues(5, stats.MaxDepth)
	c := e.join()
	last := c.idle()
	e.True(last.Paused)
	other.configure(transports.Settings{Paused: new(false)})
	c.wait(last)
	c.take("m")
	e.EqualValues(5, e.stats().MaxDepth)
}
