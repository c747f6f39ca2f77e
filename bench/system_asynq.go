package main

import (
	"context"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const asynqQueue = "default"

type asynqClient struct {
	redis   redis.UniversalClient
	client  *asynq.Client
	server  *asynq.Server
	workers int
}

func dialAsynq(_ context.Context, at address, w workload) (client, error) {
	r := peerRedis(at, w)
	return &asynqClient{redis: r, client: asynq.NewClientFromRedisClient(r), workers: w.workers}, nil
}

func (c *asynqClient) send(ctx context.Context, body []byte) error {
	_, err := c.client.EnqueueContext(ctx, asynq.NewTask("bench", body))
	return err
}

func (c *asynqClient) consume(_ context.Context, handle handler) error {
	// Asynq polls an empty queue. Its default of a second would be most of its latency.
	c.server = asynq.NewServerFromRedisClient(c.redis, asynq.Config{
		Concurrency: c.workers, TaskCheckInterval: time.Millisecond, LogLevel: asynq.ErrorLevel,
	})
	return c.server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		return handle(0, task.Payload())
	}))
}

func (c *asynqClient) unfinished(context.Context) (int64, error) {
	info, err := asynq.NewInspectorFromRedisClient(c.redis).GetQueueInfo(asynqQueue)
	if err != nil {
		return 0, err
	}
	return int64(info.Size), nil
}

func (c *asynqClient) close() error {
	if c.server != nil {
		c.server.Shutdown()
	}
	return c.redis.Close()
}
