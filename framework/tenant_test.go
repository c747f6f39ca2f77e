package framework_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
)

// ofTenant gives n red messages, with the texts "0" and on.
func ofTenant(tenant string, n int) (ms []*message.Message) {
	for _, text := range numbers(n) {
		m := colored("red", text)
		m.Tenant, ms = tenant, append(ms, m)
	}
	return ms
}

// withAndWithoutSelector runs test on both ways of fetching.
func withAndWithoutSelector(t *testing.T, test func(t *testing.T, s *store, selector string)) {
	t.Parallel()
	for name, selector := range map[string]string{"plain": "", "selector": "color = 'red'"} {
		t.Run(name, func(t *testing.T) {
			apptest.Each(t, func(t *testing.T, s *store) { test(t, s, selector) })
		})
	}
}

func TestTenantsTakeTurnsAndEachKeepsItsOrder(t *testing.T) {
	withAndWithoutSelector(t, func(t *testing.T, s *store, selector string) {
		client, in := s.Client(), newInbox()
		client.PutAll(jobs, slices.Concat(ofTenant("big", 1500), ofTenant("", 3), ofTenant("small", 3))...)
		s.Serve(binding{Queue: "jobs", Concurrency: 1, Selector: selector}, in)
		texts := map[string][]string{}
		for i, m := range apptest.Take(t, in, 1506) {
			if texts[m.Tenant] = append(texts[m.Tenant], m.Text()); m.Tenant != "big" {
				assert.Less(t, i, 30, "the place of %q", m.Tenant)
			}
		}
		assert.Equal(t, map[string][]string{"big": numbers(1500), "": numbers(3), "small": numbers(3)}, texts)
	})
}

func TestTenantConcurrencyHoldsAcrossWorkersAndDelaysNobodyElse(t *testing.T) {
	withAndWithoutSelector(t, func(t *testing.T, s *store, selector string) {
		gate, running := apptest.NewGate(t), new(apptest.Gauge)
		handler := func(ctx context.Context, m *message.Message) error {
			if m.Tenant != "big" {
				return nil
			}
			defer running.Enter()()
			return gate.Wait(ctx)
		}
		client := s.Client()
		client.PutAll(jobs, ofTenant("big", 100)...)
		for range 2 {
			s.Worker(binding{Queue: "jobs", Concurrency: 4, TenantConcurrency: 2, Selector: selector}, handler)
		}
		client.PutAll(jobs, ofTenant("small", 20)...)
		client.AwaitCounts(jobsQ, counts{Acked: 20, Running: 2, Waiting: 98})
		tenants, err := client.Admin().Tenants(t.Context(), jobsQ, 10)
		require.NoError(t, err)
		assert.Equal(t, []framework.TenantInfo{{Queue: jobsQ, Tenant: "big", Waiting: 98, Running: 2}}, tenants)
		assert.Equal(t, 2, client.Info(jobsQ).TenantConcurrency)

		gate.Open()
		client.AwaitCounts(jobsQ, counts{Acked: 120})
		assert.Equal(t, 2, running.Peak())
	})
}

func TestEachTenantHasItsOwnRate(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		var mu sync.Mutex
		started := map[string]int{}
		s.Client().PutAll(jobs, slices.Concat(ofTenant("a", 50), ofTenant("b", 50))...)
		for range 2 {
			s.Worker(binding{Queue: "jobs", TenantRatePerSecond: 2}, func(_ context.Context, m *message.Message) error {
				mu.Lock()
				defer mu.Unlock()
				started[m.Tenant]++
				return nil
			})
		}
		time.Sleep(10*time.Second + time.Second/4)
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, map[string]int{"a": 21, "b": 21}, started)
	})
}

func TestTheLargestLimitsHoldNoTenantBack(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		worker := s.Worker(binding{Queue: "jobs", TenantConcurrency: math.MaxInt, TenantRatePerSecond: math.MaxFloat64}, returning(nil))
		worker.PutAll(jobs, &message.Message{Tenant: "a"}, &message.Message{Tenant: "a"}, &message.Message{})
		worker.AwaitCounts(jobsQ, counts{Acked: 3})
	})
}

func TestHoldTenantStopsOneTenantAndWhatWasFetchedOfIt(t *testing.T) {
	withAndWithoutSelector(t, func(t *testing.T, s *store, selector string) {
		client := s.Client()
		client.PutAll(jobs, slices.Concat(ofTenant("busy", 300), ofTenant("fine", 300))...)
		s.Worker(binding{Queue: "jobs", Concurrency: 1, Selector: selector}, func(_ context.Context, m *message.Message) error {
			if m.Tenant == "busy" && m.Text() == "100" {
				return handlers.HoldTenant(time.Hour, errBoom)
			}
			return nil
		})
		client.AwaitCounts(jobsQ, counts{Acked: 400, Delayed: 1, Waiting: 199})
		tenants, err := client.Admin().Tenants(t.Context(), jobsQ, 10)
		require.NoError(t, err)
		require.Len(t, tenants, 1)
		assert.WithinDuration(t, time.Now().Add(time.Hour), tenants[0].RestsUntil, time.Minute)

		counted(t, 200)(client.Admin().Purge(t.Context(), jobsQ, framework.Selection{Selector: "Tenant = 'busy'"}, framework.Bulk{}))
	})
}

