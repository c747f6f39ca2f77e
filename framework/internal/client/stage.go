package client

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/wait"
)

// Stage is a set of goroutines that shutdown ends together.
type Stage struct {
	Ctx    context.Context
	Cancel context.CancelCauseFunc

	mu      sync.Mutex
	running int
	idle    chan struct{}
}

// NewStage makes one whose context has not ended.
func NewStage() *Stage {
	s := new(Stage)
	s.Ctx, s.Cancel = context.WithCancelCause(context.Background())
	return s
}

// Go runs fn with the stage's context, unless that has ended.
func (s *Stage) Go(fn func(ctx context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Ctx.Err() != nil {
		return
	}
	if s.running++; s.running == 1 {
		s.idle = make(chan struct{})
	}
	go func() {
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.running--; s.running == 0 {
				close(s.idle)
			}
		}()
		fn(s.Ctx)
	}()
}

// Ended is closed when the goroutines that run now have all returned.
func (s *Stage) Ended() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil {
		s.idle = make(chan struct{})
		close(s.idle)
	}
	return s.idle
}

// Bound gives a context that ends with ctx or with the stage.
func (s *Stage) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return wait.Either(ctx, s.Ctx)
}

// RunHooks runs them all, the last first.
func RunHooks(ctx context.Context, hooks []func(context.Context) error) (err error) {
	for _, fn := range slices.Backward(hooks) {
		err = errors.Join(err, Protect(func() error { return fn(ctx) }))
	}
	return err
}

// Protect turns a panic of user code into an error.
func Protect(fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = handlers.Recovered(value)
		}
	}()
	return fn()
}
