package transporttest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const (
	// patience is how long anything may take. Only a failing check waits that long.
	patience = 30 * time.Second
	// soon is a delay that a check sits out, and never is one that it does not.
	soon  = 200 * time.Millisecond
	never = time.Hour
	// clockSlack allows for Now being only an estimate of the store's clock.
	clockSlack = 50 * time.Millisecond
)

var ids transports.IDSource

// env is one check's view of the store: a transport, and the queue that its methods work on.
type env struct {
	*require.Assertions
	t         *testing.T
	ctx       context.Context
	open      Opener
	namespace string
	store     transports.Transport
	// admin is nil without Administration.
	admin transports.Inspector
	queue transports.Queue
}

func newEnv(t *testing.T, open Opener, namespace string) *env {
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	t.Cleanup(cancel)
	e := &env{Assertions: require.New(t), t: t, ctx: ctx, open: open, namespace: namespace, store: open(t, namespace)}
	t.Cleanup(func() { e.NoError(e.store.Close()) })
	e.admin, _ = e.store.(transports.Inspector)
	e.queue = transports.Queue{Destination: message.Queue("q-" + unique())}
	return e
}

// elsewhere is the same queue, as another process sees it.
func (e *env) elsewhere() *env { return newEnv(e.t, e.open, e.namespace).on(e.queue) }

// on is another queue through the same transport.
func (e *env) on(q transports.Queue) *env {
	other := *e
	other.queue = q
	return &other
}

// subscriptions gives queues of one new topic, which are thus in one shard.
func (e *env) subscriptions(names ...string) (envs []*env) {
	topic := message.Topic("t-" + unique() + ".events")
	for _, name := range names {
		envs = append(envs, e.on(transports.Queue{Destination: topic, Subscription: name}))
	}
	return envs
}

// in gives a time on the store's clock.
func (e *env) in(d time.Duration) int64 { return e.store.Now().Add(d).UnixMilli() }

// until polls, for what no Wake announces.
func (e *env) until(what string, condition func() bool) {
	e.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		e.True(time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// trait sets one field of an entry.
type trait func(*transports.Entry)

func key(k string) trait     { return func(e *transports.Entry) { e.Key = k } }
func priority(p int8) trait  { return func(e *transports.Entry) { e.Priority = p } }
func due(at int64) trait     { return func(e *transports.Entry) { e.Due = at } }
func expires(at int64) trait { return func(e *transports.Entry) { e.Expires = at } }
func body(b []byte) trait    { return func(e *transports.Entry) { e.Body = b } }

// entry has its label as its Head, which is how checks tell messages apart.
func (e *env) entry(label string, traits ...trait) transports.Entry {
	entry := transports.Entry{ID: ids.Next(e.store.Now(), e.queue.Shard()), Head: []byte(label), Body: []byte("body of " + label)}
	for _, set := range traits {
		set(&entry)
	}
	return entry
}

func (e *env) entries(labels ...string) (entries []transports.Entry) {
	for _, label := range labels {
		entries = append(entries, e.entry(label))
	}
	return entries
}

func labelsOf(messages []transports.Stored) (labels []string) {
	for _, m := range messages {
		labels = append(labels, string(m.Head))
	}
	return labels
}

func (e *env) appending(entries ...transports.Entry) []transports.Append {
	return []transports.Append{{Shard: e.queue.Shard(), Queues: []transports.Queue{e.queue}, Entries: entries}}
}

func (e *env) settling(outcome transports.Outcome, messages ...transports.Stored) []transports.Settle {
	s := transports.Settle{Queue: e.queue, Outcome: outcome}
	for _, m := range messages {
		// A handler may have written over these, so a store must not use them.
		m.Head, m.Body = []byte("overwritten"), []byte("overwritten")
		s.Changes = append(s.Changes, transports.Change{Message: &m})
	}
	return []transports.Settle{s}
}

// try commits a batch that may be refused.
func (e *env) try(b transports.Batch) transports.Result {
	e.t.Helper()
	result, err := e.store.Commit(e.ctx, &b)
	e.NoError(err)
	return result
}

func (e *env) commit(b transports.Batch) transports.Result {
	e.t.Helper()
	result := e.try(b)
	e.False(result.Refused(), "refused: %+v", result)
	return result
}

func (e *env) append(entries ...transports.Entry) {
	e.t.Helper()
	e.commit(transports.Batch{Appends: e.appending(entries...), Admit: true, Durable: true})
}

func (e *env) send(labels ...string) {
	e.t.Helper()
	e.append(e.entries(labels...)...)
}

func (e *env) settle(outcome transports.Outcome, messages ...transports.Stored) {
	e.t.Helper()
	e.commit(transports.Batch{Settles: e.settling(outcome, messages...)})
}

// change settles one message with a state and a due time.
func (e *env) change(outcome transports.Outcome, m transports.Stored, state string, due int64) {
	e.t.Helper()
	settles := e.settling(outcome, m)
	settles[0].Changes[0].State, settles[0].Changes[0].Due = []byte(state), due
	e.commit(transports.Batch{Settles: settles})
}

func (e *env) requireStale(outcome transports.Outcome, m transports.Stored) {
	e.t.Helper()
	e.Equal([]int{0}, e.try(transports.Batch{Settles: e.settling(outcome, m)}).Stale)
}

func (e *env) stats() transports.Stats {
	e.t.Helper()
	stats, err := e.admin.Stats(e.ctx, []transports.Queue{e.queue})
	e.NoError(err)
	e.Len(stats, 1)
	return stats[0]
}

func (e *env) configure(s transports.Settings) {
	e.t.Helper()
	e.NoError(e.admin.Configure(e.ctx, e.queue, s))
}

func (e *env) drop() bool {
	e.t.Helper()
	dropped, err := e.admin.Drop(e.ctx, e.queue)
	e.NoError(err)
	return dropped
}

// browse reads all messages of one status, in small pages.
func (e *env) browse(status transports.Status) (all []transports.Stored) {
	e.t.Helper()
	const limit = 5
	for after := (*transports.Stored)(nil); ; after = &all[len(all)-1] {
		page, err := e.admin.Browse(e.ctx, e.queue, status, after, limit)
		e.NoError(err)
		e.LessOrEqual(len(page), limit)
		if len(page) == 0 {
			return all
		}
		for i := range page {
			e.Equal(status, page[i].Status)
			e.Zero(page[i].Receipt)
			e.True(after == nil || transports.CompareDelivery(after, &page[i]) < 0, "a page goes back")
			after = &page[i]
		}
		all = append(all, page...)
	}
}

func (e *env) find(id transports.ID) *transports.Stored {
	e.t.Helper()
	m, err := e.admin.Find(e.ctx, e.queue, id, time.UnixMilli(id.Millis()))
	e.NoError(err)
	return m
}

// bodyOf loads m's body if it was left out.
func (e *env) bodyOf(m transports.Stored) []byte {
	e.t.Helper()
	if m.BodyRef != "" {
		e.NoError(e.store.LoadBodies(e.ctx, []*transports.Stored{&m}))
	}
	return m.Body
}
