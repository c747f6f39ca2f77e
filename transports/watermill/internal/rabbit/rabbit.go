// Package rabbit is the back end for RabbitMQ.
//
// Its exchanges, queues and messages are made by watermill-amqp's durable configurations, topology builder and
// marshaler, so that library's programs share them. It keeps the connections itself: that library's Subscriber holds
// one message at a time, and its Publisher waits for each confirmation before the next message and takes that of an
// unroutable message for success.
package rabbit

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wm "github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

const (
	// maxName is AMQP's limit for the name of a queue, an exchange or a header.
	maxName = 255
	// maxHeaderBytes leaves room in RabbitMQ's frame of 128 KiB, which must hold all headers.
	maxHeaderBytes = 127 << 10
	// minHeaderBytes is what a header counts for at least. That keeps them under 8192, past which the client drops
	// the connection of whoever is delivered the message.
	minHeaderBytes = 16
	// consumerTimeout replaces the broker's 30 minutes, after which it takes a message from a handler that still runs.
	// RabbitMQ reads it from version 3.12.
	consumerTimeout = 7 * 24 * time.Hour
)

var rungs = []time.Duration{250 * time.Millisecond, 2 * time.Second, 16 * time.Second, 128 * time.Second}

// Backend is a core.Backend.
type Backend struct {
	// A broker that is short of memory stops reading from connections that publish, so acknowledgements have their own.
	publishing, consuming *connection

	log  *slog.Logger
	life context.Context
	end  context.CancelFunc

	mu       sync.Mutex
	tasks    sync.WaitGroup
	idle     []*sender
	declared map[core.Place]bool
	unrouted map[string]bool
}

// Open connects, with one try.
func Open(ctx context.Context, url string, log *slog.Logger) (*Backend, error) {
	if _, err := amqp.ParseURI(url); err != nil {
		return nil, errors.New("the URL is not of the form amqp://USER:PASSWORD@HOST:PORT/VHOST")
	}
	b := &Backend{log: log, declared: map[core.Place]bool{}, unrouted: map[string]bool{}}
	b.life, b.end = context.WithCancel(context.Background())
	b.publishing = &connection{url: url, name: "onmessage publisher", life: b.life}
	b.consuming = &connection{url: url, name: "onmessage consumer", life: b.life}
	if err := b.Ping(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// spawn runs task unless the back end is closed. Close waits for it.
func (b *Backend) spawn(task func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life.Err() != nil {
		return false
	}
	b.tasks.Go(task)
	return true
}

// within stops waiting for call when ctx ends, which the AMQP client cannot do.
func (b *Backend) within(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	if !b.spawn(func() { done <- call() }) {
		return transports.ErrClosed
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return core.Unreachable(ctx.Err())
	}
}

// Ping makes one round trip.
func (b *Backend) Ping(ctx context.Context) error {
	return b.within(ctx, func() error { return b.withChannel(func(*amqp.Channel) error { return nil }) })
}

// withChannel lends a channel of its own, since a refusal closes it.
func (b *Backend) withChannel(use func(*amqp.Channel) error) error {
	ch, err := b.consuming.channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return classify(use(ch))
}

// Declare implements core.Backend.
func (b *Backend) Declare(ctx context.Context, p core.Place) error {
	return b.within(ctx, func() error { return b.declare(p) })
}

// declare leaves a queue that exists as it is, so that an operator may choose its type and arguments.
func (b *Backend) declare(p core.Place) error {
	config := wmamqp.NewDurablePubSubConfig("", nil)
	config.Queue.Arguments = amqp.Table{amqp.ConsumerTimeoutArg: consumerTimeout.Milliseconds()}
	exchange, queue := exchangeOf(p), queueOf(p)
	var missing bool
	err := b.withChannel(func(ch *amqp.Channel) error {
		if p.Topic {
			if err := config.TopologyBuilder.ExchangeDeclare(ch, exchange, config); err != nil || queue == "" {
				return err
			}
		}
		_, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.NotFound {
			missing = true
			return nil
		}
		if err == nil && p.Topic {
			err = ch.QueueBind(queue, "", exchange, false, nil)
		}
		return err
	})
	if missing {
		err = b.withChannel(func(ch *amqp.Channel) error {
			params := wmamqp.BuildTopologyParams{Topic: p.Name, QueueName: queue, ExchangeName: exchange}
			return config.TopologyBuilder.BuildTopology(ch, params, config, watermill.NopLogger{})
		})
	}
	if err != nil {
		return fmt.Errorf("declare %q on RabbitMQ: %w", p.Name, err)
	}
	return nil
}

func exchangeOf(p core.Place) string {
	if !p.Topic {
		return ""
	}
	return shortName(p.Name)
}

// queueOf joins topic and subscription with a character that neither can hold, so that no two share a queue.
func queueOf(p core.Place) string {
	switch {
	case !p.Topic:
		return shortName(p.Name)
	case p.Subscription == "":
		return ""
	}
	return shortName(p.Name + "@" + p.Subscription)
}

func shortName(name string) string {
	if len(name) <= maxName {
		return name
	}
	// The precision counts runes, of 4 bytes at most.
	return fmt.Sprintf("%.50s~%.16x", name, sha256.Sum256([]byte(name)))
}

// Room implements core.Backend.
func (b *Backend) Room(metadata wm.Metadata) int {
	const perHeader = 6
	size := 0
	for key, value := range metadata {
		if len(key) > maxName || routingHeader(key) {
			return -1
		}
		size += max(len(key)+len(value)+perHeader, minHeaderBytes)
	}
	return maxHeaderBytes - size
}

// routingHeader reports whether RabbitMQ reads this header as a list of further routing keys.
func routingHeader(key string) bool { return key == "CC" || key == "BCC" }

// Open implements core.Backend.
func (b *Backend) Open(ctx context.Context, p core.Place, m transports.Member, wake func()) (core.Feed, error) {
	source := func(ctx context.Context, p core.Place, _ core.Role, wake func()) (core.Source, error) {
		return b.openSource(ctx, p, max(m.Lease, minRebind), wake)
	}
	return core.Ladder{Rungs: rungs, Publish: b.Publish, Source: source, Logger: b.log}.Open(ctx, p, wake)
}

// Close implements core.Backend.
func (b *Backend) Close() error {
	b.mu.Lock()
	b.end()
	b.mu.Unlock()
	b.publishing.close()
	b.consuming.close()
	b.tasks.Wait()
	return nil
}
