package redisstream

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports"
)

const (
	// At most these many connections of a node go to blocked reads and to writing more than largeWrite bytes of bodies,
	// so that heartbeats and small sends always find one.
	maxBlockedReads = 16
	maxBodyWrites   = 4
	largeWrite      = 256 << 10
)

// node is one master, with what is known of it. Under Sentinel it is whichever server is master now.
type node struct {
	client                   *redis.Client
	blockedReads, bodyWrites chan struct{}
	// fetches limits the fetches that do not block. If many bindings all fetched at once, each commit would wait for them all.
	fetches  chan struct{}
	replicas replicaState
	// replicationID is new after each restart or failover.
	replicationID atomic.Pointer[string]
}

// awaitFetch reports false if ctx ended first. Otherwise endFetch must follow.
func (n *node) awaitFetch(ctx context.Context) bool {
	select {
	case n.fetches <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (n *node) endFetch() { <-n.fetches }

// run names the present run of the server, as well as it is known. Where the server shows no id, any new connection
// may lead to another run.
func (n *node) run() string {
	if id := n.replicationID.Load(); id != nil && *id != "" {
		return *id
	}
	pool := n.client.PoolStats()
	return strconv.Itoa(int(pool.Misses) + int(pool.StaleConns))
}

func (t *Transport) nodeFor(ctx context.Context, key string) (*node, error) {
	if t.life.Err() != nil {
		return nil, transports.ErrClosed
	}
	client, single := t.client.(*redis.Client)
	if !single {
		var err error
		if client, err = t.cluster.MasterForKey(ctx, key); err != nil {
			return nil, err
		}
	}
	return t.nodeOf(client), nil
}

func (t *Transport) nodeOf(client *redis.Client) *node {
	n, known := t.nodes.Load(client)
	if !known {
		n, _ = t.nodes.LoadOrStore(client, &node{
			client:       client,
			blockedReads: make(chan struct{}, min(client.Options().PoolSize/4, maxBlockedReads)),
			fetches:      make(chan struct{}, max(client.Options().PoolSize/2, 1)),
			bodyWrites:   make(chan struct{}, maxBodyWrites),
		})
	}
	return n.(*node)
}

// masterProbe is a call that changes nothing, and that only the master of key accepts. It goes first in a round trip
// of reads, which a replica would answer too. Its failure makes go-redis drop the connection and look the name up again.
func (t *Transport) masterProbe(key string) *call { return t.scriptCall(recordScript, shardOfKey(key)) }

// clockReading says how far the server's clock was ahead of this process's at one moment, give or take error.
type clockReading struct {
	at            time.Time
	offset, error time.Duration
}

// Now is the server's clock. Setting this machine's clock does not move it.
func (t *Transport) Now() time.Time {
	c := t.clock.Load()
	return c.at.Add(time.Since(c.at) + c.offset)
}

func timeCall(key string) *call { return &call{key: key, args: []any{"TIME"}} }

// readClock takes in the answer to a TIME that was sent at asked. A slow answer replaces only an old reading.
func (t *Transport) readClock(c *call, asked time.Time) {
	seconds, err := strconv.ParseInt(c.reply.at(0).text(), 10, 64)
	if c.err != nil || err != nil {
		return
	}
	micros, _ := strconv.ParseInt(c.reply.at(1).text(), 10, 64)
	now, last := time.Now(), t.clock.Load()
	reading := &clockReading{at: now, error: now.Sub(asked)/2 + 1}
	if offset := time.Unix(seconds, micros*1000).Sub(now.Add(-reading.error)); offset.Abs() > reading.error+time.Millisecond {
		reading.offset = offset
	}
	if last.error == 0 || reading.error < max(2*last.error, time.Millisecond) || now.Sub(last.at) > time.Minute {
		t.clock.Store(reading)
	}
}
