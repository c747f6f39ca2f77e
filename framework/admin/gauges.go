package admin

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// gaugesTimeout is under the 10 s that Prometheus gives a scrape by default, so that it hears of a silent store.
const gaugesTimeout = 8 * time.Second

// Observe has provider report every queue and durable subscription, also those with no worker, until stop. Each
// collection reads the store. If that fails, onmessage.store.up is 0 and the other gauges are left out.
//
// A queue takes four series of one gauge, so past 499 queues the SDK needs a higher cardinality limit than its default.
func (ad *Admin) Observe(provider metric.MeterProvider) (stop func() error, err error) {
	if err := ad.available(); err != nil {
		return nil, err
	}
	return ad.client.Telemetry.ObserveNamespace(provider, func(ctx context.Context) *telemetry.Namespace {
		ctx, cancel := context.WithTimeout(ctx, gaugesTimeout)
		defer cancel()
		n, err := ad.readNamespace(ctx)
		if err != nil {
			ad.client.Warnings.Trouble("the store could not be read for metrics", "error", err)
		}
		return n
	})
}

func (ad *Admin) readNamespace(ctx context.Context) (*telemetry.Namespace, error) {
	schedules, err := ad.Schedules(ctx)
	if err != nil {
		return nil, err
	}
	n, now := &telemetry.Namespace{NextTicks: map[message.Destination]time.Duration{}}, ad.client.Store.Now()
	for _, s := range schedules {
		if soonest, known := n.NextTicks[s.Destination]; !s.Next.IsZero() && (!known || s.Next.Sub(now) < soonest) {
			n.NextTicks[s.Destination] = s.Next.Sub(now)
		}
	}

	queues, err := ad.client.Inspector.Queues(ctx)
	if err != nil {
		return nil, err
	}
	own, err := ad.client.Inspector.Stats(ctx, slices.DeleteFunc(slices.Clone(queues), func(q Target) bool {
		return !role.IsForAnyApp(q)
	}))
	if err != nil {
		return nil, err
	}
	for _, s := range own {
		n.Upkeep += s.Ready + s.Running
	}

	// A non-durable subscription has no lasting name to go by, and has a worker that reports it.
	infos, err := ad.describe(ctx, slices.DeleteFunc(queues, func(q Target) bool { return !role.IsListed(q) || q.Temporary() }))
	if err != nil {
		return nil, err
	}
	for _, q := range infos {
		health := telemetry.QueueHealth{
			Queue: q.Target(), Workers: q.Workers, Troubles: map[string]transports.Level{},
			Depth: telemetry.Depth{Waiting: q.Waiting, Running: q.Running, Delayed: q.Delayed, Dead: q.Dead, OldestAge: q.OldestAge},
		}
		for _, t := range q.Troubles {
			health.Troubles[string(t.Kind)] = t.Level
		}
		n.Queues = append(n.Queues, health)
	}
	return n, nil
}
