package main

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// jetStreamPull is how many messages the consumer asks for ahead of its workers.
const jetStreamPull = 2048

// jetStreamClient uses a work queue on file, and acknowledgements that wait for no answer.
type jetStreamClient struct {
	connection *nats.Conn
	js         jetstream.JetStream
	stream     jetstream.Stream
	load       workload
	stop       func()
}

func dialJetStream(ctx context.Context, at address, w workload) (client, error) {
	connection, err := nats.Connect(at.URL)
	if err != nil {
		return nil, err
	}
	c := &jetStreamClient{connection: connection, load: w, stop: func() {}}
	if c.js, err = jetstream.New(connection); err != nil {
		return nil, err
	}
	c.stream, err = c.js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name: w.queue, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage,
	})
	return c, err
}

func (c *jetStreamClient) send(ctx context.Context, body []byte) error {
	_, err := c.js.Publish(ctx, c.load.queue, body)
	return err
}

func (c *jetStreamClient) sendMany(ctx context.Context, bodies [][]byte) (err error) {
	answers := make([]jetstream.PubAckFuture, len(bodies))
	for i, body := range bodies {
		if answers[i], err = c.js.PublishAsync(c.load.queue, body); err != nil {
			return err
		}
	}
	for _, answer := range answers {
		select {
		case <-answer.Ok():
		case err := <-answer.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c *jetStreamClient) consume(ctx context.Context, handle handler) error {
	consumer, err := c.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "workers", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 4 * jetStreamPull,
	})
	if err != nil {
		return err
	}
	messages := make(chan jetstream.Msg, jetStreamPull)
	pulling, err := consumer.Consume(func(m jetstream.Msg) { messages <- m }, jetstream.PullMaxMessages(jetStreamPull))
	if err != nil {
		return err
	}
	var workers sync.WaitGroup
	for range c.load.workers {
		workers.Go(func() {
			// An answer that is lost leaves its message unfinished, which fails the measurement.
			for m := range messages {
				if handle(0, m.Data()) != nil {
					_ = m.Nak()
				} else {
					_ = m.Ack()
				}
			}
		})
	}
	c.stop = func() {
		closed := pulling.Closed()
		pulling.Stop()
		<-closed
		close(messages)
		workers.Wait()
	}
	return nil
}

func (c *jetStreamClient) unfinished(ctx context.Context) (int64, error) {
	info, err := c.stream.Info(ctx)
	if err != nil {
		return 0, err
	}
	return int64(info.State.Msgs), nil
}

func (c *jetStreamClient) close() error {
	c.stop()
	c.connection.Close()
	return nil
}
