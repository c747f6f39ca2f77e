package rabbit

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

const minRebind = 500 * time.Millisecond

// source consumes one queue, through one session after another.
type source struct {
	backend *Backend
	place   core.Place
	wake    func()
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	session *session
}

func (b *Backend) openSource(ctx context.Context, p core.Place, rebindEvery time.Duration, wake func()) (core.Source, error) {
	if err := b.Declare(ctx, p); err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(b.life)
	s := &source{backend: b, place: p, wake: wake, stop: stop, stopped: make(chan struct{})}
	if !b.spawn(func() { s.run(life, rebindEvery) }) {
		stop()
		return nil, transports.ErrClosed
	}
	return s, nil
}

func (s *source) run(ctx context.Context, rebindEvery time.Duration) {
	defer close(s.stopped)
	if s.place.Topic {
		var binding sync.WaitGroup
		defer binding.Wait()
		binding.Go(func() { s.keepBound(ctx, rebindEvery) })
	}
	err := s.consume(ctx)
	for failures := 0; core.Sleep(ctx, core.Pause(failures)); failures++ {
		if failures == 0 {
			s.backend.log.Warn("consuming from RabbitMQ stopped; trying again", "queue", queueOf(s.place), "error", err)
		}
		began := time.Now()
		if err = s.backend.declare(s.place); err == nil {
			if err = s.consume(ctx); time.Since(began) > time.Second {
				failures = -1
			}
		}
	}
}

// keepBound repairs a subscription whose exchange or binding was deleted, which the broker tells no consumer.
func (s *source) keepBound(ctx context.Context, every time.Duration) {
	for refused := false; core.Sleep(ctx, every); {
		err := s.backend.declare(s.place)
		if errors.Is(err, transports.ErrUnreachable) || ctx.Err() != nil {
			continue // run reports an outage
		}
		if err != nil && !refused {
			s.backend.log.Warn("checking a subscription's binding failed", "queue", queueOf(s.place), "error", err)
		}
		refused = err != nil
	}
}

func (s *source) consume(ctx context.Context) error {
	ch, err := s.backend.consuming.channel()
	if err != nil {
		return err
	}
	current := newSession(ch, queueOf(s.place), s.wake)
	s.setSession(current)
	defer s.setSession(nil)
	s.wake() // a session asks for nothing before a Take
	return current.serve(ctx)
}

func (s *source) setSession(current *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session = current
}

func (s *source) currentSession() *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.session
}

func (s *source) Take(limit int) []core.Arrival {
	if current := s.currentSession(); current != nil {
		return current.take(limit)
	}
	return nil
}

func (s *source) CatchUp(ctx context.Context) {
	if current := s.currentSession(); current != nil {
		current.catchUp(ctx)
	}
}

func (s *source) Close(ctx context.Context) {
	s.stop()
	select {
	case <-s.stopped:
	case <-ctx.Done():
	}
}
