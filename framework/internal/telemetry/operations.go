package telemetry

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Operation is a send, a receive or a handler call under way. It is nil when there is nothing to record.
type Operation struct {
	span     trace.Span
	began    time.Time
	labels   metric.MeasurementOption
	duration metric.Float64Histogram
	counter  metric.Int64Counter
	count    int
}

// SetID names the one message that was sent.
func (op *Operation) SetID(id string) {
	if op != nil && op.span != nil {
		op.span.SetAttributes(semconv.MessagingMessageID(id))
	}
}

// End finishes the span and records the metrics.
func (op *Operation) End(ctx context.Context, err error) {
	if op == nil {
		return
	}
	if _, snoozed := errors.AsType[*handlers.SnoozeError](err); snoozed {
		err = nil
	}
	if op.span != nil {
		if err != nil {
			op.span.SetAttributes(semconv.ErrorType(err))
			op.span.SetStatus(codes.Error, err.Error())
			op.span.RecordError(err)
		}
		op.span.End()
	}
	if op.labels == nil {
		return
	}
	if seconds := time.Since(op.began).Seconds(); err != nil {
		failed := metric.WithAttributes(semconv.ErrorType(err))
		op.duration.Record(ctx, seconds, op.labels, failed)
		op.counter.Add(ctx, int64(op.count), op.labels, failed)
	} else {
		op.duration.Record(ctx, seconds, op.labels)
		op.counter.Add(ctx, int64(op.count), op.labels)
	}
}

func (t *Telemetry) operationAttributes(operation string, more ...attribute.KeyValue) []attribute.KeyValue {
	return slices.Concat(t.common, more, []attribute.KeyValue{
		semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeKey.String(operation),
	})
}

// StartSend begins a send of count messages. The messages should carry the context that it returns.
func (t *Telemetry) StartSend(ctx context.Context, to message.Destination, count int) (context.Context, *Operation) {
	tracing, metering := t.tracing(), t.metering()
	if !tracing && !metering {
		return ctx, nil
	}
	op := &Operation{began: time.Now(), duration: t.operationDuration, counter: t.sent, count: count}
	if metering {
		op.labels = t.senderLabels(to)
	}
	if tracing {
		name := "send " + to.Name()
		attrs := t.operationAttributes("send", semconv.MessagingDestinationName(to.Name()), semconv.MessagingClientID(t.options.ClientID))
		if (transports.Queue{Destination: to}).Temporary() {
			name, attrs = "send", append(attrs, semconv.MessagingDestinationTemporary(true))
		}
		if count != 1 {
			attrs = append(attrs, semconv.MessagingBatchMessageCount(count))
		}
		ctx, op.span = t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attrs...))
	}
	return ctx, op
}

// Consumer makes the spans and metrics of one binding.
type Consumer struct {
	*Telemetry
	name, processName string
	// pattern says that its messages have destinations of many names.
	pattern                      bool
	processOptions               []trace.SpanStartOption
	attrs                        []attribute.KeyValue
	processAttrs                 []attribute.KeyValue
	labels                       metric.MeasurementOption
	processLabels, receiveLabels metric.MeasurementOption
}

// Consumer labels by the binding's queue or topic pattern, never by what a sender chose.
func (t *Telemetry) Consumer(q transports.Queue) *Consumer {
	c := &Consumer{Telemetry: t, name: q.Destination.Name(), processName: "process " + q.Destination.Name()}
	if c.pattern = strings.ContainsAny(c.name, "*#"); c.pattern {
		c.attrs = append(c.attrs, semconv.MessagingDestinationTemplate(c.name))
	} else {
		c.attrs = append(c.attrs, semconv.MessagingDestinationName(c.name))
	}
	if q.Subscription != "" && !q.Temporary() {
		c.attrs = append(c.attrs, semconv.MessagingDestinationSubscriptionName(q.Subscription))
	}
	c.processAttrs = t.operationAttributes("process", c.attrs...)
	c.processOptions = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(c.processAttrs...)}
	c.labels = metric.WithAttributes(slices.Concat(t.common, c.attrs)...)
	c.processLabels = metric.WithAttributes(c.processAttrs...)
	c.receiveLabels = metric.WithAttributes(t.operationAttributes("receive", c.attrs...)...)
	return c
}

