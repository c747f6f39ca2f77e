package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	wmredis "github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
)

// watermillClient has a subscriber for each worker, since one hands out a message at a time.
// It reads their channels itself, which is faster than a Router.
type watermillClient struct {
	redis     redis.UniversalClient
	publisher wm.Publisher
	load      workload
	stop      context.CancelFunc
	workers   sync.WaitGroup
}

func dialWatermill(_ context.Context, at address, w workload) (client, error) {
	return newWatermillClient(at, w)
}

func newWatermillClient(at address, w workload) (*watermillClient, error) {
	c := &watermillClient{redis: peerRedis(at, w), load: w, stop: func() {}}
	var err error
	c.publisher, err = wmredis.NewPublisher(wmredis.PublisherConfig{Client: c.redis}, nil)
	return c, err
}

func (c *watermillClient) subscriber(group string) (wm.Subscriber, error) {
	return wmredis.NewSubscriber(wmredis.SubscriberConfig{Client: c.redis, ConsumerGroup: group}, nil)
}

func groupName(binding int) string { return fmt.Sprint("group-", binding) }

func (c *watermillClient) send(_ context.Context, body []byte) error {
	return c.publisher.Publish(c.load.destination(numberOf(body)), wm.NewMessage(watermill.NewUUID(), body))
}

func (c *watermillClient) consume(ctx context.Context, handle handler) error {
	ctx, c.stop = context.WithCancel(ctx)
	for binding := range c.load.bindings {
		for range c.load.workers {
			subscriber, err := c.subscriber(groupName(binding))
			if err != nil {
				return err
			}
			messages, err := subscriber.Subscribe(ctx, c.load.destination(binding))
			if err != nil {
				return err
			}
			c.workers.Go(func() { c.work(binding, messages, handle) })
		}
	}
	return nil
}

func (c *watermillClient) work(binding int, messages <-chan *wm.Message, handle handler) {
	for m := range messages {
		err := handle(binding, m.Payload)
		if err == nil && c.load.forwardTo != "" {
			err = c.publisher.Publish(c.load.forwardTo, wm.NewMessage(watermill.NewUUID(), m.Payload))
		}
		if err != nil {
			m.Nack()
		} else {
			m.Ack()
		}
	}
}

func (c *watermillClient) unfinished(ctx context.Context) (n int64, err error) {
	for i := range c.load.destinations() {
		groups, err := c.redis.XInfoGroups(ctx, c.load.destination(i)).Result()
		if err != nil {
			return 0, err
		}
		for _, g := range groups {
			n += g.Pending
		}
	}
	return n, nil
}

func (c *watermillClient) close() error {
	c.stop()
	c.workers.Wait()
	return ignoreClosed(c.redis.Close())
}

// ignoreClosed is for a Redis client that a Watermill publisher or subscriber may have closed already.
func ignoreClosed(err error) error {
	if errors.Is(err, redis.ErrClosed) {
		return nil
	}
	return err
}
