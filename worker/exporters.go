package worker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/contrib/exporters/autoexport"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// A flush gets the time that the shutdown has left, within these bounds.
const (
	minFlush = 400 * time.Millisecond
	maxFlush = 5 * time.Second
)

// otelVariables say what is exported. The SDK reads the other OTEL_* variables itself.
type otelVariables struct {
	Disabled        string      `env:"OTEL_SDK_DISABLED"`
	Propagators     []string    `env:"OTEL_PROPAGATORS"`
	TracesExporter  string      `env:"OTEL_TRACES_EXPORTER"`
	MetricsExporter string      `env:"OTEL_METRICS_EXPORTER"`
	LogsExporter    string      `env:"OTEL_LOGS_EXPORTER"`
	Endpoint        endpointURL `env:"OTEL_EXPORTER_OTLP_ENDPOINT"`
	TracesEndpoint  endpointURL `env:"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"`
	MetricsEndpoint endpointURL `env:"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"`
	LogsEndpoint    endpointURL `env:"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"`
}

// asked reports whether a signal is to be exported. Left alone, autoexport would send everything to localhost.
func (v otelVariables) asked(exporter string, endpoint endpointURL) bool {
	return !strings.EqualFold(v.Disabled, "true") && exporter != "none" && (exporter != "" || endpoint != "")
}

// exporters holds the providers that the environment asked for. The others are nil.
type exporters struct {
	traces     *sdktrace.TracerProvider
	metrics    *sdkmetric.MeterProvider
	logs       *sdklog.LoggerProvider
	propagator propagation.TextMapPropagator

	stops []func(context.Context) error
	once  sync.Once
}

func newExporters(ctx context.Context, s *settings) (*exporters, error) {
	e := new(exporters)
	describe := sync.OnceValues(func() (*resource.Resource, error) { return describeProcess(ctx) })
	var resourceErr error
	process := func() (r *resource.Resource) {
		r, resourceErr = describe()
		return r
	}
	errs := []error{
		blame("OTEL_TRACES_EXPORTER or its OTLP settings", e.startTraces(ctx, s, process)),
		blame("OTEL_METRICS_EXPORTER or its OTLP settings", e.startMetrics(ctx, s, process)),
		blame("OTEL_LOGS_EXPORTER or its OTLP settings", e.startLogs(ctx, s, process)),
		blame("OTEL_PROPAGATORS", e.choosePropagator(s.otel.Propagators)),
	}
	if err := errors.Join(append(errs, blame("OTEL_RESOURCE_ATTRIBUTES", resourceErr))...); err != nil {
		return nil, errors.Join(err, e.shutdown(ctx))
	}
	return e, nil
}

// describeProcess gives each process an id of its own, without which the counters of a service's workers would mix.
func describeProcess(ctx context.Context) (*resource.Resource, error) {
	return resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(), resource.WithAttributes(
		attribute.String("service.name", filepath.Base(os.Args[0])), attribute.String("service.instance.id", uuid.NewString()),
	), resource.WithFromEnv())
}

func (e *exporters) startTraces(ctx context.Context, s *settings, process func() *resource.Resource) error {
	if s.config.TracerProvider != nil || !s.otel.asked(s.otel.TracesExporter, cmp.Or(s.otel.TracesEndpoint, s.otel.Endpoint)) {
		return nil
	}
	exporter, err := autoexport.NewSpanExporter(ctx)
	if err != nil {
		return err
	}
	e.traces = sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(process()))
	e.stops = append(e.stops, e.traces.Shutdown)
	return nil
}

func (e *exporters) startMetrics(ctx context.Context, s *settings, process func() *resource.Resource) error {
	if s.config.MeterProvider != nil {
		return nil
	}
	var readers []sdkmetric.Option
	if s.endpoints != nil {
		reader, err := s.endpoints.newReader()
		if err != nil {
			return err
		}
		readers = append(readers, sdkmetric.WithReader(reader))
	}
	if s.otel.asked(s.otel.MetricsExporter, cmp.Or(s.otel.MetricsEndpoint, s.otel.Endpoint)) {
		reader, err := autoexport.NewMetricReader(ctx)
		if err != nil {
			return err
		}
		readers = append(readers, sdkmetric.WithReader(reader))
	}
	if len(readers) > 0 {
		e.metrics = sdkmetric.NewMeterProvider(append(readers, sdkmetric.WithResource(process()))...)
		e.stops = append(e.stops, e.metrics.Shutdown)
	}
	return nil
}

// startLogs does not take the common endpoint as asking: whoever collects standard error would get each line twice.
func (e *exporters) startLogs(ctx context.Context, s *settings, process func() *resource.Resource) error {
	if !s.otel.asked(s.otel.LogsExporter, s.otel.LogsEndpoint) {
		return nil
	}
	exporter, err := autoexport.NewLogExporter(ctx)
	if err != nil {
		return err
	}
	e.logs = sdklog.NewLoggerProvider(sdklog.WithProcessor(sdklog.NewBatchProcessor(exporter)), sdklog.WithResource(process()))
	e.stops = append(e.stops, e.logs.Shutdown)
	return nil
}

func (e *exporters) choosePropagator(names []string) (err error) {
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	if len(names) > 0 {
		e.propagator, err = autoprop.TextMapPropagator(names...)
	}
	return err
}

// shutdown flushes all signals at once. It returns in time even if an exporter ignores its context.
func (e *exporters) shutdown(ctx context.Context) (err error) {
	e.once.Do(func() {
		flushing, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxFlush)
		defer cancel()
		leastEnd := time.Now().Add(minFlush)
		defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Until(leastEnd), cancel) })()
		results := make(chan error, len(e.stops))
		for _, stop := range e.stops {
			go func() { results <- stop(flushing) }()
		}
		for range e.stops {
			select {
			case result := <-results:
				err = errors.Join(err, result)
			case <-flushing.Done():
				err = errors.Join(err, errors.New("the flush ran out of time"))
				return
			}
		}
	})
	return err
}
