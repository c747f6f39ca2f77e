package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Admin looks at and changes what is stored. The command line and the console use nothing else.
// On a transport without administration, each method says so.
type Admin struct{ app *App }

// Admin gives the App's administration. It needs no Start.
func (a *App) Admin() *Admin { return &Admin{a} }

// Target is a queue, or one subscription of a topic. A topic with no Subscription stands for all of its subscriptions.
type Target = transports.Queue

func (ad *Admin) available() error {
	if ad.app.inspector == nil {
		return cmp.Or(ad.app.about.Require(transports.Administration), errors.ErrUnsupported)
	}
	return nil
}

// NotFoundError says that a Target does not exist. It matches ErrNotFound.
type NotFoundError struct {
	Target Target
	// Known lists those that do, for a suggestion.
	Known []Target
}

func (e *NotFoundError) Error() string {
	switch t := e.Target; {
	case t.Subscription != "":
		return fmt.Sprintf("%v has no subscription %q", t.Destination, t.Subscription)
	case t.Destination.IsTopic():
		return fmt.Sprintf("%v has no subscriptions", t.Destination)
	}
	return fmt.Sprintf("%v does not exist", e.Target)
}

func (e *NotFoundError) Unwrap() error { return ErrNotFound }

// isListed is false for the framework's own queues.
func isListed(q transports.Queue) bool {
	return !strings.HasPrefix(q.Subscription, "$") && !isCopy(q) && (q.Subscription != "" || !q.Temporary())
}

func compareTargets(x, y Target) int {
	return cmp.Or(cmp.Compare(x.Destination.String(), y.Destination.String()), cmp.Compare(x.Subscription, y.Subscription))
}

func checkTarget(t Target) error {
	if err := t.Destination.ValidatePattern(); err != nil || t.Subscription == "" {
		return err
	}
	if t.Destination.IsQueue() {
		return fmt.Errorf("%v cannot have a subscription; only a topic can", t.Destination)
	}
	return message.ValidateName("subscription", strings.TrimPrefix(t.Subscription, routing.NonDurablePrefix))
}

// Resolve gives the queues that t stands for, at least one, or a *NotFoundError.
// A subscription is found under its own topic or pattern, or else under any topic that its pattern covers.
func (ad *Admin) Resolve(ctx context.Context, t Target) ([]Target, error) {
	if err := cmp.Or(ad.available(), checkTarget(t)); err != nil {
		return nil, err
	}
	known, err := ad.app.inspector.Queues(ctx)
	if err != nil {
		return nil, err
	}
	known = slices.DeleteFunc(known, func(q Target) bool { return !isListed(q) })
	slices.SortFunc(known, compareTargets)
	var exact, covering []Target
	for _, q := range known {
		switch {
		case t.Subscription != "" && q.Subscription != t.Subscription:
		case q.Destination == t.Destination:
			exact = append(exact, q)
		case q.Destination.Matches(t.Destination) && t.Destination.Validate() == nil:
			covering = append(covering, q)
		}
	}
	if len(exact) > 0 {
		return exact, nil
	}
	// What is done to a wider subscription reaches other topics' messages too, so it must be asked for by name.
	if len(covering) == 1 && t.Subscription != "" {
		return covering, nil
	}
	return nil, &NotFoundError{t, known}
}

func (ad *Admin) resolveOne(ctx context.Context, t Target) (Target, error) {
	queues, err := ad.Resolve(ctx, t)
	if err != nil {
		return t, err
	}
	if len(queues) > 1 {
		return t, fmt.Errorf("%v has %d subscriptions; name one", t.Destination, len(queues))
	}
	return queues[0], nil
}

func (a *App) allStats(ctx context.Context) ([]transports.Queue, []transports.Stats, error) {
	queues, err := a.inspector.Queues(ctx)
	if err != nil || len(queues) == 0 {
		return nil, nil, err
	}
	slices.SortFunc(queues, compareTargets)
	stats, err := a.inspector.Stats(ctx, queues)
	return queues, stats, err
}

// QueueInfo is the state of one queue or subscription.
type QueueInfo struct {
	Destination  message.Destination `json:"destination"`
	Subscription string              `json:"subscription"`
	// Waiting includes the Blocked ones, which wait behind their key. Running counts all that workers hold.
	Waiting int64 `json:"waiting"`
	Running int64 `json:"running"`
	Delayed int64 `json:"delayed"`
	Dead    int64 `json:"dead"`
	Blocked int64 `json:"blocked"`
	// OldestAge is that of the oldest message that could be fetched.
	OldestAge time.Duration `json:"oldest_age_ns"`

	// These count since the queue was created. Two readings give a rate. Entered is all that ever came in.
	Entered int64 `json:"entered"`
	Acked   int64 `json:"acked"`
	Expired int64 `json:"expired"`
	Removed int64 `json:"removed"`
	Buried  int64 `json:"buried"`

	Workers int `json:"workers"`
	// LastAttended is when a worker was last there, or else when the queue was created.
	LastAttended time.Time `json:"last_attended"`
	Paused       bool      `json:"paused"`
	NonDurable   bool      `json:"non_durable"`
	Selector     string    `json:"selector"`
	// MaxDepth is stored. The other limits are the tightest that a live worker has. 0 is none.
	MaxDepth          int64   `json:"max_depth"`
	GlobalConcurrency int     `json:"global_concurrency"`
	RatePerSecond     float64 `json:"rate_per_second"`
}

