package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	wm "github.com/ThreeDotsLabs/watermill/message"

	wmtransport "github.com/onmessage/onmessage/transports/watermill"
	"github.com/onmessage/onmessage/watermillbridge"
)

// These mix onmessage and Watermill. Each goes by the name of the one whose engine or framework is on trial.
var (
	routerOnBridge         = onRedis.dialedBy(dialRouterOnBridge)
	routerOnWatermill      = watermillRedis.dialedBy(dialRouterOnWatermill)
	onmessageOverWatermill = onRedis.dialedBy(dialOverWatermill)
)

func (s system) dialedBy(dial func(context.Context, address, workload) (client, error)) system {
	s.dial = dial
	return s
}

// routerClient is one Watermill program, which is given a publisher and subscribers.
type routerClient struct {
	// client is the engine beneath, which counts and is closed.
	client
	topic       string
	publisher   wm.Publisher
	subscribers []wm.Subscriber
	router      *wm.Router
}

func dialRouterOnBridge(ctx context.Context, at address, w workload) (client, error) {
	transport, err := openTransport(ctx, at)
	if err != nil {
		return nil, err
	}
	engine := newOnmessageClient(transport, w)
	subscriber := watermillbridge.NewSubscriber(engine.app, watermillbridge.SubscriberConfig{ConsumerGroup: groupName(0), MaxInFlight: w.workers})
	c := &routerClient{client: engine, topic: w.queue, publisher: watermillbridge.NewPublisher(engine.app), subscribers: []wm.Subscriber{subscriber}}
	return c, subscriber.SubscribeInitialize(w.queue)
}

func dialRouterOnWatermill(_ context.Context, at address, w workload) (client, error) {
	engine, err := newWatermillClient(at, w)
	if err != nil {
		return nil, err
	}
	c := &routerClient{client: engine, topic: w.queue, publisher: engine.publisher}
	for range w.workers {
		subscriber, err := engine.subscriber(groupName(0))
		if err != nil {
			return nil, err
		}
		c.subscribers = append(c.subscribers, subscriber)
	}
	return c, nil
}

func (c *routerClient) send(_ context.Context, body []byte) error {
	return c.publisher.Publish(c.topic, wm.NewMessage(watermill.NewUUID(), body))
}

func (c *routerClient) consume(ctx context.Context, handle handler) (err error) {
	if c.router, err = wm.NewRouter(wm.RouterConfig{}, watermill.NopLogger{}); err != nil {
		return err
	}
	for i, subscriber := range c.subscribers {
		c.router.AddConsumerHandler(fmt.Sprint("handler-", i), c.topic, subscriber, func(m *wm.Message) error {
			return handle(0, m.Payload)
		})
	}
	ended := make(chan error, 1)
	go func() { ended <- c.router.Run(ctx) }()
	select {
	case <-c.router.Running():
		return nil
	case err := <-ended:
		return err
	}
}

func (c *routerClient) close() (err error) {
	if c.router != nil {
		err = c.router.Close()
	}
	return errors.Join(err, c.client.close())
}

// overWatermillClient has onmessage's handlers on the streams that a stock Watermill publisher fills.
type overWatermillClient struct {
	*watermillClient
	worker *onmessageClient
}

func dialOverWatermill(ctx context.Context, at address, w workload) (client, error) {
	transport, err := wmtransport.Open(ctx, "watermill+"+at.URL, wmtransport.WithLogger(errorLog))
	if err != nil {
		return nil, err
	}
	stock, err := newWatermillClient(at, w)
	return &overWatermillClient{watermillClient: stock, worker: newOnmessageClient(transport, w)}, err
}

func (c *overWatermillClient) consume(ctx context.Context, handle handler) error {
	return c.worker.consume(ctx, handle)
}

func (c *overWatermillClient) close() error {
	return errors.Join(c.worker.close(), c.watermillClient.close())
}
