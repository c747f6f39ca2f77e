package testserver

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// shortDelay is the longest delay that Go's timers would spoil. In an idle process they fire up to a millisecond late.
const shortDelay = 5 * time.Millisecond

// SetDelay adds latency in each direction, so a round trip takes 2*d longer. Data in flight overlaps, as on a long wire.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// exactClock ends short delays on time. They are all alike, so they end in the order in which they began, and one
// sleeping thread serves them all.
type exactClock struct {
	mu      sync.Mutex
	pending []arrival
}

type arrival struct {
	due     time.Time
	arrived chan struct{}
}

// after gives a channel that is closed once delay has passed.
func (c *exactClock) after(delay time.Duration, goroutines *sync.WaitGroup) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := arrival{time.Now().Add(delay), make(chan struct{})}
	if c.pending = append(c.pending, a); len(c.pending) == 1 {
		goroutines.Go(func() { c.run(a) })
	}
	return a.arrived
}

func (c *exactClock) run(next arrival) {
	for more := true; more; {
		for left := time.Until(next.due); left > 0; left = time.Until(next.due) {
			_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(left.Nanoseconds()))) // a signal only cuts it short
		}
		close(next.arrived)
		c.mu.Lock()
		c.pending = c.pending[1:]
		if more = len(c.pending) > 0; more {
			next = c.pending[0]
		}
		c.mu.Unlock()
	}
}
