// Package scrape answers Prometheus with the gauges of a whole namespace.
package scrape

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	promexporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/wait"
)

// A reading answers all scrapes for restFactor times as long as it took, within these bounds.
const (
	restFactor          = 10
	leastRest, mostRest = time.Second, 10 * time.Second
)

// Scraper shares each reading of the store between scrapes, so that more of them cost the store no more.
// It does nothing between scrapes, and needs no closing.
type Scraper struct {
	admin *framework.Admin

	reading wait.Mutex
	latest  http.Handler
	err     error
	due     time.Time
}

// New reads nothing yet.
func New(admin *framework.Admin) *Scraper { return &Scraper{admin: admin, reading: wait.NewMutex()} }

// Read gives a handler that writes the latest reading. A store that is away is part of a reading, and no error.
func (s *Scraper) Read(ctx context.Context) (http.Handler, error) {
	if err := s.reading.Lock(ctx); err != nil {
		return nil, err
	}
	defer s.reading.Unlock()
	if began := time.Now(); !began.Before(s.due) {
		families, err := s.gather()
		gathered := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return families, nil })
		s.latest, s.err = promhttp.HandlerFor(gathered, promhttp.HandlerOpts{}), err
		s.due = time.Now().Add(min(max(restFactor*time.Since(began), leastRest), mostRest))
	}
	return s.latest, s.err
}

// gather goes through the same exporter as a worker's metrics do, which gives them the same names and labels.
func (s *Scraper) gather() ([]*dto.MetricFamily, error) {
	registry := prometheus.NewRegistry()
	reader, err := promexporter.New(promexporter.WithRegisterer(registry), promexporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithCardinalityLimit(0))
	defer func() { _ = provider.Shutdown(context.Background()) }() // it has nothing to flush
	if _, err := s.admin.Observe(provider); err != nil {
		return nil, err
	}
	return registry.Gather()
}
