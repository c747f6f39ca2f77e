// Package routing decides which queues get a message. Each shard has one table, stored as a record. Senders cache
// it and guard each commit with its version, so a change counts from the moment that it is stored.
package routing

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/selector"
	"github.com/onmessage/onmessage/transports"
)

// Subscription names with a meaning. Users' names cannot begin with these characters.
const (
	RetainedName     = "$retained"
	TapPrefix        = "~tap."
	NonDurablePrefix = "~"
)

// tapRetention bounds what piles up for a tap that reads slowly.
const tapRetention = time.Minute

// maxCachedTopics bounds memory when topic names hold ids.
const maxCachedTopics = 4096

// Rules are the stored part of a table.
type Rules struct {
	Routes []Route     `json:"routes,omitempty"`
	Retain []Retention `json:"retain,omitempty"`
	// HoldUntil, if set, makes senders wait while a new subscription copies the last retained messages.
	HoldUntil int64        `json:"holdUntil,omitempty"`
	Reserved  *Reservation `json:"reserved,omitempty"`
}

// Reservation asks other senders to leave room in a queue with a depth limit, for a batch that has waited long.
type Reservation struct {
	Destination  message.Destination `json:"destination"`
	Subscription string              `json:"subscription,omitempty"`
	Room         int64               `json:"room"`
	By           string              `json:"by"`
	Until        int64               `json:"until"`
}

// Route is one subscription.
type Route struct {
	Topic        message.Destination `json:"topic"`
	Subscription string              `json:"subscription"`
	Selector     string              `json:"selector,omitempty"`
	// CatchUp is how far it has copied retained messages. Senders pass it over until this is nil.
	CatchUp *transports.Position `json:"catchUp,omitempty"`
}

// Queue gives the queue that the route fills.
func (r *Route) Queue() transports.Queue {
	return transports.Queue{Destination: r.Topic, Subscription: r.Subscription}
}

// Retention keeps the messages of the topics that match.
type Retention struct {
	Topic message.Destination `json:"topic"`
	For   time.Duration       `json:"for"`
}

// RetainedQueue holds what is retained for all topics that share topic's first segment, in the order sent.
func RetainedQueue(topic message.Destination) transports.Queue {
	first, _, _ := strings.Cut(topic.Name(), ".")
	return transports.Queue{Destination: message.Topic(cmp.Or(first, ".")), Subscription: RetainedName}
}

// Find gives the route to q, or nil.
func (r *Rules) Find(q transports.Queue) *Route {
	if i := slices.IndexFunc(r.Routes, func(route Route) bool { return route.Queue() == q }); i >= 0 {
		return &r.Routes[i]
	}
	return nil
}

// Remove takes out the routes to queues, and reports whether there was one.
func (r *Rules) Remove(queues map[transports.Queue]bool) bool {
	before := len(r.Routes)
	r.Routes = slices.DeleteFunc(r.Routes, func(route Route) bool { return queues[route.Queue()] })
	return len(r.Routes) < before
}

// SetRetention keeps topic's messages for that long, or not at all if it is 0. It reports whether they were kept before.
func (r *Rules) SetRetention(topic message.Destination, keep time.Duration) (had bool) {
	before := len(r.Retain)
	r.Retain = slices.DeleteFunc(r.Retain, func(retention Retention) bool { return retention.Topic == topic })
	if had = len(r.Retain) < before; keep > 0 {
		r.Retain = append(r.Retain, Retention{Topic: topic, For: keep})
	}
	return had
}

// RetainedFor gives how long a message to topic is kept, which is 0 if no retention matches it.
func (r *Rules) RetainedFor(topic message.Destination) (longest time.Duration) {
	for _, retention := range r.Retain {
		if retention.Topic.Matches(topic) {
			longest = max(longest, retention.For)
		}
	}
	return longest
}

// Clone gives rules that can be changed.
func (r *Rules) Clone() *Rules {
	return &Rules{slices.Clone(r.Routes), slices.Clone(r.Retain), r.HoldUntil, r.Reserved}
}

