package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/selector"
	"github.com/onmessage/onmessage/transports"
)

// operation is a kind of work on many messages. It is previewed, and then runs as a job.
type operation struct {
	Verb, Past, Noun, Effect string
	Destroys, Paced          bool
	// state is that of the messages that the preview lists.
	state framework.State
	// size counts the messages of a queue that it works on if all are picked.
	size func(*queueState) int64
	run  func(*framework.Admin, context.Context, framework.Target, framework.Selection, framework.Bulk) (int, error)
}

var operations = map[string]*operation{
	"retry": {
		Verb: "Retry", Past: "retried", Noun: "dead letter", Paced: true, state: framework.Dead,
		Effect: "Each goes back to the end of its queue with fresh attempts, and keeps its id and history.",
		size:   func(q *queueState) int64 { return q.Dead }, run: (*framework.Admin).RetryDead,
	},
	"drop": {
		Verb: "Drop", Past: "dropped", Noun: "dead letter", Destroys: true, Paced: true, state: framework.Dead,
		Effect: "They are removed for good, with any that die and match before the job ends.",
		size:   func(q *queueState) int64 { return q.Dead }, run: (*framework.Admin).DropDead,
	},
	"purge": {
		Verb: "Purge", Past: "purged", Noun: "message", Destroys: true, state: framework.Waiting,
		Effect: "Waiting and delayed messages are removed for good, with any that arrive and match before the job ends. Running messages and dead letters stay.",
		size:   func(q *queueState) int64 { return q.Waiting + q.Delayed }, run: (*framework.Admin).Purge,
	},
	"expedite": {
		Verb: "Release", Past: "released", Noun: "delayed message", Paced: true, state: framework.Delayed,
		Effect: "They become due now, whether they wait for a retry or were sent for later.",
		size:   func(q *queueState) int64 { return q.Delayed }, run: (*framework.Admin).Expedite,
	},
	"delete": {
		Verb: "Delete", Past: "removed", Noun: "message", Destroys: true, state: framework.Waiting,
		Effect: "It is removed for good with its settings and all its messages, dead letters too.",
		size:   func(q *queueState) int64 { return q.Unfinished() + q.Dead },
		run: func(ad *framework.Admin, ctx context.Context, t framework.Target, _ framework.Selection, _ framework.Bulk) (int, error) {
			return ad.Delete(ctx, t)
		},
	},
}

// plan is an operation with what it applies to.
type plan struct {
	*operation
	Name string
	// Target is the zero one if the plan covers the dead letters of every queue.
	Target    framework.Target
	Selection framework.Selection
	targets   []framework.Target
	// Size and Workers are summed over the queues, whatever the Selection.
	Size    int64
	Workers int
}

func (p *plan) Everywhere() bool { return p.Target == framework.Target{} }

func (p *plan) WholeTopic() bool {
	return p.Target.Destination.IsTopic() && p.Target.Subscription == ""
}

func (p *plan) Narrowed() bool {
	return len(p.Selection.IDs) > 0 || p.Selection.Selector != "" || p.Selection.Cause != ""
}

// Address gives a page's address for this plan. A query carries a cause byte for byte, which a form field does not.
func (p *plan) Address(name string) string {
	pairs := []any{"op", p.Name, "q", p.Target, "selector", p.Selection.Selector, "cause", p.Selection.Cause}
	if !p.Narrowed() {
		pairs = append(pairs, "all", 1)
	}
	return address(name, url.Values{"id": p.Selection.IDs}, pairs)
}

// Origin is the page to go back to.
func (p *plan) Origin() string {
	if p.state == framework.Dead {
		return link("dead", "q", p.Target)
	}
	return link("queue", "q", p.Target)
}

func planOf(r *request) (*plan, error) {
	p := &plan{
		operation: operations[r.param("op")], Name: r.param("op"),
		Selection: framework.Selection{IDs: r.params["id"], Selector: r.param("selector"), Cause: r.params.Get("cause")},
	}
	if err := p.check(r.param("all") != ""); err != nil {
		return nil, badInput(err)
	}
	if r.param("q") != "" || p.state != framework.Dead || p.Narrowed() {
		var err error
		if p.Target, err = r.target(); err != nil {
			return nil, err
		}
		p.targets = []framework.Target{p.Target}
	}
	for _, q := range r.snapshot.Queues {
		if p.Everywhere() && q.Dead > 0 {
			p.targets = append(p.targets, q.Target())
		} else if q.Destination != p.Target.Destination || p.Target.Subscription != "" && q.Subscription != p.Target.Subscription {
			continue
		}
		p.Size, p.Workers = p.Size+p.size(q), p.Workers+q.Workers
	}
	return p, nil
}

