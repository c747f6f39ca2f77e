package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/onmessage/onmessage/framework"
)

// chartRange is a stretch of history that a queue's page can show.
type chartRange struct {
	Name    string
	step    time.Duration
	periods int
}

var chartRanges = []chartRange{{"10m", activityStep, activityPeriods}, {"30m", time.Minute / 2, 60}, {"1h", time.Minute, 60}}

type queueView struct {
	*request
	queueRow
	Ranges   []chartRange
	Range    string
	Charts   []chart
	History  reading[[]framework.Period]
	Tabs     []stateTab
	Messages messageList
}

type stateTab struct {
	State framework.State
	Count int64
}

// queue finds the queue that the parameter q names. It may be newer than the snapshot.
func (c *Console) queue(r *request) (*queueState, error) {
	target, err := r.target()
	if err != nil {
		return nil, err
	}
	if q := r.snapshot.byTarget[target]; q != nil {
		return q, nil
	}
	infos, err := c.admin.Describe(r.ctx, target)
	if err == nil && len(infos) == 0 {
		err = &framework.NotFoundError{Target: target}
	}
	if err != nil {
		return nil, err
	}
	return &queueState{QueueInfo: infos[0]}, nil
}

func (c *Console) queuePage(r *request) (*page, error) {
	if t, err := r.target(); err == nil && t.Destination.IsTopic() && t.Subscription == "" {
		return &page{redirect: link("flow", "filter", t.Destination)}, nil
	}
	q, err := c.queue(r)
	if err != nil {
		return nil, err
	}
	shown := chartRanges[max(slices.IndexFunc(chartRanges, func(c chartRange) bool { return c.Name == r.param("range") }), 0)]
	key := historyKey{q.Target(), shown.step, shown.periods}
	history := c.readings.histories.get(key, r.patience(), c.readings.readHistory(key))
	recent := history.Value[max(len(history.Value)-int(activitySpan/shown.step), 0):]
	v := queueView{
		request: r, queueRow: newQueueRow(q, workOf(recent)), Ranges: chartRanges, Range: shown.Name, Charts: chartsOf(history.Value), History: history,
		Tabs: []stateTab{{framework.Waiting, q.Waiting}, {framework.Running, q.Running}, {framework.Delayed, q.Delayed}, {framework.Dead, q.Dead}},
	}
	if q.Blocked > 0 {
		v.Tabs = slices.Insert(v.Tabs, 1, stateTab{framework.Blocked, q.Blocked})
	}
	v.Messages = c.messageList(r, q.Target(), cmp.Or(framework.State(r.param("state")), framework.Waiting))
	return &page{
		template: "queue", Title: q.Target().String(), Section: "overview", Live: r.With(), View: v,
		Pending: history.Outdated || v.Messages.Searching || !r.snapshot.Rated,
	}, nil
}

func (c *Console) alterQueue(alter func(context.Context, framework.Target) error, notice string) pageBuilder {
	return func(r *request) (*page, error) {
		target, err := r.target()
		if err != nil {
			return nil, err
		}
		if r.param("from") == "overview" {
			return &page{redirect: link("", "done", notice)}, alter(r.ctx, target)
		}
		return &page{redirect: link("queue", "q", target, "done", notice)}, alter(r.ctx, target)
	}
}

func (c *Console) setLimit(r *request) (*page, error) {
	q, err := c.queue(r)
	if err != nil {
		return nil, err
	}
	limit, err := parseDepth(r.param("depth"))
	if err != nil {
		return nil, badInput(err)
	}
	return &page{redirect: link("queue", "q", q.Target(), "done", "limited")}, c.admin.Create(r.ctx, q.Target(), framework.CreateOptions{MaxDepth: &limit})
}

// parseDepth reads a depth limit, where nothing means none.
func parseDepth(text string) (int64, error) {
	limit, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
	if err != nil || limit < 0 {
		return 0, fmt.Errorf("the depth limit is %.40q; it must be a whole number, or empty for none", text)
	}
	return limit, nil
}
