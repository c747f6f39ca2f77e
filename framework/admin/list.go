package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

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
	// OldestAge is that of the oldest message that is due and waits, for a worker or behind its key.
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
	MaxDepth            int64   `json:"max_depth"`
	GlobalConcurrency   int     `json:"global_concurrency"`
	RatePerSecond       float64 `json:"rate_per_second"`
	TenantConcurrency   int     `json:"tenant_concurrency"`
	TenantRatePerSecond float64 `json:"tenant_rate_per_second"`

	// Troubles has the worst first. A queue with none is healthy.
	Troubles []Trouble `json:"troubles"`
}

// Left counts the messages that are no longer work to do: acknowledged, expired, removed or dead.
func (q QueueInfo) Left() int64 { return q.Acked + q.Expired + q.Removed + q.Dead }

// Target names the queue.
func (q QueueInfo) Target() Target {
	return Target{Destination: q.Destination, Subscription: q.Subscription}
}

// List gives every queue and subscription, in order of name.
func (ad *Admin) List(ctx context.Context) ([]QueueInfo, error) {
	if err := ad.available(); err != nil {
		return nil, err
	}
	queues, err := ad.client.Inspector.Queues(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(queues, role.Compare)
	return ad.describe(ctx, slices.DeleteFunc(queues, func(q Target) bool { return !role.IsListed(q) }))
}

// Describe is List for the queues that t stands for.
func (ad *Admin) Describe(ctx context.Context, t Target) ([]QueueInfo, error) {
	queues, err := ad.Resolve(ctx, t)
	if err != nil {
		return nil, err
	}
	return ad.describe(ctx, queues)
}

func (ad *Admin) describe(ctx context.Context, queues []Target) ([]QueueInfo, error) {
	if len(queues) == 0 {
		return nil, nil
	}
	stats, err := ad.client.Inspector.Stats(ctx, queues)
	if err != nil {
		return nil, err
	}
	tables, err := ad.tablesOf(ctx, queues)
	if err != nil {
		return nil, err
	}
	infos := make([]QueueInfo, 0, len(queues))
	for i, q := range queues {
		if !stats[i].Exists || q.Temporary() && len(stats[i].Members) == 0 {
			continue
		}
		if err := ad.discountExpired(ctx, q, &stats[i]); err != nil {
			return nil, err
		}
		info := ad.queueInfo(q, &stats[i])
		if info.Troubles, err = ad.troublesOf(ctx, info, &stats[i]); err != nil {
			return nil, err
		}
		if table := tables[q.Shard()]; table != nil {
			if route := table.Find(q); route != nil {
				info.Selector = route.Selector
			}
		}
		infos = append(infos, info)
	}
	return infos, nil
}

// discountExpired counts the messages that only wait to be swept as expired already. It reads the statuses
// of one page of them, and takes any more from the largest count.
func (ad *Admin) discountExpired(ctx context.Context, q Target, s *transports.Stats) error {
	if s.PastExpiry == 0 {
		return nil
	}
	page, err := ad.client.Inspector.Browse(ctx, q, transports.Expired, nil, catalogue.PageSize)
	counts := map[transports.Status]*int64{transports.Ready: &s.Ready, transports.Blocked: &s.Blocked, transports.Delayed: &s.Delayed}
	discount := func(status transports.Status, n int64) int64 {
		n = min(n, *counts[status])
		*counts[status], s.Expired = *counts[status]-n, s.Expired+n
		return n
	}
	now := ad.client.Store.Now().UnixMilli()
	for _, m := range page {
		if m.Status == transports.Delayed && m.Due <= now {
			m.Status = transports.Ready
		}
		discount(m.Status, 1)
	}
	rest := s.PastExpiry - int64(len(page))
	if len(page) < catalogue.PageSize { // it has all but those that run, unless the store cut its search short
		rest -= s.Running
	}
	for _, status := range slices.SortedFunc(maps.Keys(counts), func(x, y transports.Status) int { return cmp.Compare(*counts[y], *counts[x]) }) {
		rest -= discount(status, max(rest, 0))
	}
	if s.Ready == 0 {
		s.OldestReady = 0
	}
	if s.Blocked == 0 {
		s.OldestBlocked = 0
	}
	return err
}

// tablesOf loads the routing tables of those queues that belong to topics.
func (ad *Admin) tablesOf(ctx context.Context, queues []Target) (map[transports.Shard]*routing.Table, error) {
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
	loaded, err := ad.client.Router.Load(ctx, shards...)
	for i := range loaded {
		tables[shards[i]] = loaded[i]
	}
	return tables, err
}

func (ad *Admin) queueInfo(q Target, s *transports.Stats) QueueInfo {
	info := QueueInfo{
		Destination: q.Destination, Subscription: q.Subscription, NonDurable: q.Temporary(),
		Waiting: s.Ready + s.Blocked, Blocked: s.Blocked, Running: s.Running, Delayed: s.Delayed, Dead: s.Dead,
		Acked: s.Acked, Expired: s.Expired, Removed: s.Removed, Buried: s.Buried, OldestAge: ad.client.OldestAge(s),
		Workers: len(s.Members), LastAttended: time.UnixMilli(s.LastAttended), Paused: s.Paused, MaxDepth: s.MaxDepth,
	}
	info.Entered = info.Waiting + s.Running + s.Delayed + s.Dead + s.Acked + s.Expired + s.Removed
	for _, member := range presence.Of(s) {
		info.GlobalConcurrency = tightest(info.GlobalConcurrency, member.GlobalConcurrency)
		info.RatePerSecond = tightest(info.RatePerSecond, member.RatePerSecond)
		info.TenantConcurrency = tightest(info.TenantConcurrency, member.TenantConcurrency)
		info.TenantRatePerSecond = tightest(info.TenantRatePerSecond, member.TenantRatePerSecond)
	}
	return info
}

func tightest[T int | float64](x, y T) T {
	if x == 0 || y == 0 {
		return x + y
	}
	return min(x, y)
}