// Table is one version of a shard's rules. It never changes.
type Table struct {
	Rules
	Guard transports.Guard

	// assumed says that it was not read, but taken to be empty.
	assumed bool
	// lost has the subscriptions that the store has lost, each with the monotonic time at which that was noticed.
	lost      map[transports.Queue]time.Duration
	lastLoss  time.Duration
	selectors []*selector.Selector
	matches   sync.Map // message.Destination to *Match
	cached    atomic.Int32
}

// Key names a shard's table.
func Key(shard transports.Shard) transports.RecordKey {
	return transports.RecordKey{Shard: shard, Name: "routes"}
}

func parse(shard transports.Shard, record transports.Record) (*Table, error) {
	var rules Rules
	if record.Version != "" {
		if err := json.Unmarshal(record.Value, &rules); err != nil {
			return nil, fmt.Errorf("routing table of shard %v is damaged: %w", shard, err)
		}
	}
	return newTable(shard, record.Version, &rules)
}

func newTable(shard transports.Shard, version string, rules *Rules) (*Table, error) {
	t := &Table{Rules: *rules, Guard: transports.Guard{Key: Key(shard), Version: version}}
	t.selectors = make([]*selector.Selector, len(t.Routes))
	for i, route := range t.Routes {
		if route.Selector == "" {
			continue
		}
		var err error
		if t.selectors[i], err = selector.Compile(route.Selector); err != nil {
			return nil, fmt.Errorf("stored selector of %v: %w", route.Queue(), err)
		}
	}
	return t, nil
}

// Match is where the messages for one destination go.
type Match struct {
	queues    []transports.Queue
	selectors []*selector.Selector // nil, or one for each queue
	// Copies get every message as a record of it: at once, in no key's order, and for a limited time.
	Copies []Copy
}

// Copy is a retention or a tap.
type Copy struct {
	Queue transports.Queue
	For   time.Duration
}

// Selective reports whether Queues needs the message's fields.
func (m *Match) Selective() bool { return m.selectors != nil }

// Queues gives the queues that take a message. The caller must not change the slice.
func (m *Match) Queues(fields selector.Fields) []transports.Queue {
	if !m.Selective() {
		return m.queues
	}
	var queues []transports.Queue
	for i, q := range m.queues {
		if m.selectors[i].Matches(fields) {
			queues = append(queues, q)
		}
	}
	return queues
}

// Retained reports whether the messages are kept for later subscriptions.
func (m *Match) Retained() bool {
	return slices.ContainsFunc(m.Copies, func(c Copy) bool { return c.Queue.Subscription == RetainedName })
}

// Match routes a destination. A queue is its own first match.
func (t *Table) Match(to message.Destination) *Match {
	if known, ok := t.matches.Load(to); ok {
		return known.(*Match)
	}
	m := t.match(to)
	if t.cached.Add(1) > maxCachedTopics {
		t.matches.Clear()
		t.cached.Store(1)
	}
	t.matches.Store(to, m)
	return m
}

func (t *Table) match(to message.Destination) *Match {
	m := &Match{}
	if to.IsQueue() {
		m.queues = []transports.Queue{{Destination: to}}
	}
	var selectors []*selector.Selector
	for i, route := range t.Routes {
		switch {
		case route.CatchUp != nil || !route.Topic.Matches(to):
		case strings.HasPrefix(route.Subscription, TapPrefix):
			m.Copies = append(m.Copies, Copy{route.Queue(), tapRetention})
		default:
			m.queues, selectors = append(m.queues, route.Queue()), append(selectors, t.selectors[i])
		}
	}
	if slices.ContainsFunc(selectors, func(s *selector.Selector) bool { return s != nil }) {
		m.selectors = selectors
	}
	if longest := t.RetainedFor(to); longest > 0 {
		m.Copies = append(m.Copies, Copy{RetainedQueue(to), longest})
	}
	return m
}
