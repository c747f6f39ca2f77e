package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Depth is what a queue holds. Its workers and ObserveNamespace report it alike.
type Depth struct {
	Waiting, Running, Delayed, Dead int64
	OldestAge                       time.Duration
}

func (t *Telemetry) observeDepth(o metric.Observer, labels metric.MeasurementOption, d Depth) {
	o.ObserveFloat64(t.oldest, d.OldestAge.Seconds(), labels)
	for state, n := range map[string]int64{"waiting": d.Waiting, "running": d.Running, "delayed": d.Delayed, "dead": d.Dead} {
		o.ObserveInt64(t.depth, n, labels, metric.WithAttributes(attribute.String("state", state)))
	}
}

// Namespace is one reading of all that a store holds.
type Namespace struct {
	Queues []QueueHealth
	// NextTicks has the time until a schedule next sends to each destination, which is negative for a late tick.
	NextTicks map[message.Destination]time.Duration
	// Upkeep counts the framework's own messages that any started App would handle now.
	Upkeep int64
}

// QueueHealth is one queue's part of a Namespace.
type QueueHealth struct {
	Queue transports.Queue
	Depth
	Workers int
	// Troubles has the level of each kind.
	Troubles map[string]transports.Level
}

// ObserveNamespace has provider call read at each collection, until stop. If read gives nil, the store is reported
// as down and nothing else is, since a zero would pass for an empty queue.
func (t *Telemetry) ObserveNamespace(provider metric.MeterProvider, read func(context.Context) *Namespace) (stop func() error, err error) {
	options := t.options
	options.MeterProvider = provider
	t = New(options)
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		return usable(t.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	up := gauge("onmessage.store.up", "", "1 if the store could be read, and else 0.")
	workers := gauge("onmessage.queue.workers", "{worker}", "Live workers of a queue.")
	trouble := gauge("onmessage.queue.trouble", "{trouble}", "1 for each kind of trouble that a queue has.")
	upkeep := gauge("onmessage.upkeep.depth", "{message}", "The framework's own messages that need any one worker.")
	nextTick := usable(t.meter.Float64ObservableGauge("onmessage.schedule.next_tick", metric.WithUnit("s"),
		metric.WithDescription("Time until a schedule next sends to a destination; negative if a tick is late.")))
	common := metric.WithAttributes(t.common...)
	registration, err := t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		n := read(ctx)
		if n == nil {
			o.ObserveInt64(up, 0, common)
			return nil
		}
		o.ObserveInt64(up, 1, common)
		o.ObserveInt64(upkeep, n.Upkeep, common)
		for _, q := range n.Queues {
			labels := t.Consumer(q.Queue).labels
			t.observeDepth(o, labels, q.Depth)
			o.ObserveInt64(workers, int64(q.Workers), labels)
			for kind, level := range q.Troubles {
				o.ObserveInt64(trouble, 1, labels, metric.WithAttributes(attribute.String("kind", kind), attribute.String("level", string(level))))
			}
		}
		for to, left := range n.NextTicks {
			o.ObserveFloat64(nextTick, left.Seconds(), t.Consumer(transports.Queue{Destination: to}).labels)
		}
		return nil
	}, up, upkeep, t.depth, t.oldest, workers, trouble, nextTick)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
