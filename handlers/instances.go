package handlers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/message"
)

// Instances makes up to Concurrency instances as needed and never calls one twice at a time, as a container does
// with message-driven beans. An instance that panics is replaced. One that is an io.Closer is closed when it is
// dropped or at shutdown. If create fails, so does the attempt that needed the instance.
func Instances(create func(ctx context.Context) (Handler, error)) Handler {
	if create == nil {
		return Func(nil)
	}
	return &instances{create: create}
}

type instances struct {
	create func(ctx context.Context) (Handler, error)
	pools  sync.Map // scope.Binding, nil outside an App, to *instancePool
}

type instancePool struct {
	mu     sync.Mutex
	idle   []Handler
	closed bool
}

func (in *instances) OnMessage(ctx context.Context, m *message.Message) (err error) {
	pool := in.poolFor(ctx)
	h := pool.take()
	if h == nil {
		// An instance outlives this message, so it must not be tied to this message's timeout.
		if h, err = in.create(context.WithoutCancel(ctx)); err != nil {
			return fmt.Errorf("create handler instance: %w", err)
		} else if h == nil {
			return fmt.Errorf("create handler instance: %w", errNil)
		}
	}
	returned := false
	defer func() {
		if returned && pool.put(h) {
			return
		}
		if err := closeInstance(h); err != nil {
			Logger(ctx).Warn("closing a handler instance failed", "error", err)
		}
	}()
	err = h.OnMessage(ctx, m)
	returned = true
	return err
}

func (in *instances) poolFor(ctx context.Context) *instancePool {
	var binding scope.Binding
	if d := scope.From(ctx); d != nil {
		binding = d.Binding()
	}
	found, known := in.pools.Load(binding)
	if !known {
		found, known = in.pools.LoadOrStore(binding, &instancePool{})
	}
	pool := found.(*instancePool)
	if !known && binding != nil {
		binding.OnStop(pool.close)
	}
	return pool
}

func (p *instancePool) take() (h Handler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		h, p.idle = p.idle[last], p.idle[:last]
	}
	return h
}

func (p *instancePool) put(h Handler) (kept bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.idle = append(p.idle, h)
	}
	return !p.closed
}

func (p *instancePool) close(context.Context) (err error) {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	for _, h := range idle {
		err = errors.Join(err, closeInstance(h))
	}
	return err
}

func closeInstance(h Handler) error {
	if closer, ok := h.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
