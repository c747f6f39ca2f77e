package chaos

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// world is one store, the processes that use it, and their ledger. Only its test's goroutine calls its methods.
type world struct {
	t *testing.T
	// url and lease are what children get unless their settings say otherwise.
	url   string
	lease time.Duration
	// app and store are the test's own way in.
	app   *framework.App
	store store

	ledger    ledger
	processes []*process
	sender    *process
	loads     int
}

func newWorld(t *testing.T, url string) *world {
	w := &world{t: t, url: url, lease: usualLease()}
	w.app, w.store = openApp(t, url, slog.New(slog.DiscardHandler))
	return w
}

// openApp gives an App in the test's own process.
func openApp(t *testing.T, url string, log *slog.Logger) (*framework.App, store) {
	t.Helper()
	s, err := openStore(t.Context(), url, log)
	require.NoError(t, err)
	// With so long a lease its janitor stays out of the way, so that the children get no help.
	app := framework.New(s, framework.Config{Logger: log, Lease: time.Hour})
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, app.Shutdown(ctx))
	})
	return app, s
}

// withAOF writes each change before it replies. Under everysec, a slow disk would put that off for up to 2 s.
var withAOF = []string{"--appendonly", "yes", "--appendfsync", "no"}

func redisWorld(t *testing.T) (*world, *testserver.Redis) {
	server := testserver.StartRedis(t, withAOF...)
	return newWorld(t, server.URL()), server
}

func sqliteURL(t *testing.T) string { return "sqlite:" + filepath.Join(t.TempDir(), "store.db") }

// onEachStore runs test on Redis and on SQLite, side by side.
func onEachStore(t *testing.T, test func(t *testing.T, w *world)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		w, _ := redisWorld(t)
		test(t, w)
	})
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, newWorld(t, sqliteURL(t)))
	})
}

func (w *world) await(done func() bool, what string, args ...any) {
	w.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Logf("unfinished: %+v", w.unfinished())
			w.t.Fatalf("gave up waiting for "+what, args...)
		}
	}
}

// launchWorker starts a child that handles both queues, unless s names its inputs.
func (w *world) launchWorker(s settings) *process {
	if s.URL, s.Lease = cmp.Or(s.URL, w.url), w.lease; s.Inputs == nil {
		s.Inputs = []message.Destination{plainQueue, keyedQueue}
	}
	return w.launch(s)
}

func (w *world) worker(s settings) *process {
	w.t.Helper()
	p := w.launchWorker(s)
	p.await(ready, 1)
	return p
}

func (w *world) startSender(url string) {
	w.t.Helper()
	// Its janitor has a long lease too: it would forward from an outbox in a worker's place.
	w.sender, w.loads = w.launch(settings{URL: url, Lease: time.Hour}), 0
	w.sender.await(ready, 1)
}

// beginSending has the sender start on loads, once it has finished the earlier ones.
func (w *world) beginSending(loads ...load) {
	w.t.Helper()
	if w.sender == nil {
		w.startSender(w.url)
	}
	w.awaitSent()
	for _, l := range loads {
		w.ledger.open(&l)
		w.sender.tell(order{Send: &l})
		w.loads++
	}
}

func (w *world) awaitSent() {
	w.t.Helper()
	w.sender.await(loaded, w.loads)
}

// send sends loads, and requires that every job so far was accepted.
func (w *world) send(loads ...load) {
	w.t.Helper()
	w.beginSending(loads...)
	w.requireAccepted()
}

func (w *world) requireAccepted() {
	w.t.Helper()
	w.awaitSent()
	for _, kind := range []eventKind{unsure, refused} {
		require.Zero(w.t, w.sender.count(kind), "a send failed: %s", w.sender.await(kind, 0).Failure)
	}
}

// both gives count jobs for each of the two queues.
func both(count int) []load {
	return []load{{To: plainQueue, Count: count}, {To: keyedQueue, Count: count}}
}

// underLoad sends jobs, mostly with keys, beside more, and calls fault once that share of as many have finished.
func (w *world) underLoad(jobs int, share float64, fault func(), more ...load) {
	w.t.Helper()
	w.beginSending()
	before, plain := w.ledger.finished(), jobs/4
	w.beginSending(append(more,
		load{To: plainQueue, Count: plain, Batch: 1 + jobs/500, Varied: true},
		load{To: keyedQueue, Count: jobs - plain, Batch: 1 + jobs/200, Varied: true},
	)...)
	w.awaitFinished(before + int(share*float64(jobs)))
	fault()
}

