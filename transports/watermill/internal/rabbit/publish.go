package rabbit

import (
	"context"
	"errors"
	"fmt"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wm "github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

const (
	maxIdleSenders = 16
	// maxRemembered bounds the sets of names, for programs that make up destinations without end.
	maxRemembered = 10_000
)

var (
	errUnconfirmed = errors.New("RabbitMQ did not confirm the message")
	errUnrouted    = errors.New("no queue took the message")
)

// sender is a channel with publisher confirms, used by one Publish at a time.
type sender struct {
	ch     *amqp.Channel
	closed chan *amqp.Error
	// returned tells whether a message has come back unrouted since the last time that it was read.
	returned chan bool
}

// Publish implements core.Backend.
func (b *Backend) Publish(ctx context.Context, p core.Place, messages []*wm.Message) error {
	return b.within(ctx, func() error {
		if !b.knows(p) {
			if err := b.declare(p); err != nil {
				return err
			}
			remember(b, b.declared, p)
		}
		s, err := b.sender()
		if err == nil {
			err = s.publish(p, messages)
			b.putBack(s)
		}
		if errors.Is(err, errUnrouted) && p.Topic {
			if remember(b, b.unrouted, p.Name) {
				b.log.Warn("no subscription matches a message on this topic, so it was dropped", "topic", p.Name)
			}
			return nil
		}
		if err != nil {
			// Someone may have deleted it; the next try declares it again.
			b.mu.Lock()
			delete(b.declared, p)
			b.mu.Unlock()
		}
		return err
	})
}

func (b *Backend) knows(p core.Place) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.declared[p]
}

func remember[K comparable](b *Backend, set map[K]bool, key K) (added bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if added = !set[key]; added && len(set) >= maxRemembered {
		clear(set)
	}
	set[key] = true
	return added
}

func (b *Backend) sender() (*sender, error) {
	b.mu.Lock()
	for len(b.idle) > 0 {
		s := b.idle[len(b.idle)-1]
		if b.idle = b.idle[:len(b.idle)-1]; !s.ch.IsClosed() {
			b.mu.Unlock()
			return s, nil
		}
	}
	b.mu.Unlock()
	ch, err := b.publishing.channel()
	if err != nil {
		return nil, err
	}
	if err := ch.Confirm(false); err != nil {
		return nil, classify(err)
	}
	s := &sender{ch: ch, closed: ch.NotifyClose(make(chan *amqp.Error, 1)), returned: make(chan bool)}
	returns := ch.NotifyReturn(make(chan amqp.Return))
	if !b.spawn(func() { s.watch(returns) }) {
		return nil, transports.ErrClosed
	}
	return s, nil
}

// watch takes each return before the client goes on to that message's confirmation, so none is reported late.
func (s *sender) watch(returns <-chan amqp.Return) {
	for seen := false; ; {
		select {
		case _, open := <-returns:
			if seen = true; !open {
				close(s.returned)
				return
			}
		case s.returned <- seen:
			seen = false
		}
	}
}

func (b *Backend) putBack(s *sender) {
	b.mu.Lock()
	keep := len(b.idle) < maxIdleSenders
	if keep {
		b.idle = append(b.idle, s)
	}
	b.mu.Unlock()
	if !keep {
		_ = s.ch.Close()
	}
}

// publish sends all messages, and then waits for their confirmations.
func (s *sender) publish(p core.Place, messages []*wm.Message) error {
	exchange, key := exchangeOf(p), queueOf(p)
	confirmations := make([]*amqp.DeferredConfirmation, len(messages))
	for i, w := range messages {
		publishing, err := wmamqp.DefaultMarshaler{}.Marshal(w)
		if err == nil {
			confirmations[i], err = s.ch.PublishWithDeferredConfirm(exchange, key, true, false, publishing)
		}
		if err != nil {
			return s.failure(err)
		}
	}
	for _, confirmation := range confirmations {
		if !confirmation.Wait() {
			return s.failure(core.Unreachable(errUnconfirmed))
		}
	}
	switch returned, open := <-s.returned; {
	case !open:
		return s.failure(core.Unreachable(errUnconfirmed))
	case returned:
		return core.Unreachable(errUnrouted)
	}
	return nil
}

// failure prefers the broker's reason for closing the channel to err. The channel is not used again.
func (s *sender) failure(err error) error {
	_ = s.ch.Close()
	select {
	case reason := <-s.closed:
		if reason != nil {
			err = reason
		}
	default:
	}
	return fmt.Errorf("publish to RabbitMQ: %w", classify(err))
}
