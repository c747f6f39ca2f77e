package testserver

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxChunkBytes = 64 << 10
	// maxChunksInFlight bounds memory, as a TCP window does.
	maxChunksInFlight = 1024
	// dropGrace keeps a connection open after its reply was dropped. The server answers the start of
	// a pipeline before it has read the end, and must get to run all of it.
	dropGrace = 50 * time.Millisecond
)

// link is one connection through a Proxy.
type link struct {
	proxy          *Proxy
	client, server net.Conn

	awaitingReply atomic.Bool
	losesReply    atomic.Bool
	resumed       atomic.Pointer[chan struct{}] // nil unless stalled

	closeOnce sync.Once
	closed    chan struct{}
}

// chunk is the data of one read, on its way.
type chunk struct {
	data []byte
	due  time.Time
	// arrived stands for due, if the delay is short.
	arrived <-chan struct{}
}

func newLink(proxy *Proxy, client, server net.Conn) *link {
	return &link{proxy: proxy, client: client, server: server, closed: make(chan struct{})}
}

// run returns once the link is closed. Reading and writing are apart so that delays overlap.
func (l *link) run() {
	requests, replies := make(chan chunk, maxChunksInFlight), make(chan chunk, maxChunksInFlight)
	var pumps sync.WaitGroup
	pumps.Go(func() { l.read(l.client, &l.proxy.up, requests, l.admitRequest) })
	pumps.Go(func() { l.read(l.server, &l.proxy.down, replies, l.newReplyFilter()) })
	pumps.Go(func() { l.write(l.server, requests) })
	pumps.Go(func() { l.write(l.client, replies) })
	pumps.Wait()
}

func (l *link) admitRequest(data []byte) bool {
	if !l.awaitingReply.Swap(true) {
		l.proxy.requests.Add(1)
	}
	if l.resumed.Load() == nil && l.proxy.claimDrop(data) {
		l.losesReply.Store(true)
	}
	return true
}

func (l *link) newReplyFilter() func([]byte) bool {
	startDropping := sync.OnceFunc(func() {
		l.proxy.droppedReplies.Add(1)
		_ = l.server.SetReadDeadline(time.Now().Add(dropGrace))
	})
	return func([]byte) bool {
		l.awaitingReply.Store(false)
		if l.losesReply.Load() {
			startDropping()
			return false
		}
		return true
	}
}

func (l *link) read(from net.Conn, over *wire, inFlight chan<- chunk, admit func([]byte) bool) {
	defer close(inFlight)
	buffer, paced := make([]byte, maxChunkBytes), l.proxy.rate.Load() > 0
	if paced {
		buffer = buffer[:pacedChunkBytes]
		_ = from.(*net.TCPConn).SetReadBuffer(pacedBufferBytes)
	}
	for {
		if paced {
			l.waitWhileStalled()
		}
		n, err := from.Read(buffer)
		l.sleepUntil(over.carry(n, l.proxy.rate.Load()))
		if n > 0 && admit(buffer[:n]) {
			c := chunk{data: bytes.Clone(buffer[:n])}
			if delay := time.Duration(l.proxy.delay.Load()); delay > shortDelay {
				c.due = time.Now().Add(delay)
			} else if delay > 0 {
				c.arrived = l.proxy.clock.after(delay, &l.proxy.goroutines)
			}
			select {
			case inFlight <- c:
			case <-l.closed:
				return
			}
		}
		if err != nil {
			return
		}
	}
}

func (l *link) write(to net.Conn, inFlight <-chan chunk) {
	defer l.close()
	for c := range inFlight {
		if l.sleepUntil(c.due); c.arrived != nil {
			<-c.arrived
		}
		l.waitWhileStalled()
		if _, err := to.Write(c.data); err != nil {
			return
		}
	}
	l.waitWhileStalled()
}

func (l *link) sleepUntil(due time.Time) {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-l.closed:
		}
	}
}

func (l *link) waitWhileStalled() {
	if resumed := l.resumed.Load(); resumed != nil {
		select {
		case <-*resumed:
		case <-l.closed:
		}
	}
}

func (l *link) stall() { l.resumed.CompareAndSwap(nil, new(make(chan struct{}))) }

func (l *link) resume() {
	if resumed := l.resumed.Swap(nil); resumed != nil {
		close(*resumed)
	}
}

func (l *link) reset() {
	for _, conn := range []net.Conn{l.client, l.server} {
		_ = conn.(*net.TCPConn).SetLinger(0)
	}
	l.close()
}

func (l *link) close() {
	l.closeOnce.Do(func() {
		_ = l.client.Close()
		_ = l.server.Close()
		close(l.closed)
	})
}
