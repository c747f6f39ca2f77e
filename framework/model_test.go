package framework_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
)

var modelSeeds = flag.Uint64("model.seeds", 2, "how many seeds the model test runs")

// The model's pipeline: jobs, under a global limit, feeds a topic. One subscription has no worker and so keeps a record.
// The other, in batches, feeds results.
const (
	modelSteps       = 80
	modelBurstPeriod = 20
	modelWorkers     = 3
	modelLimit       = 4
	modelMaxCrashes  = 4 // fewer than would make a dead letter
)

var modelAudit, modelShip = subscription("news", "audit"), subscription("news", "ship")

// model is what a run has sent, and what its handlers are doing.
type model struct {
	t      *testing.T
	store  *store
	random *rand.Rand

	workers, all []*apptest.App
	crashes      int
	sent         []*message.Message

	mu         sync.Mutex
	running    map[*message.Message]*apptest.App
	violations []string
}

func TestModelLosesNothingKeepsKeyOrderAndLimitsAndMovesEachMessageOnce(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		// Odd seeds send across shards through outboxes.
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			apptest.Each(t, func(t *testing.T, s *store) {
				s.Sharded = seed%2 == 1
				m := &model{t: t, store: s, random: rand.New(rand.NewPCG(seed, 0)), running: map[*message.Message]*apptest.App{}}
				s.Client().Create(modelAudit, framework.CreateOptions{})
				s.Client().Create(resultsQ, framework.CreateOptions{})
				for range modelWorkers {
					m.workers = append(m.workers, m.startWorker())
				}
				for step := range modelSteps {
					if m.step(); step%modelBurstPeriod == 0 {
						m.workers[0].PutAll(jobs, m.newBurst()...)
					}
				}
				require.Positive(t, m.crashes)
				m.check()
			})
		})
	}
}

func (m *model) startWorker() *apptest.App {
	app := m.store.App(apptest.ShortLease)
	app.OnMessage(binding{Queue: "jobs", Concurrency: 2, GlobalConcurrency: modelLimit, Backoff: time.Millisecond},
		func(ctx context.Context, job *message.Message) error {
			defer m.enter(app, job)()
			return m.work(ctx, job)
		})
	app.Handle(binding{Topic: "news", Subscription: "ship", Concurrency: 2, Backoff: time.Millisecond}, handlers.Batch(4, time.Millisecond, ship))
	app.MustStart()
	m.all = append(m.all, app)
	return app
}

func (m *model) step() {
	i := m.random.IntN(len(m.workers))
	switch worker, roll := m.workers[i], m.random.IntN(100); {
	case roll < 5 && m.crashes < modelMaxCrashes:
		m.crashes++
		worker.Crash()
		m.workers[i] = m.startWorker()
	case roll < 8:
		worker.Stop()
		m.workers[i] = m.startWorker()
	case roll < 11:
		worker.Link.LoseFetch.Store(true)
	case roll < 16 && len(m.sent) > 0:
		if job := m.sent[m.random.IntN(len(m.sent))]; job.DedupKey != "" {
			worker.Put(jobs, job) // a sender that was not sure
		}
	default:
		first := len(m.sent)
		for range 1 + m.random.IntN(2) {
			m.sent = append(m.sent, m.newJob(strconv.Itoa(len(m.sent))))
		}
		worker.PutAll(jobs, m.sent[first:]...)
	}
}

// newJob makes a message that carries its own fate.
func (m *model) newJob(name string) *message.Message {
	job := &message.Message{Body: []byte(name), DedupKey: name, Priority: m.random.IntN(3) - 1, Properties: map[string]any{
		"failures": max(m.random.IntN(8)-5, 0), "doomed": m.random.IntN(15) == 0, "millis": m.random.IntN(15),
	}}
	if key := m.random.IntN(16); key < 12 {
		job.Key = strconv.Itoa(key)
	}
	if m.random.IntN(10) == 0 {
		job.DeliverAt = time.Now().Add(20 * time.Millisecond)
	}
	return job
}