func TestAHeldTenantGoesOnWhenItsTimeIsUp(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, s *store) {
		began, starts := time.Now(), make(chan time.Duration, 10)
		app := s.Worker(binding{Queue: "jobs", Concurrency: 1}, func(_ context.Context, m *message.Message) error {
			if starts <- time.Since(began); m.Text() == "0" && m.Attempt == 1 {
				return handlers.HoldTenant(5*time.Second, errBoom)
			}
			return nil
		})
		app.PutAll(jobs, ofTenant("", 3)...)
		assert.Equal(t, []time.Duration{0, 5 * time.Second, 5 * time.Second, 5 * time.Second}, apptest.Take(t, starts, 4))
	})
}

func TestAUniqueKeyHoldsUntilItsMessageIsFinished(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		client, gate := s.Client(), apptest.NewGate(t)
		unique := func(text string) *message.Message { return &message.Message{UniqueKey: "k", Body: []byte(text)} }
		ids := client.PutAll(jobs, unique("fail"), unique("second"))
		assert.Equal(t, ids[0], ids[1])
		s.Worker(binding{Queue: "jobs", MaxAttempts: 1}, func(ctx context.Context, m *message.Message) error {
			if m.Text() == "fail" {
				return errors.Join(gate.Wait(ctx), errBoom)
			}
			return nil
		})
		client.AwaitCounts(jobsQ, counts{Running: 1})
		assert.Equal(t, ids[0], client.Put(jobs, unique("while it runs")))
		gate.Open()
		client.AwaitCounts(jobsQ, counts{Dead: 1})
		assert.NotEqual(t, ids[0], client.Put(jobs, unique("after its death")))
		client.AwaitCounts(jobsQ, counts{Dead: 1, Acked: 1})
	})
}

func TestAReplaceKeyKeepsTheLastEditAndTheTraceNamesIt(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		client, gate, in := s.Client(), apptest.NewGate(t), newInbox()
		edit := func(n int) *message.Message {
			return &message.Message{ReplaceKey: "doc", Body: []byte(strconv.Itoa(n))}
		}
		first := client.Put(jobs, edit(0))
		second := client.Put(jobs, edit(1))
		events := client.Trace(first).Events
		assert.Equal(t, "replaced "+second, events[len(events)-1].Event+" "+events[len(events)-1].Successor)

		s.Worker(jobsInOrder, in.then(waitingAt(gate)))
		assert.Equal(t, "1", in.next(t).Text())
		client.PutAll(jobs, edit(2), edit(3))
		assert.Equal(t, counts{Running: 1, Waiting: 1}, client.Counts(jobsQ))
		gate.Open()
		assert.Equal(t, "3", in.next(t).Text())
	})
}

func TestUniqueAndReplaceKeysHoldForSendsOnAcknowledgement(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		app := s.Worker(jobsInOrder, func(ctx context.Context, m *message.Message) error {
			return errors.Join(
				handlers.SendOnAck(ctx, results, &message.Message{UniqueKey: "k", Body: []byte("unique " + m.Text())}),
				handlers.SendOnAck(ctx, results, &message.Message{ReplaceKey: "k", Body: []byte("replaced " + m.Text())}))
		})
		app.PutTexts(jobs, numbers(50)...)
		app.AwaitCounts(jobsQ, counts{Acked: 50})
		assert.Equal(t, []string{"unique 0", "replaced 49"}, app.Texts(resultsQ, framework.Waiting))
	})
}

func TestKeysWithNoClearMeaningTogetherAreRefused(t *testing.T) {
	apptest.Each(t, func(t *testing.T, s *store) {
		for _, m := range []*message.Message{{UniqueKey: "a", ReplaceKey: "a"}, {ReplaceKey: "a", DedupKey: "a"}} {
			require.ErrorContains(t, errorOf(s.Client().Send(t.Context(), jobs, m)), "ReplaceKey")
		}
	})
}

func TestAWorkerDoesNotPollForAHeldTenant(t *testing.T) {
	withAndWithoutSelector(t, func(t *testing.T, s *store, selector string) {
		client, in := s.Client(), newInbox()
		client.PutAll(jobs, ofTenant("held", 3)...)
		app := s.Serve(binding{Queue: "jobs", Concurrency: 1, Selector: selector}, in.then(func(_ context.Context, m *message.Message) error {
			if m.Tenant == "held" {
				return handlers.HoldTenant(time.Hour, errBoom)
			}
			return nil
		}))
		in.next(t)
		client.AwaitCounts(jobsQ, counts{Delayed: 1, Waiting: 2})
		before, later := app.Link.Fetches.Load(), ofTenant("other", 1)[0]
		later.DeliverAt = time.Now().Add(time.Second)
		client.Put(jobs, later)
		assert.Equal(t, "other", in.next(t).Tenant)
		assert.Less(t, app.Link.Fetches.Load()-before, int64(15))
	})
}

func TestTheFormatIsRaisedAgainAfterRedisCameBackEmpty(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	app, redis := apptest.At(t, server.URL()).App(apptest.ShortLease), server.Client()
	app.PutAll(jobs, ofTenant("a", 1)...)
	keys := redis.Keys(t.Context(), "*format").Val()
	require.Len(t, keys, 1)
	require.NoError(t, redis.FlushAll(t.Context()).Err())
	apptest.Until(t, "it is raised", func() bool { return redis.Get(t.Context(), keys[0]).Val() == "2" })
}
