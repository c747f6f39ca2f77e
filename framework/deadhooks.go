package framework

import (
	"context"
	"slices"
	"sync"

	"github.com/onmessage/onmessage/pool"
	"github.com/onmessage/onmessage/transports"
)

const hookConcurrency = 4

type deadLetterHooks struct {
	mu     sync.Mutex
	hooks  []func(context.Context, *StoredMessage)
	pool   *pool.Pool[*delivery]
	closed bool
}

// OnDeadLetter calls fn after this App has made a message a dead letter, so that a program can alert or
// compensate. Shutdown waits for it. A crash just then skips the call; the dead letter is stored either way.
func (a *App) OnDeadLetter(fn func(ctx context.Context, dead *StoredMessage)) {
	a.hooks.mu.Lock()
	defer a.hooks.mu.Unlock()
	a.hooks.hooks = append(a.hooks.hooks, fn)
}

func (h *deadLetterHooks) any() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.hooks) > 0 && !h.closed
}

func (h *deadLetterHooks) submit(a *App, buried []*delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pool == nil && !h.closed {
		h.pool = pool.New(hookConcurrency, a.announceDead)
	}
	if h.pool != nil {
		h.pool.Submit(buried...)
	}
}

func (h *deadLetterHooks) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed = true; h.pool != nil {
		h.pool.Withdraw()
		h.pool.Close()
	}
}

func (a *App) announceDead(d *delivery) {
	s, ctx := d.source(), a.storing.ctx
	defer func() {
		s.mu.Lock()
		s.remove(d)
		s.mu.Unlock()
		s.settled.raise()
	}()
	stored := d.stored
	stored.State, stored.Status = d.newState, transports.Dead
	if stored.BodyRef != "" {
		if err := a.store.LoadBodies(ctx, []*transports.Stored{&stored}); err != nil {
			a.warnings.trouble("a dead letter's body could not be read for the hooks", "error", err)
		}
	}
	a.hooks.mu.Lock()
	hooks := slices.Clone(a.hooks.hooks)
	a.hooks.mu.Unlock()
	for _, hook := range hooks {
		if err := protect(func() error {
			hook(s.telemetry.Extract(ctx, d.carrier), a.inspect(s.queue, &stored))
			return nil
		}); err != nil {
			a.warnings.trouble("a dead-letter hook failed", "message_id", stored.ID.String(), "error", err)
		}
	}
}
