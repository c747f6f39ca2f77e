package worker

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	logservice "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	metricservice "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logpb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricpb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// collector receives OTLP over HTTP.
type collector struct {
	url string

	mu      sync.Mutex
	traces  traceservice.ExportTraceServiceRequest
	metrics metricservice.ExportMetricsServiceRequest
	logs    logservice.ExportLogsServiceRequest
}

func newCollector(t *testing.T) *collector {
	c, mux := new(collector), http.NewServeMux()
	for path, received := range map[string]proto.Message{"/v1/traces": &c.traces, "/v1/metrics": &c.metrics, "/v1/logs": &c.logs} {
		mux.HandleFunc("POST "+path, func(_ http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			assert.NoError(t, err)
			c.mu.Lock()
			defer c.mu.Unlock()
			assert.NoError(t, proto.UnmarshalOptions{Merge: true}.Unmarshal(body, received))
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *collector) vars() vars { return vars{"OTEL_EXPORTER_OTLP_ENDPOINT": c.url} }

func attributeOf(attributes []*commonpb.KeyValue, key string) *commonpb.AnyValue {
	for _, a := range attributes {
		if a.Key == key {
			return a.Value
		}
	}
	return nil
}

func textOf(attributes []*commonpb.KeyValue, key string) string {
	return attributeOf(attributes, key).GetStringValue()
}

type span struct {
	*tracepb.Span
	service string
}

func (c *collector) spans() (spans []span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.traces.ResourceSpans {
		for _, scope := range r.ScopeSpans {
			for _, s := range scope.Spans {
				spans = append(spans, span{s, textOf(r.Resource.Attributes, "service.name")})
			}
		}
	}
	return spans
}

// spansOf picks by name and message id. A span of no single message has the id "".
func (c *collector) spansOf(name, id string) (spans []span) {
	for _, s := range c.spans() {
		if s.Name == name && textOf(s.Attributes, "messaging.message.id") == id {
			spans = append(spans, s)
		}
	}
	return spans
}

// point is a counter's or gauge's value, or a histogram's count.
type point struct {
	metric     string
	attributes []*commonpb.KeyValue
	value      float64
	bounds     []float64
}

func (c *collector) points() (points []point) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.metrics.ResourceMetrics {
		for _, scope := range r.ScopeMetrics {
			for _, m := range scope.Metrics {
				for _, numbers := range [][]*metricpb.NumberDataPoint{m.GetSum().GetDataPoints(), m.GetGauge().GetDataPoints()} {
					for _, p := range numbers {
						points = append(points, point{m.Name, p.Attributes, float64(p.GetAsInt()) + p.GetAsDouble(), nil})
					}
				}
				for _, p := range m.GetHistogram().GetDataPoints() {
					points = append(points, point{m.Name, p.Attributes, float64(p.Count), p.ExplicitBounds})
				}
			}
		}
	}
	return points
}

// total adds up a metric's points for one destination.
func (c *collector) total(metric, destination string) (total float64, found bool) {
	for _, p := range c.points() {
		if p.metric == metric && textOf(p.attributes, "messaging.destination.name") == destination {
			total, found = total+p.value, true
		}
	}
	return total, found
}

func (c *collector) records(body string) (records []*logpb.LogRecord) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.logs.ResourceLogs {
		for _, scope := range r.ScopeLogs {
			for _, record := range scope.LogRecords {
				if record.Body.GetStringValue() == body {
					records = append(records, record)
				}
			}
		}
	}
	return records
}