// Target names the queue.
func (q QueueInfo) Target() Target {
	return Target{Destination: q.Destination, Subscription: q.Subscription}
}

// List gives every queue and subscription, in order of name.
func (ad *Admin) List(ctx context.Context) ([]QueueInfo, error) {
	if err := ad.available(); err != nil {
		return nil, err
	}
	queues, err := ad.app.inspector.Queues(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(queues, compareTargets)
	return ad.describe(ctx, slices.DeleteFunc(queues, func(q Target) bool { return !isListed(q) }))
}

// Describe is List for the queues that t stands for.
func (ad *Admin) Describe(ctx context.Context, t Target) ([]QueueInfo, error) {
	queues, err := ad.Resolve(ctx, t)
	if err != nil {
		return nil, err
	}
	return ad.describe(ctx, queues)
}

// listSweepPages bounds the expired messages that a listing frees first, so that it does not count them.
const listSweepPages = 8

func (ad *Admin) describe(ctx context.Context, queues []Target) ([]QueueInfo, error) {
	a := ad.app
	if len(queues) == 0 {
		return nil, nil
	}
	stats, err := a.inspector.Stats(ctx, queues)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(stats, func(s transports.Stats) bool { return s.HasExpired }); i >= 0 {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		for ; i < len(queues); i++ {
			if stats[i].HasExpired {
				_ = a.sweepExpired(brief, queues[i], listSweepPages) // the janitor will, if this cannot
			}
		}
		cancel()
		if stats, err = a.inspector.Stats(ctx, queues); err != nil {
			return nil, err
		}
	}
	tables, err := a.tablesOf(ctx, queues)
	if err != nil {
		return nil, err
	}
	infos := make([]QueueInfo, 0, len(queues))
	for i, q := range queues {
		if !stats[i].Exists || q.Temporary() && len(stats[i].Members) == 0 {
			continue
		}
		info := a.queueInfo(q, &stats[i])
		if table := tables[q.Shard()]; table != nil {
			if route := table.Find(q); route != nil {
				info.Selector = route.Selector
			}
		}
		infos = append(infos, info)
	}
	return infos, nil
}

// tablesOf loads the routing tables of those queues that belong to topics.
func (a *App) tablesOf(ctx context.Context, queues []Target) (map[transports.Shard]*routing.Table, error) {
	tables := map[transports.Shard]*routing.Table{}
	var shards []transports.Shard
	for _, q := range queues {
		if _, seen := tables[q.Shard()]; !seen && q.Destination.IsTopic() {
			tables[q.Shard()], shards = nil, append(shards, q.Shard())
		}
	}
	if len(shards) == 0 {
		return tables, nil
	}
	loaded, err := a.router.Load(ctx, shards...)
	for i := range loaded {
		tables[shards[i]] = loaded[i]
	}
	return tables, err
}

func (a *App) queueInfo(q Target, s *transports.Stats) QueueInfo {
	info := QueueInfo{
		Destination: q.Destination, Subscription: q.Subscription, NonDurable: q.Temporary(),
		Waiting: s.Ready + s.Blocked, Blocked: s.Blocked, Running: s.Running, Delayed: s.Delayed, Dead: s.Dead,
		Acked: s.Acked, Expired: s.Expired, Removed: s.Removed, Buried: s.Buried, OldestAge: a.ageOf(s.OldestReady),
		Workers: len(s.Members), LastAttended: time.UnixMilli(s.LastAttended), Paused: s.Paused, MaxDepth: s.MaxDepth,
	}
	info.Entered = info.Waiting + s.Running + s.Delayed + s.Dead + s.Acked + s.Expired + s.Removed
	for _, member := range membersOf(s) {
		info.GlobalConcurrency = tightest(info.GlobalConcurrency, member.GlobalConcurrency)
		info.RatePerSecond = tightest(info.RatePerSecond, member.RatePerSecond)
	}
	return info
}

func tightest[T int | float64](x, y T) T {
	if x == 0 || y == 0 {
		return x + y
	}
	return min(x, y)
}
