//go:build !onmessage_noexporters

package worker

import (
	"context"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"go.opentelemetry.io/contrib/bridges/otelslog"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/stdout/stdoutlog"
	"go.opentelemetry.io/otel/exporters/stdout/stdoutmetric"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// maxSeries bounds each metric. A binding takes four series of its depth, so the SDK's 2,000 would merge those of all
// bindings past 499. There is still a limit, since the program's own metrics may have labels that never end.
const maxSeries = 50_000

// exporter opens one way out, for each signal that it can take.
type exporter struct {
	traces  func(context.Context, export) (sdktrace.SpanExporter, error)
	metrics func(context.Context, export) (sdkmetric.Reader, error)
	logs    func(context.Context, export) (sdklog.Exporter, error)
}

// exporterTable has nil for one that the build has left out.
var exporterTable = map[string]*exporter{
	"otlp":       otlpExporter,
	"prometheus": {metrics: servePrometheus},
	"console": {
		traces: func(context.Context, export) (sdktrace.SpanExporter, error) { return stdouttrace.New() },
		metrics: func(_ context.Context, x export) (sdkmetric.Reader, error) {
			return x.periodic(stdoutmetric.New())
		},
		logs: func(context.Context, export) (sdklog.Exporter, error) { return stdoutlog.New() },
	},
}

// leftOutBy gives the build tag that has left an exporter out, if one has.
func leftOutBy(exporter string) string {
	if exporterTable[exporter] == nil {
		return "onmessage_no" + exporter
	}
	return ""
}

// start makes a provider for each signal that has somewhere to go.
func (e *exporters) start(ctx context.Context, s otelSettings, endpoints *Endpoints) error {
	var traces []sdktrace.TracerProviderOption
	var metrics []sdkmetric.Option
	var logs []sdklog.LoggerProviderOption
	if endpoints != nil {
		reader, handler, err := newScrapeReader(true)
		if err != nil {
			return err
		}
		endpoints.metrics.Store(&handler)
		metrics = append(metrics, sdkmetric.WithReader(reader))
	}
	for _, x := range s.traces {
		if to, err := exporterTable[x.exporter].traces(ctx, x); e.accept(x.variable, err) {
			traces = append(traces, sdktrace.WithBatcher(to))
		}
	}
	for _, x := range s.metrics {
		if to, err := exporterTable[x.exporter].metrics(ctx, x); e.accept(x.variable, err) {
			metrics = append(metrics, sdkmetric.WithReader(to))
		}
	}
	for _, x := range s.logs {
		if to, err := exporterTable[x.exporter].logs(ctx, x); e.accept(x.variable, err) {
			logs = append(logs, sdklog.WithProcessor(sdklog.NewBatchProcessor(to)))
		}
	}
	if len(traces)+len(metrics)+len(logs) == 0 {
		return nil
	}
	process, err := describeProcess(ctx)
	e.accept("OTEL_RESOURCE_ATTRIBUTES", err) // process has the attributes that could be read
	if len(traces) > 0 {
		provider := sdktrace.NewTracerProvider(append(traces, sdktrace.WithResource(process))...)
		e.traces, e.stops = provider, append(e.stops, provider.Shutdown)
	}
	if len(metrics) > 0 {
		provider := sdkmetric.NewMeterProvider(append(metrics, sdkmetric.WithResource(process), sdkmetric.WithCardinalityLimit(maxSeries))...)
		e.metrics, e.stops = provider, append(e.stops, provider.Shutdown)
	}
	if len(logs) > 0 {
		provider := sdklog.NewLoggerProvider(append(logs, sdklog.WithResource(process))...)
		e.logs = otelslog.NewHandler("github.com/onmessage/onmessage", otelslog.WithLoggerProvider(provider))
		e.stops = append(e.stops, provider.Shutdown)
	}
	return nil
}

// accept reports whether err is nil, and otherwise keeps it for a warning.
func (e *exporters) accept(variable string, err error) bool {
	if err != nil {
		e.ignored = append(e.ignored, blame(variable, err))
	}
	return err == nil
}

// describeProcess gives each process an id of its own, without which the counters of a service's workers would mix.
func describeProcess(ctx context.Context) (*resource.Resource, error) {
	return resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(), resource.WithAttributes(
		attribute.String("service.name", filepath.Base(os.Args[0])), attribute.String("service.instance.id", uuid.NewString()),
	), resource.WithFromEnv())
}
