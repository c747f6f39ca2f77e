package redisstream

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// dialer makes the connections of a client that Open built, and keeps track of them.
type dialer struct {
	dial func(ctx context.Context, network, address string) (net.Conn, error)
	// era rises when a connection fails. Whatever broke or stalled it has probably done the same to those that are
	// idle, and finding out one timeout at a time would outlast a lease.
	era atomic.Uint64

	mu     sync.Mutex
	open   map[*connection]struct{}
	closed bool
}

func (d *dialer) connect(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, dialer: d, era: d.era.Load()}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, errors.Join(net.ErrClosed, conn.Close())
	}
	d.open[c] = struct{}{}
	return c, nil
}

func (d *dialer) distrustIdle() { d.era.Add(1) }

// closeAll ends every read under way, which closing a client does not do for all of its parts.
func (d *dialer) closeAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for c := range d.open {
		_ = c.Conn.Close()
	}
}

type connection struct {
	net.Conn
	dialer *dialer
	era    uint64
}

func (c *connection) Close() error {
	c.dialer.mu.Lock()
	delete(c.dialer.open, c)
	c.dialer.mu.Unlock()
	return c.Conn.Close()
}

var errDistrusted = errors.New("another connection has failed since this one was made")

// SyscallConn is what go-redis calls to check an idle connection before it uses it. This answers from the era,
// which also spares a system call for each command.
func (c *connection) SyscallConn() (syscall.RawConn, error) {
	if c.era != c.dialer.era.Load() {
		return nil, errDistrusted
	}
	return unchecked{}, nil
}

type unchecked struct{}

func (unchecked) Control(func(uintptr)) error    { return nil }
func (unchecked) Read(func(uintptr) bool) error  { return nil }
func (unchecked) Write(func(uintptr) bool) error { return nil }
