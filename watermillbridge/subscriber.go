package watermillbridge

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

const defaultCloseTimeout = 10 * time.Second

// SubscriberConfig holds a Subscriber's settings.
type SubscriberConfig struct {
	// ConsumerGroup names a durable subscription, whose messages are shared by all that subscribe with this name.
	// Without one, each Subscribe call gets its own copy of what is published while it lasts.
	ConsumerGroup string
	// MaxInFlight is how many messages of one Subscribe call may be unacknowledged, and so how many a Router handles
	// at once. The default is 1, which delivers in the order published, also across nacks.
	MaxInFlight int
	// NackDelay is the wait before a nacked message comes back. It keeps its place and its share of MaxInFlight
	// meanwhile. By default it is a tenth of a millisecond for each nack so far, and 100 ms at most.
	NackDelay time.Duration
	// CloseTimeout is how long the messages in flight may still be acknowledged after Close, or after the context of
	// Subscribe has ended. The default is 10 seconds.
	CloseTimeout time.Duration
}

// Subscriber is a Watermill Subscriber that receives from an App. A nacked message never becomes a dead letter.
type Subscriber struct {
	app    *framework.App
	config SubscriberConfig
	open   context.Context
	cancel context.CancelFunc

	mu            sync.Mutex
	subscriptions sync.WaitGroup
}

var (
	_ wm.Subscriber           = (*Subscriber)(nil)
	_ wm.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber makes a Subscriber. The App needs no Start. Subscribe reports a bad cfg.
func NewSubscriber(app *framework.App, cfg SubscriberConfig) *Subscriber {
	cfg.MaxInFlight, cfg.CloseTimeout = cmp.Or(cfg.MaxInFlight, 1), cmp.Or(cfg.CloseTimeout, defaultCloseTimeout)
	s := &Subscriber{app: app, config: cfg}
	s.open, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *Subscriber) receiver(ctx context.Context, topic string) (*framework.Receiver, error) {
	if c := s.config; c.MaxInFlight < 0 || c.NackDelay < 0 || c.CloseTimeout < 0 {
		return nil, fmt.Errorf("MaxInFlight, NackDelay and CloseTimeout cannot be negative; they are %d, %v and %v",
			c.MaxInFlight, c.NackDelay, c.CloseTimeout)
	}
	if err := message.Topic(Name(topic)).Validate(); err != nil {
		return nil, err
	}
	return s.app.Receiver(ctx, framework.Binding{
		Topic: Name(topic), Subscription: Name(s.config.ConsumerGroup), NonDurable: s.config.ConsumerGroup == "",
		MaxAttempts: framework.Unlimited,
	})
}

// SubscribeInitialize declares the consumer group, which keeps the topic's messages from then on.
// With no group it does nothing.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	if s.open.Err() != nil {
		return errSubscriberClosed
	}
	if s.config.ConsumerGroup == "" {
		return nil
	}
	receiver, err := s.receiver(s.open, topic)
	if err != nil {
		return fmt.Errorf("subscribe to %.220q: %w", topic, err)
	}
	return receiver.Close()
}

var errSubscriberClosed = fmt.Errorf("subscribe: the subscriber has %w", framework.ErrClosed)

// Subscribe gives the topic's messages until ctx ends, the Subscriber is closed or the App shuts down. The channel is
// closed once the messages in flight are settled. A message's context has the values of ctx and the message's trace,
// and ends when the message is settled or the subscription ends.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *wm.Message, error) {
	s.mu.Lock()
	if s.open.Err() != nil {
		s.mu.Unlock()
		return nil, errSubscriberClosed
	}
	s.subscriptions.Add(1)
	s.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	unlink := context.AfterFunc(s.open, cancel)
	done := func() {
		unlink()
		cancel()
		s.subscriptions.Done()
	}
	receiver, err := s.receiver(ctx, topic)
	if err != nil {
		done()
		return nil, fmt.Errorf("subscribe to %.220q: %w", topic, err)
	}
	sub := newSubscription(ctx, s.app, s.config, message.Topic(Name(topic)), receiver)
	go func() {
		defer done()
		sub.run()
	}()
	return sub.out, nil
}

// Close ends the subscriptions, and returns when their channels are closed. It leaves the App open.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.subscriptions.Wait()
	return nil
}
