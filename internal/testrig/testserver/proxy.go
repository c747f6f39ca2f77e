package testserver

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy forwards TCP connections to a server, and breaks or slows them on demand.
// Its methods are safe for concurrent use.
type Proxy struct {
	// Addr is the host:port that clients connect to.
	Addr string

	target     atomic.Pointer[string]
	listener   net.Listener
	goroutines sync.WaitGroup

	up, down       wire
	rate           atomic.Int64
	delay          atomic.Int64
	clock          exactClock
	requests       atomic.Int64
	droppedReplies atomic.Int64
	// dropAfter, when set, is what a request must contain to lose its reply.
	dropAfter atomic.Pointer[[]byte]

	mu      sync.Mutex
	links   map[*link]struct{}
	stopped bool
}

// StartProxy starts a proxy to the host:port target.
func StartProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	p, err := LaunchProxy(target)
	failer{tb}.must(err)
	tb.Cleanup(p.Stop)
	return p
}

// LaunchProxy is [StartProxy] without a test.
func LaunchProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: listener.Addr().String(), listener: listener, links: map[*link]struct{}{}}
	p.SetTarget(target)
	p.goroutines.Go(p.accept)
	return p, nil
}

// SetTarget sends new connections elsewhere and leaves the open ones alone, as a change in DNS does.
func (p *Proxy) SetTarget(target string) { p.target.Store(&target) }

// DropNextReply lets the next request on any connection reach the server, discards the reply and
// closes that connection. A handshake or a heartbeat is a request too: see [Proxy.DropReplyTo].
func (p *Proxy) DropNextReply() { p.DropReplyTo("") }

// DropReplyTo is [Proxy.DropNextReply] for the next request that contains text. The text must arrive
// in one read, which holds for any but very large requests.
func (p *Proxy) DropReplyTo(text string) { p.dropAfter.Store(new([]byte(text))) }

// DroppedReplies counts the replies discarded so far, so that a test can see that its fault struck.
func (p *Proxy) DroppedReplies() int { return int(p.droppedReplies.Load()) }

// ResetConnections aborts every open connection with a TCP reset.
func (p *Proxy) ResetConnections() { p.eachLink((*link).reset) }

// Stall makes the open connections pass on nothing, not even a close. New connections work.
func (p *Proxy) Stall() { p.eachLink((*link).stall) }

// Resume lets stalled connections flow again, starting with what they held back.
func (p *Proxy) Resume() { p.eachLink((*link).resume) }

// Requests counts round trips: bursts of client data with no reply between them, per connection.
func (p *Proxy) Requests() int { return int(p.requests.Load()) }

// Connections counts the open connections.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Stop closes the listener and every connection, and waits for the proxy's goroutines.
func (p *Proxy) Stop() {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	_ = p.listener.Close()
	p.eachLink((*link).close)
	p.goroutines.Wait()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.goroutines.Go(func() { p.serve(client) })
	}
}

func (p *Proxy) serve(client net.Conn) {
	server, err := net.DialTimeout("tcp", *p.target.Load(), 5*time.Second)
	if err != nil {
		_ = client.Close()
		return
	}
	l := newLink(p, client, server)
	if !p.add(l) {
		l.close()
		return
	}
	defer p.remove(l)
	l.run()
}

func (p *Proxy) add(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.links[l] = struct{}{}
	}
	return !p.stopped
}

func (p *Proxy) remove(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

func (p *Proxy) eachLink(do func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		do(l)
	}
}

// claimDrop reports, to one request only, that it is to lose its reply.
func (p *Proxy) claimDrop(request []byte) bool {
	text := p.dropAfter.Load()
	return text != nil && bytes.Contains(request, *text) && p.dropAfter.CompareAndSwap(text, nil)
}
