package scrape_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/httpapi/internal/scrape"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
)

func TestAMessageAgesFromItsDueTime(t *testing.T) {
	const delay = 2 * time.Second
	apptest.Each(t, func(t *testing.T, s *apptest.Store) {
		client, gate := s.Client(), apptest.NewGate(t)
		queue := func(name string) framework.Target { return framework.Target{Destination: message.Queue(name)} }
		began := time.Now()
		due := began.Add(delay)

		client.Put(message.Queue("delayed"), &message.Message{DeliverAt: due})
		client.Put(message.Queue("plain"), &message.Message{})
		client.Put(message.Queue("backdated"), &message.Message{DeliverAt: began.Add(-time.Hour)})

		// These have a worker, whose fetches move what falls due behind its key, or into its tenant's line.
		client.PutAll(message.Queue("keyed"), &message.Message{Key: "k"}, &message.Message{Key: "k", DeliverAt: due})
		client.PutAll(message.Queue("tenant"), &message.Message{Tenant: "t"}, &message.Message{Tenant: "t", DeliverAt: due})
		for _, b := range []framework.Binding{{Queue: "keyed"}, {Queue: "tenant", TenantConcurrency: 1}} {
			s.Worker(b, func(ctx context.Context, _ *message.Message) error { return gate.Wait(ctx) })
		}

		client.Put(message.Queue("retried"), &message.Message{})
		failed := make(chan struct{}, 2)
		retrying := s.Worker(framework.Binding{Queue: "retried"}, func(context.Context, *message.Message) error {
			failed <- struct{}{}
			return handlers.RetryAfter(delay, errors.New("later"))
		})
		apptest.Next(t, failed)
		retrying.Stop()

		late := []string{"delayed", "keyed", "tenant", "retried"}
		for _, name := range late {
			apptest.Until(t, name+" has an age", func() bool { return client.Info(queue(name)).OldestAge > 10*time.Millisecond })
		}
		got := series(t, scrape.New(client.Admin()))
		const clockError = 0.5
		for _, name := range late {
			assert.Less(t, got["queue_oldest_age_seconds "+name], time.Since(due).Seconds()+clockError, name)
		}
		for _, name := range []string{"plain", "backdated"} {
			assert.Greater(t, got["queue_oldest_age_seconds "+name], clockError, name)
			assert.Less(t, got["queue_oldest_age_seconds "+name], time.Since(began).Seconds()+clockError, name)
		}
	})
}