// newBurst makes a batch with runs of plain jobs, which Redis packs. Around each run are a job that cannot be in a
// pack, and a double of it that must never run.
func (m *model) newBurst() (batch []*message.Message) {
	next := func() *message.Message {
		job := m.newJob(strconv.Itoa(len(m.sent)))
		job.DedupKey, job.Key, job.Priority, job.DeliverAt, job.Properties["millis"] = "", "", 0, time.Time{}, 0
		m.sent = append(m.sent, job)
		return job
	}
	for range 2 {
		first := next()
		first.Tenant = []string{"", "a", "b"}[m.random.IntN(3)]
		keys := []*string{&first.DedupKey, &first.UniqueKey, &first.ReplaceKey}
		*keys[m.random.IntN(len(keys))] = first.Text()
		last := new(*first)
		if last.Body = []byte("double"); first.ReplaceKey != "" {
			first, last = last, first
		}
		batch = append(batch, first)
		for range 8 + m.random.IntN(4) {
			batch = append(batch, next())
		}
		batch = append(batch, last)
	}
	return batch
}

// enter checks the limit and the key among the handlers of workers that have not crashed.
func (m *model) enter(app *apptest.App, job *message.Message) (leave func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running[job] = app
	keys := map[string]bool{}
	for other, owner := range m.running {
		if key := cmp.Or(other.Key, other.ID); owner.Link.IsCut() {
			continue
		} else if keys[key] {
			m.violations = append(m.violations, "two run with key "+key)
		} else {
			keys[key] = true
		}
	}
	if len(keys) > modelLimit {
		m.violations = append(m.violations, fmt.Sprint(len(keys), " run at once"))
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.running, job)
	}
}

func (m *model) work(ctx context.Context, job *message.Message) error {
	if err := handlers.SendOnAck(ctx, news, keyed(job.Key, job.Text())); err != nil {
		return err
	}
	time.Sleep(time.Duration(job.Properties["millis"].(int64)) * time.Millisecond)
	failures := int(job.Properties["failures"].(int64))
	assert.LessOrEqual(m.t, job.Attempt, failures+1, "only a failure spends an attempt")
	switch {
	case job.Attempt <= failures && job.Attempt == 2:
		panic("planned")
	case job.Attempt <= failures:
		return errBoom
	case job.Properties["doomed"] == true:
		return handlers.Permanent(errBoom)
	}
	return nil
}

func ship(ctx context.Context, ms []*message.Message) error {
	failed := handlers.BatchErrors{}
	for i, m := range ms {
		if failed[i] = handlers.SendOnAck(handlers.For(ctx, m), results, m); m.Attempt == 1 && strings.HasSuffix(m.Text(), "7") {
			failed[i] = errBoom
		}
	}
	return failed
}

func (m *model) check() {
	client := m.store.Client()
	var doomed []string
	want := map[string][]string{}
	for _, job := range m.sent {
		if job.Properties["doomed"] == true {
			doomed = append(doomed, job.Text())
		} else {
			key := cmp.Or(job.Key, "#"+job.Text())
			want[key] = append(want[key], job.Text())
		}
	}
	passed := int64(len(m.sent) - len(doomed))
	client.AwaitCounts(jobsQ, counts{Acked: passed, Dead: int64(len(doomed))})
	client.AwaitCounts(modelShip, counts{Acked: passed})
	assert.ElementsMatch(m.t, doomed, client.Texts(jobsQ, framework.Dead))
	for _, q := range []framework.Target{modelAudit, resultsQ} {
		client.AwaitCounts(q, counts{Waiting: passed})
		got := map[string][]string{}
		for _, out := range client.Browse(q, framework.BrowseOptions{}) {
			key := cmp.Or(out.Key, "#"+out.Text())
			got[key] = append(got[key], out.Text())
		}
		assert.Equal(m.t, want, got, "outputs in %v, by key", q)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// A worker that a stalled machine got evicted may run on outside the limits, as promised.
	if !slices.ContainsFunc(m.all, func(app *apptest.App) bool { return app.Log.Count("silent past its lease") > 0 }) {
		assert.Empty(m.t, m.violations)
	}
}
