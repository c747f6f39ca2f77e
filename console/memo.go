package console

import (
	"context"
	"sync"
	"time"
)

const (
	// restFactor times a reading's duration passes before it is repeated, so each takes 0.5% of the time at most.
	restFactor = 200
	// abandonAfter ends a reading that no page has asked for since.
	abandonAfter = 15 * time.Second
	maxEntries   = 64
)

// memo shares readings of the store between all pages. A reading runs in the background, and only when a page
// asks for one that is due, so a console that nobody looks at reads nothing.
type memo[K comparable, V any] struct {
	work *background
	// leastRest and mostRest bound the time between two readings of one key.
	leastRest, mostRest time.Duration

	mu      sync.Mutex
	entries map[K]*entry[V]
}

// loader makes a reading. It may publish partial values, which are shown in place of an Outdated one.
type loader[V any] func(ctx context.Context, previous V, publish func(V)) (V, error)

// reading is what a memo knows. Its Value is shared, and must not be changed.
type reading[V any] struct {
	Value V
	// Err is that of the last try. Value is then from an earlier one.
	Err error
	// At is when Value was completed, or zero if it is partial.
	At time.Time
	// Outdated says that Value is partial, long overdue, or from before a change made through the console.
	Outdated bool
	// Running is how long the next reading has been under way, or 0.
	Running time.Duration
}

type entry[V any] struct {
	reading[V]
	due, asked time.Time
	load       *load
}

type load struct {
	began   time.Time
	done    chan struct{}
	cancel  context.CancelFunc
	abandon *time.Timer
}

func newMemo[K comparable, V any](work *background, leastRest, mostRest time.Duration) *memo[K, V] {
	return &memo[K, V]{work: work, leastRest: leastRest, mostRest: mostRest, entries: map[K]*entry[V]{}}
}

// get starts a reading if one is due, and waits for one under way until it is as old as patience.
func (m *memo[K, V]) get(key K, patience time.Duration, read loader[V]) reading[V] {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, now := m.entry(key), time.Now()
	if e.asked = now; e.load == nil && !now.Before(e.due) {
		if !e.due.IsZero() && now.Sub(e.due) > abandonAfter {
			e.Outdated, e.Err = true, nil
		}
		m.begin(e, read)
	}
	if l := e.load; l != nil {
		l.abandon.Reset(abandonAfter)
		m.mu.Unlock()
		select {
		case <-l.done:
		case <-time.After(time.Until(l.began.Add(patience))):
		}
		m.mu.Lock()
	}
	r := e.reading
	if e.load != nil {
		r.Running = time.Since(e.load.began)
	}
	return r
}

// getFor is get for what a person looks up. Opening the page reads anew; only its refreshes wait out the rest.
func (m *memo[K, V]) getFor(r *request, key K, read loader[V]) reading[V] {
	m.mu.Lock()
	if e := m.entries[key]; e != nil && !r.refresh && e.load == nil && e.Err == nil && time.Since(e.At) > 2*m.leastRest {
		delete(m.entries, key)
	}
	m.mu.Unlock()
	return m.get(key, r.patience(), read)
}

func (m *memo[K, V]) entry(key K) *entry[V] {
	if e := m.entries[key]; e != nil {
		return e
	}
	if len(m.entries) >= maxEntries {
		var oldestKey K
		var oldest *entry[V]
		for k, e := range m.entries {
			if oldest == nil || e.asked.Before(oldest.asked) {
				oldestKey, oldest = k, e
			}
		}
		oldest.expire()
		delete(m.entries, oldestKey)
	}
	m.entries[key] = &entry[V]{reading: reading[V]{Outdated: true}}
	return m.entries[key]
}

func (m *memo[K, V]) begin(e *entry[V], read loader[V]) {
	l, previous := &load{began: time.Now(), done: make(chan struct{})}, e.Value
	l.cancel = m.work.start(func(ctx context.Context) {
		defer close(l.done)
		value, err := read(ctx, previous, func(partial V) {
			m.mu.Lock()
			defer m.mu.Unlock()
			if e.load == l && e.Outdated {
				e.Value, e.At = partial, time.Time{}
			}
		})
		m.mu.Lock()
		defer m.mu.Unlock()
		if l.abandon.Stop(); e.load != l {
			return
		}
		switch e.load = nil; {
		case ctx.Err() != nil:
		case err != nil:
			e.Err, e.due = err, time.Now().Add(min(m.leastRest, time.Second))
		default:
			e.reading = reading[V]{Value: value, At: time.Now()}
			e.due = e.At.Add(min(max(e.At.Sub(l.began)*restFactor, m.leastRest), m.mostRest))
		}
	})
	e.load, l.abandon = l, time.AfterFunc(abandonAfter, l.cancel)
}

// expire makes every reading due, and drops those under way, which may have missed a change.
func (m *memo[K, V]) expire() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.entries {
		e.expire()
	}
}

func (e *entry[V]) expire() {
	if e.load != nil {
		e.load.cancel()
	}
	e.load, e.due, e.Outdated = nil, time.Time{}, true
}
