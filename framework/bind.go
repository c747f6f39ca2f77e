package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/consuming"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/wait"
)

// Bound is a handler that Bind has added.
type Bound struct {
	app          *App
	registration *registration
	source       *consuming.Source
	// closing is held through Close.
	closing wait.Mutex
	closed  bool
}

// Bind adds a handler to an App that has started. What is wrong with it is Bind's error, and does not end Run.
func (a *App) Bind(ctx context.Context, b Binding, h handlers.Handler) (*Bound, error) {
	r := a.newRegistration(b, h)
	if err := a.starting.Lock(ctx); err != nil {
		return nil, err
	}
	defer a.starting.Unlock()
	a.mu.Lock()
	state, err := a.state, errors.Join(r.err, r.conflict(a.registered))
	a.mu.Unlock()
	switch {
	case state == created:
		return nil, r.binding.describe(errors.New("the App has not started; use Handle before that"))
	case state == stopping:
		return nil, r.binding.describe(ErrClosed)
	case err != nil:
		return nil, err
	}
	ctx, cancel := a.client.Fetching.Bound(ctx)
	defer cancel()
	sources, err := a.startHandlers(ctx, []*registration{r})
	if a.client.Fetching.Ctx.Err() != nil {
		err = ErrClosed // Shutdown closes what was opened
	}
	if err != nil {
		return nil, r.binding.describe(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.registered = append(a.registered, r)
	return &Bound{app: a, registration: r, source: sources[0], closing: wait.NewMutex()}, nil
}

// Close drains this handler alone, as Shutdown does all: its running calls may finish until ctx ends, and after that
// it returns a *ShutdownError. Its queue then no longer has this worker, and can be deleted; if the store
// is away, that takes until the lease ends. It is fine twice.
func (b *Bound) Close(ctx context.Context) error {
	if err := b.closing.Lock(ctx); err != nil {
		return err
	}
	defer b.closing.Unlock()
	a := b.app
	if b.closed {
		return nil
	}
	b.closed = true
	a.mu.Lock()
	a.registered = slices.DeleteFunc(slices.Clone(a.registered), func(r *registration) bool { return r == b.registration })
	a.mu.Unlock()

	var report ShutdownError
	var err error
	report.Cancelled, report.Unsettled, report.Undeleted, err = a.consumers.Retire(ctx, b.source)
	if report != (ShutdownError{}) {
		err = errors.Join(err, fmt.Errorf("close: %w", &report))
	}
	return b.registration.binding.describe(err)
}
