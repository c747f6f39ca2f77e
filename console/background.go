package console

import (
	"context"
	"sync"
)

// background tracks the work that outlives a request, so that Close can end it and wait.
type background struct {
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex
	group  sync.WaitGroup
}

func newBackground() *background {
	b := new(background)
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// start runs fn on a goroutine. After stop it still does, untracked: fn's context has ended, so it returns at once.
func (b *background) start(fn func(ctx context.Context)) context.CancelFunc {
	ctx, cancel := context.WithCancel(b.ctx)
	run := func() {
		defer cancel()
		fn(ctx)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped() {
		go run()
	} else {
		b.group.Go(run)
	}
	return cancel
}

func (b *background) stopped() bool { return b.ctx.Err() != nil }

func (b *background) stop() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.group.Wait()
}
