package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// maxSenderLabels bounds the destination names on send metrics, since a program may put ids in them.
const maxSenderLabels = 200

type instruments struct {
	sent, consumed                          metric.Int64Counter
	retries, deadLetters, expired, unrouted metric.Int64Counter
	operationDuration, processDuration      metric.Float64Histogram
	depth, busy, size                       metric.Int64ObservableGauge
	oldest                                  metric.Float64ObservableGauge
}

// usable reports err. The API promises an instrument that works even so.
func usable[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

func newInstruments(meter metric.Meter) instruments {
	counter := func(name, description string) metric.Int64Counter {
		return usable(meter.Int64Counter(name, metric.WithUnit("{message}"), metric.WithDescription(description)))
	}
	histogram := func(name, description string) metric.Float64Histogram {
		return usable(meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)))
	}
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		return usable(meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	return instruments{
		sent:              counter("messaging.client.sent.messages", "Messages that the program tried to send."),
		consumed:          counter("messaging.client.consumed.messages", "Deliveries to the program."),
		operationDuration: histogram("messaging.client.operation.duration", "Time that a send or a receive took."),
		processDuration:   histogram("messaging.process.duration", "Time that a handler took."),
		retries:           counter("onmessage.retries", "Failed attempts that will be repeated."),
		deadLetters:       counter("onmessage.dead_letters", "Messages that became dead letters."),
		expired:           counter("onmessage.expired", "Messages dropped because they had expired."),
		unrouted:          counter("onmessage.unrouted", "Topic messages that no subscription matched."),
		depth:             gauge("onmessage.queue.depth", "{message}", "Messages in a queue, by state."),
		busy:              gauge("onmessage.pool.busy", "{slot}", "Pool slots that are running a handler."),
		size:              gauge("onmessage.pool.size", "{slot}", "Pool slots."),
		oldest: usable(meter.Float64ObservableGauge("onmessage.queue.oldest_age", metric.WithUnit("s"),
			metric.WithDescription("Age of the oldest waiting message."))),
	}
}

func (t *Telemetry) senderLabels(to message.Destination) metric.MeasurementOption {
	name := to.Name()
	if (transports.Queue{Destination: to}).Temporary() {
		name = "(temporary)"
	}
	t.mu.RLock()
	if _, known := t.senders[name]; !known && len(t.senders) >= maxSenderLabels {
		name = "(other)"
	}
	labels := t.senders[name]
	t.mu.RUnlock()
	if labels == nil {
		labels = metric.WithAttributes(t.operationAttributes("send", semconv.MessagingDestinationName(name))...)
		t.mu.Lock()
		t.senders[name] = labels
		t.mu.Unlock()
	}
	return labels
}

// Unrouted counts a topic message that reached no subscription.
func (t *Telemetry) Unrouted(ctx context.Context, to message.Destination) {
	if t.metering() {
		t.unrouted.Add(ctx, 1, t.senderLabels(to))
	}
}

// Settled counts the outcomes other than success.
func (c *Consumer) Settled(ctx context.Context, retries, dead, expired int) {
	if c.metering() {
		c.retries.Add(ctx, int64(retries), c.labels)
		c.deadLetters.Add(ctx, int64(dead), c.labels)
		c.expired.Add(ctx, int64(expired), c.labels)
	}
}

// Reading is the state of one binding when metrics are collected.
type Reading struct {
	Consumer   *Consumer
	Busy, Size int
	// Stats is nil if the store could not be read.
	Stats     *transports.Stats
	OldestAge time.Duration
}

// Observe has read called at each collection, until stop.
func (t *Telemetry) Observe(read func(context.Context) []Reading) (stop func() error, err error) {
	registration, err := t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		for _, r := range read(ctx) {
			labels := r.Consumer.labels
			o.ObserveInt64(t.busy, int64(r.Busy), labels)
			o.ObserveInt64(t.size, int64(r.Size), labels)
			if s := r.Stats; s != nil {
				t.observeDepth(o, labels, Depth{s.Ready + s.Blocked, s.Running, s.Delayed, s.Dead, r.OldestAge})
			}
		}
		return nil
	}, t.depth, t.oldest, t.busy, t.size)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
