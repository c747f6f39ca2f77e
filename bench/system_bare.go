package main

import (
	"context"
	_ "embed"
	"errors"
	"net"
	"sync"
	"unsafe"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed bare_send.lua
	bareSendSource string
	//go:embed bare_settle.lua
	bareSettleSource string

	bareSend   = redis.NewScript(bareSendSource)
	bareSettle = redis.NewScript(bareSettleSource)
)

const (
	bareGroup = "workers"
	bareFetch = 512
)

// bareClient is onmessage's shape with none of its promises: gathered sends and settles in scripts,
// a direct fetch, and a journal entry for each batch. It shows what Redis and go-redis allow.
type bareClient struct {
	redis redis.UniversalClient
	keys  []string // the stream and the journal
	load  workload

	mu      sync.Mutex
	filling *bareBatch
	flight  sync.Mutex

	running sync.WaitGroup
}

type bareBatch struct {
	bodies [][]byte
	done   chan struct{}
	err    error
}

func dialBare(ctx context.Context, at address, w workload) (client, error) {
	c := &bareClient{redis: peerRedis(at, w), keys: []string{w.queue, w.queue + ":journal"}, load: w}
	if err := c.redis.XGroupCreateMkStream(ctx, w.queue, bareGroup, "0").Err(); err != nil && !redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil, err
	}
	return c, nil
}

// send joins the batch that is filling. Whoever began a batch sends it, once the one before it is back.
func (c *bareClient) send(ctx context.Context, body []byte) error {
	c.mu.Lock()
	began := c.filling == nil
	if began {
		c.filling = &bareBatch{done: make(chan struct{})}
	}
	b := c.filling
	b.bodies = append(b.bodies, body)
	c.mu.Unlock()

	if began {
		c.flight.Lock()
		c.mu.Lock()
		c.filling = nil
		c.mu.Unlock()
		b.err = c.sendMany(ctx, b.bodies)
		c.flight.Unlock()
		close(b.done)
	}
	<-b.done
	return b.err
}

func (c *bareClient) sendMany(ctx context.Context, bodies [][]byte) error {
	args := make([]any, len(bodies))
	for i, body := range bodies {
		args[i] = body
	}
	return bareSend.Run(ctx, c.redis, c.keys[:1], args...).Err()
}

func (c *bareClient) consume(ctx context.Context, handle handler) error {
	fetched, handled := make(chan *redis.XMessage, bareFetch), make(chan string, 2*bareFetch)
	var workers sync.WaitGroup
	for range c.load.workers {
		workers.Go(func() {
			for entry := range fetched {
				body, _ := entry.Values["m"].(string)
				if handle(0, unsafe.Slice(unsafe.StringData(body), len(body))) == nil {
					handled <- entry.ID
				}
			}
		})
	}
	c.running.Go(func() {
		c.report(c.fetch(ctx, fetched))
		close(fetched)
		workers.Wait()
		close(handled)
	})
	c.running.Go(func() { c.settle(ctx, handled) })
	return nil
}

// fetch ends when the client is closed.
func (c *bareClient) fetch(ctx context.Context, fetched chan<- *redis.XMessage) error {
	args := &redis.XReadGroupArgs{Group: bareGroup, Consumer: "only", Streams: []string{c.keys[0], ">"}, Count: bareFetch}
	for {
		streams, err := c.redis.XReadGroup(ctx, args).Result()
		if err != nil {
			return err
		}
		for i := range streams[0].Messages {
			fetched <- &streams[0].Messages[i]
		}
	}
}

func (c *bareClient) settle(ctx context.Context, handled <-chan string) {
	for id := range handled {
		args, note := []any{bareGroup, nil, id}, []byte(id)
		for range len(handled) {
			id := <-handled
			args, note = append(args, id), append(note, id...)
		}
		args[1] = note
		c.report(bareSettle.Run(ctx, c.redis, c.keys, args...).Err())
	}
}

// report only logs: the messages that an error leaves behind fail the measurement.
func (c *bareClient) report(err error) {
	if err != nil && !errors.Is(err, redis.ErrClosed) && !errors.Is(err, net.ErrClosed) {
		errorLog.Error("bare loop", "error", err)
	}
}

func (c *bareClient) unfinished(ctx context.Context) (int64, error) {
	return c.redis.XLen(ctx, c.keys[0]).Result()
}

func (c *bareClient) close() error {
	defer c.running.Wait()
	return c.redis.Close()
}
