package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
	"github.com/onmessage/onmessage/transports/sqlite"
)

// onmessageClient uses the public API, with the defaults for all that the workload does not set.
type onmessageClient struct {
	app          *framework.App
	load         workload
	destinations []message.Destination
}

func openTransport(ctx context.Context, at address) (transports.Transport, error) {
	if at.File != "" {
		return sqlite.Open(ctx, at.URL, sqlite.WithLogger(errorLog))
	}
	return redisstream.Open(ctx, at.URL, redisstream.WithLogger(errorLog))
}

func dialOnmessage(ctx context.Context, at address, w workload) (client, error) {
	transport, err := openTransport(ctx, at)
	if err != nil {
		return nil, err
	}
	c := newOnmessageClient(transport, w)
	if w.topic {
		for i := range w.bindings {
			b := c.binding(i)
			target := framework.Target{Destination: b.Destination(), Subscription: b.Subscription}
			if err := c.app.Admin().Create(ctx, target, framework.CreateOptions{Selector: &b.Selector}); err != nil {
				return nil, errors.Join(err, c.close())
			}
		}
	}
	return c, nil
}

func newOnmessageClient(transport transports.Transport, w workload) *onmessageClient {
	config := framework.Config{Logger: errorLog}
	if w.traced {
		// Spans are recorded and batched as for an exporter, and then dropped.
		config.TracerProvider = sdktrace.NewTracerProvider(
			sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(w.sampling))),
			sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	}
	c := &onmessageClient{app: framework.New(transport, config), load: w}
	for i := range w.destinations() {
		c.destinations = append(c.destinations, c.binding(i).Destination())
	}
	return c
}

func (c *onmessageClient) binding(i int) framework.Binding {
	w := &c.load
	b := framework.Binding{
		Name: fmt.Sprint("binding-", i), Concurrency: w.workers,
		GlobalConcurrency: w.globalConcurrency, RatePerSecond: w.ratePerSecond,
	}
	if w.topic {
		b.Topic, b.Subscription = w.destination(i), b.Name
	} else {
		b.Queue = w.destination(i)
	}
	if w.selective {
		b.Selector = fmt.Sprintf("part = %d AND region IN ('eu', 'us')", i)
	}
	if w.halfFail {
		b.Backoff = time.Millisecond
	}
	return b
}

func (c *onmessageClient) compose(body []byte) (message.Destination, *message.Message) {
	w, n, m := &c.load, numberOf(body), message.Bytes(body)
	if w.selective {
		m.Properties = map[string]any{"part": n % w.bindings, "region": "eu"}
	}
	if w.keys > 0 {
		m.Key = strconv.Itoa(n % w.keys)
	}
	if w.tenants > 0 {
		m.Tenant = strconv.Itoa(n % w.tenants)
	}
	if w.priorities > 0 {
		m.Priority = n%w.priorities - (w.priorities-1)/2
	}
	if w.expires {
		m.ExpiresAt = time.Now().Add(time.Hour)
	}
	if n%500 == 250 {
		switch w.rare {
		case "priority":
			m.Priority = -1
		case "key":
			m.Key = strconv.Itoa(n)
		case "delay":
			m.DeliverAt = time.Now().Add(time.Millisecond)
		}
	}
	if w.dedup {
		m.DedupKey = strconv.Itoa(n)
	}
	if w.delay > 0 {
		m.DeliverAt = time.Now().Add(w.delay)
	}
	return c.destinations[n%len(c.destinations)], m
}

func (c *onmessageClient) send(ctx context.Context, body []byte) error {
	to, m := c.compose(body)
	if !c.load.request {
		_, err := c.app.Send(ctx, to, m)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	reply, err := c.app.Request(ctx, to, m)
	if err == nil && !bytes.Equal(reply.Body, body) {
		return errors.New("a request got the reply to another")
	}
	return err
}

func (c *onmessageClient) sendMany(ctx context.Context, bodies [][]byte) error {
	if c.load.parts > 0 {
		return c.sendGroup(ctx, bodies)
	}
	if c.load.traced {
		// A batch would share one span, and so one decision to sample.
		return eachConcurrently(bodies, func(body []byte) error { return c.send(ctx, body) })
	}
	batches := map[message.Destination][]*message.Message{}
	for _, body := range bodies {
		to, m := c.compose(body)
		batches[to] = append(batches[to], m)
	}
	return eachConcurrently(slices.Collect(maps.Keys(batches)), func(to message.Destination) error {
		_, err := c.app.SendBatch(ctx, to, batches[to])
		return err
	})
}

func eachConcurrently[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

func (c *onmessageClient) consume(ctx context.Context, handle handler) error {
	for i := range c.load.bindings {
		c.app.Handle(c.binding(i), c.adapt(i, handle))
	}
	return c.app.Start(ctx)
}

func (c *onmessageClient) adapt(binding int, handle handler) handlers.Handler {
	w := &c.load
	if w.batch > 0 {
		return handlers.Batch(w.batch, 10*time.Millisecond, func(_ context.Context, ms []*message.Message) error {
			for _, m := range ms {
				if err := handle(binding, m.Body); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return handlers.Func(func(ctx context.Context, m *message.Message) error {
		switch err := handle(binding, m.Body); {
		case err != nil:
			return err
		case w.request:
			return handlers.Reply(ctx, message.Bytes(m.Body))
		case w.results:
			return handlers.SetResult(ctx, message.Bytes(m.Body))
		case w.forwardTo != "":
			return handlers.SendOnAck(ctx, message.Queue(w.forwardTo), message.Bytes(m.Body))
		}
		return nil
	})
}

func (c *onmessageClient) unfinished(ctx context.Context) (n int64, err error) {
	queues, err := c.app.Admin().List(ctx)
	n = c.load.groups()
	for _, q := range queues {
		if q.Destination == thenQueue {
			n -= q.Waiting
		} else if q.Destination.Name() != c.load.forwardTo {
			n += q.Waiting + q.Running + q.Delayed + q.Dead
		}
	}
	return n, err
}

func (c *onmessageClient) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), stallTimeout)
	defer cancel()
	return c.app.Shutdown(ctx)
}
