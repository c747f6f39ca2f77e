// Package gather shares round trips: whatever arrives during one goes together in the next, with no timer.
package gather

import (
	"runtime"
	"slices"
	"sync"
)

// Gatherer hands items to a flush function in order, on at most a few goroutines, which exist only while there is work.
type Gatherer[T any] struct {
	limit int
	weigh func(T) int
	flush func([]T)

	mu       sync.Mutex
	pending  []T
	active   int
	parallel int
}

// New makes a Gatherer with up to parallel flushes at once. Each gets items until they weigh limit, and at least one.
func New[T any](parallel, limit int, weigh func(T) int, flush func([]T)) *Gatherer[T] {
	return &Gatherer[T]{parallel: parallel, limit: limit, weigh: weigh, flush: flush}
}

// SetParallel changes how many flushes may run at once.
func (g *Gatherer[T]) SetParallel(parallel int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.parallel = parallel
}

// Add queues items and returns at once.
func (g *Gatherer[T]) Add(items ...T) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pending = append(g.pending, items...)
	if g.active < g.parallel {
		g.active++
		go g.drain()
	}
}

// Busy reports whether any item waits or is being flushed.
func (g *Gatherer[T]) Busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.active > 0
}

// maxYields bounds YieldFor where the others do not come back.
const maxYields = 8

// YieldFor lets other goroutines run until count items wait, for a few turns at most. A flush that has just woken its
// items' callers uses it, so that those who come straight back share one round trip.
func (g *Gatherer[T]) YieldFor(count int) {
	for range maxYields {
		runtime.Gosched()
		g.mu.Lock()
		waiting := len(g.pending)
		g.mu.Unlock()
		if waiting >= count {
			return
		}
	}
}

// Lead reports whether nothing else is under way. If so, the caller makes its own round trip, which spares
// it two goroutine switches, and then calls Done.
func (g *Gatherer[T]) Lead() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.active > 0 {
		return false
	}
	g.active++
	return true
}

// Done ends a Lead.
func (g *Gatherer[T]) Done() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.pending) > 0 {
		go g.drain()
	} else {
		g.active--
	}
}

func (g *Gatherer[T]) drain() {
	var batch []T
	for {
		if batch = g.take(batch[:0]); len(batch) == 0 {
			return
		}
		g.flush(batch)
		clear(batch)
	}
}

func (g *Gatherer[T]) take(batch []T) []T {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := 0
	for weight := 0; n < len(g.pending) && weight < g.limit && g.active <= g.parallel; n++ {
		weight += g.weigh(g.pending[n])
	}
	if n == 0 {
		g.active--
	}
	batch = append(batch, g.pending[:n]...)
	g.pending = slices.Delete(g.pending, 0, n)
	return batch
}