// Carried is a message with the span that it was sent in.
type Carried struct {
	Message *message.Message
	Origin  trace.SpanContext
}

// StartProcess begins a handler call. ctx already has the message's context from Extract.
func (c *Consumer) StartProcess(ctx context.Context, m *message.Message) (context.Context, *Operation) {
	op := c.processOperation(1)
	if op == nil || !c.tracing() {
		return ctx, op
	}
	origin := trace.SpanContextFromContext(ctx)
	if origin.IsValid() && !origin.IsSampled() && !c.options.LinkSpans && !c.pattern {
		// The span will hardly be recorded, so it gets the message's own attributes only once it is.
		if ctx, op.span = c.tracer.Start(ctx, c.processName, c.processOptions...); op.span.IsRecording() {
			op.span.SetAttributes(c.messageAttributes(m)...)
		}
		return ctx, op
	}
	options := append(append(make([]trace.SpanStartOption, 0, 5), c.processOptions...), trace.WithAttributes(c.messageAttributes(m)...))
	if c.options.LinkSpans && origin.IsValid() {
		options = append(options, trace.WithNewRoot(), trace.WithLinks(trace.Link{SpanContext: origin}))
	}
	ctx, op.span = c.tracer.Start(ctx, c.processName, options...)
	return ctx, op
}

// StartBatch begins one call for several messages, with a link to each.
func (c *Consumer) StartBatch(ctx context.Context, ms []Carried) (context.Context, *Operation) {
	op := c.processOperation(len(ms))
	if op != nil && c.tracing() {
		ctx, op.span = c.tracer.Start(ctx, c.processName, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithNewRoot(),
			trace.WithAttributes(c.processAttrs...), trace.WithAttributes(semconv.MessagingBatchMessageCount(len(ms))),
			trace.WithLinks(c.links(ms)...))
	}
	return ctx, op
}

func (c *Consumer) processOperation(count int) *Operation {
	metering := c.metering()
	if !metering && !c.tracing() {
		return nil
	}
	op := &Operation{duration: c.processDuration, counter: c.consumed, count: count}
	if metering {
		op.began, op.labels = time.Now(), c.processLabels
	}
	return op
}

// Received records a receive that began at began and brought ms. One that brings nothing is not recorded.
func (c *Consumer) Received(ctx context.Context, began time.Time, ms []Carried) {
	op := Operation{began: began, duration: c.operationDuration, counter: c.consumed, count: len(ms)}
	if c.metering() {
		op.labels = c.receiveLabels
	}
	if c.tracing() {
		attrs := []attribute.KeyValue{semconv.MessagingBatchMessageCount(len(ms))}
		if len(ms) == 1 {
			attrs = c.messageAttributes(ms[0].Message)
		}
		ctx, op.span = c.tracer.Start(ctx, "receive "+c.name, trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(began),
			trace.WithAttributes(c.operationAttributes("receive", c.attrs...)...), trace.WithAttributes(attrs...),
			trace.WithLinks(c.links(ms)...))
	}
	op.End(ctx, nil)
}

func (c *Consumer) links(ms []Carried) (links []trace.Link) {
	for _, m := range ms {
		if m.Origin.IsValid() {
			links = append(links, trace.Link{SpanContext: m.Origin, Attributes: []attribute.KeyValue{semconv.MessagingMessageID(m.Message.ID)}})
		}
	}
	return links
}

func (c *Consumer) messageAttributes(m *message.Message) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 5), semconv.MessagingMessageID(m.ID),
		semconv.MessagingDestinationName(m.Destination.Name()), semconv.MessagingClientID(c.options.ClientID),
		attribute.Int("onmessage.attempt", m.Attempt))
	if m.CorrelationID != "" {
		attrs = append(attrs, semconv.MessagingMessageConversationID(m.CorrelationID))
	}
	return attrs
}
