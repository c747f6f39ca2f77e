package httpmessage

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/onmessage/onmessage/message"
)

var w3c = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// ReadTrace gives the context in which to send ms. A span that a middleware has begun comes first, then the request's
// traceparent, and then that of a lone CloudEvent.
func ReadTrace(ctx context.Context, from http.Header, ms []*message.Message) context.Context {
	switch {
	case trace.SpanContextFromContext(ctx).IsValid():
		return ctx
	case len(ms) == 1 && isEvent(ms[0]):
		a := attributes(ms[0].Properties)
		ctx = w3c.Extract(ctx, propagation.MapCarrier{
			"traceparent": a.text(attributeProperty + "traceparent"), "tracestate": a.text(attributeProperty + "tracestate"),
		})
	}
	if from["Traceparent"] == nil && from["Baggage"] == nil {
		return ctx
	}
	return w3c.Extract(ctx, propagation.HeaderCarrier(from))
}

// WriteTrace sets the headers that ReadTrace reads.
func WriteTrace(ctx context.Context, to http.Header) { w3c.Inject(ctx, propagation.HeaderCarrier(to)) }