// check makes "all" explicit, so that a form with nothing ticked cannot mean everything.
func (p *plan) check(all bool) error {
	switch {
	case p.operation == nil:
		return fmt.Errorf("%.40q is not an operation", p.Name)
	case !p.Narrowed() && !all:
		return errors.New("nothing is selected; tick at least one message")
	case p.Narrowed() && p.Name == "delete":
		return errors.New("a destination is deleted whole; purge it to remove some of its messages")
	}
	for _, id := range p.Selection.IDs {
		if _, err := transports.ParseID(id); err != nil {
			return err
		}
	}
	_, err := selector.Compile(p.Selection.Selector)
	return err
}

func (p *plan) execute(ctx context.Context, admin *framework.Admin, bulk framework.Bulk) (done int, err error) {
	for _, target := range p.targets {
		each := bulk
		each.Progress = func(n int) { bulk.Progress(done + n) }
		n, err := p.run(admin, ctx, target, p.Selection, each)
		if done += n; err != nil {
			return done, err
		}
	}
	return done, nil
}

type previewView struct {
	*plan
	Count    int64
	Counting bool
	Sample   messageList
}

const previewRows = 5

func (c *Console) previewPage(r *request) (*page, error) {
	p, err := planOf(r)
	if err != nil {
		return nil, err
	}
	v := previewView{plan: p, Count: p.Size}
	if p.Narrowed() {
		count := c.readings.counts.getFor(r, p.Address(""), func(ctx context.Context, _ int, publish func(int)) (int, error) {
			return p.execute(ctx, c.admin, framework.Bulk{DryRun: true, Progress: publish})
		})
		if count.Err != nil {
			return nil, count.Err
		}
		v.Count, v.Counting = int64(count.Value), count.Outdated
	}
	if len(p.targets) > 0 {
		s := p.Selection
		sample := c.readings.search(r, search{target: p.targets[0], state: p.state, ids: strings.Join(s.IDs, " "), selector: s.Selector, cause: s.Cause})
		if sample.Err != nil && p.Name != "delete" { // a topic can have a retention and no subscription
			return nil, sample.Err
		}
		v.Sample = messageList{State: p.state, Rows: sample.Value.Rows[:min(len(sample.Value.Rows), previewRows)], Searching: sample.Outdated && sample.Err == nil}
	}
	result := &page{template: "preview", Title: p.Verb, Pending: v.Counting || v.Sample.Searching, View: v}
	if result.Pending {
		result.Live = r.With()
	}
	return result, nil
}

func (c *Console) runOperation(r *request) (*page, error) {
	p, err := planOf(r)
	if err != nil {
		return nil, err
	}
	pace, err := strconv.ParseFloat(cmp.Or(r.param("pace"), "0"), 64)
	if err != nil || !(pace >= 0) || math.IsInf(pace, 0) {
		return nil, badInput(fmt.Errorf("the pace is %.40q; it must be messages a second, or 0 for no limit", r.param("pace")))
	}
	if err := confirmed(r, p.Destroys); err != nil {
		return nil, err
	}
	expected, _ := strconv.ParseInt(r.param("expected"), 10, 64) // it only scales the progress bar
	j, err := c.startJob(p, pace, expected)
	if err != nil {
		return nil, err
	}
	select {
	case <-j.ended:
	case <-time.After(r.patience()):
	}
	if view := j.view(); r.param("from") == "message" && view.Done == 1 && view.State == jobDone {
		return &page{redirect: link("message", "id", r.param("id"), "done", "retried")}, nil
	}
	return &page{redirect: link("jobs")}, nil
}

// confirmed refuses to destroy anything for a request that did not come from the page that asks.
func confirmed(r *request, destroys bool) error {
	if destroys && r.param("confirm") != "yes" {
		return badInput(errors.New("this removes messages for good, and was not confirmed"))
	}
	return nil
}