func (w *world) awaitFinished(jobs int) {
	w.t.Helper()
	w.await(func() bool { return w.ledger.finished() >= jobs }, "%d jobs to finish", jobs)
}

func (w *world) stats(d message.Destination) transports.Stats {
	w.t.Helper()
	stats, err := w.store.Stats(w.t.Context(), []transports.Queue{{Destination: d}})
	require.NoError(w.t, err)
	return stats[0]
}

// unfinished gives the queues and outboxes that still hold work, or the error that hides them.
func (w *world) unfinished() map[string]transports.Stats {
	queues, err := w.store.Queues(w.t.Context())
	stats, statsErr := w.store.Stats(w.t.Context(), queues)
	if err := errors.Join(err, statsErr); err != nil {
		return map[string]transports.Stats{err.Error(): {}}
	}
	busy := map[string]transports.Stats{}
	for i, s := range stats {
		if s.Members = nil; queues[i].Destination != outputQueue && queues[i].Destination != tickQueue && s.Ready+s.Blocked+s.Delayed+s.Running > 0 {
			busy[queues[i].String()] = s
		}
	}
	return busy
}

func (w *world) awaitIdle() {
	w.t.Helper()
	if w.sender != nil {
		w.awaitSent()
	}
	// One reading is no snapshot: a message could pass from a queue to its outbox unseen.
	// Its patience starts anew with each new low, since a long backlog on a busy machine is no fault.
	for idleReadings, lowest := 0, int64(math.MaxInt64); idleReadings < 3; {
		w.await(func() bool {
			busy, left := w.unfinished(), int64(0)
			if idleReadings++; len(busy) == 0 {
				return true
			}
			for _, s := range busy {
				left += s.Ready + s.Blocked + s.Delayed + s.Running
			}
			lower := left > 0 && left < lowest
			if idleReadings = 0; lower {
				lowest = left
			}
			return lower
		}, "the queues to empty")
		time.Sleep(10 * time.Millisecond)
	}
}

// collect takes the outputs into the ledger, in their stored order.
func (w *world) collect() {
	t := w.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	receiver, err := w.app.Receiver(ctx, framework.Binding{Queue: outputQueue.Name()})
	require.NoError(t, err)
	for w.stats(outputQueue).Ready > 0 {
		outputs, err := receiver.ReceiveBatch(ctx, 1000)
		require.NoError(t, err)
		require.NoError(t, w.app.Transact(ctx, func(tx *framework.Tx) error {
			for _, d := range outputs {
				var j job
				if err := d.Decode(&j); err != nil {
					return err
				}
				w.ledger.recordOutput(j.N)
				tx.Ack(d)
			}
			return nil
		}))
	}
	require.NoError(t, receiver.Close())
	w.ledger.endRound()
}

// check waits for the work to end, stops the children so that all they have to say is in, and audits the ledger.
func (w *world) check(allow allowance) {
	w.t.Helper()
	w.awaitIdle()
	for _, p := range slices.DeleteFunc(slices.Clone(w.processes), (*process).gone) {
		p.await(ready, 1)
		assert.Empty(w.t, p.stop(patience).Failure, "the shutdown of process %d", p.pid())
	}
	assert.Empty(w.t, w.unfinished())
	w.collect()
	w.audit(allow)
}

func (w *world) audit(allow allowance) {
	w.t.Helper()
	for _, line := range w.ledger.describe(w.ledger.audit(allow)) {
		w.t.Error(line)
	}
}

func (w *world) deadLetters(d message.Destination) (dead []*framework.StoredMessage) {
	w.t.Helper()
	for m, err := range w.app.Admin().Browse(w.t.Context(), framework.Target{Destination: d}, framework.BrowseOptions{State: framework.Dead}) {
		require.NoError(w.t, err)
		dead = append(dead, m)
	}
	return dead
}

// keyOf gives the Redis key of one part of a queue, such as "stream".
func keyOf(d message.Destination, part string) string {
	return transports.DefaultNamespace + "|{" + transports.ShardOf(d).String() + "}|" + d.String() + "|" + part
}
