package pubsub

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

const (
	// eagerLanes is how many subscriptions a binding opens at the start, and maxLanes how many when all are busy.
	eagerLanes = 64
	maxLanes   = 1024
)

// The longest rung is below the time that Pub/Subs commonly wait for an acknowledgement, 30 seconds or more.
var rungs = []time.Duration{250 * time.Millisecond, 2 * time.Second, 16 * time.Second}

type backend struct {
	publisher   wm.Publisher
	subscribers Subscribers
	log         *slog.Logger
	life        context.Context
	end         context.CancelFunc
	lanes       sync.WaitGroup
	// subscribing keeps Subscribe and Close apart, which not every Subscriber does.
	subscribing sync.RWMutex

	mu       sync.Mutex
	groups   map[string]wm.Subscriber
	declared map[core.Place]bool
	// shared has the one inlet of each place, with Broadcast.
	shared map[core.Place]*inlet
}

func newBackend(publisher wm.Publisher, subscribers Subscribers, log *slog.Logger) *backend {
	b := &backend{
		publisher: publisher, subscribers: subscribers, log: log,
		groups: map[string]wm.Subscriber{}, declared: map[core.Place]bool{}, shared: map[core.Place]*inlet{},
	}
	b.life, b.end = context.WithCancel(context.Background())
	return b
}

func (b *backend) Declare(_ context.Context, p core.Place) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.declare(p)
}

// declare needs mu to be held.
func (b *backend) declare(p core.Place) (err error) {
	if b.life.Err() != nil {
		return transports.ErrClosed
	}
	if b.declared[p] || p.Topic && p.Subscription == "" {
		return nil
	}
	subscriber := b.subscribers.only
	if subscriber == nil {
		if subscriber = b.groups[p.Group()]; subscriber == nil {
			if subscriber, err = b.subscribers.forGroup(p.Group()); err != nil {
				return fmt.Errorf("create a subscriber for group %q: %w", p.Group(), err)
			}
			b.groups[p.Group()] = subscriber
		}
	}
	if initializer, ok := subscriber.(wm.SubscribeInitializer); ok {
		if err := initializer.SubscribeInitialize(p.Name); err != nil {
			return fmt.Errorf("initialize topic %q: %w", p.Name, err)
		}
	}
	if b.subscribers.only != nil {
		if b.shared[p], err = b.openInlet(subscriber, p.Name, 1, 1); err != nil {
			return err
		}
	}
	b.declared[p] = true
	return nil
}

func (b *backend) Publish(ctx context.Context, p core.Place, messages []*wm.Message) error {
	if !p.Topic {
		if err := b.Declare(ctx, p); err != nil {
			return err
		}
	}
	for _, w := range messages {
		w.SetContext(ctx)
	}
	if err := b.publisher.Publish(p.Name, messages...); err != nil {
		return fmt.Errorf("publish to topic %q: %w", p.Name, err)
	}
	return nil
}

func (b *backend) Open(ctx context.Context, p core.Place, m transports.Member, wake func()) (core.Feed, error) {
	source := func(_ context.Context, p core.Place, role core.Role, wake func()) (core.Source, error) {
		first, most := 1, maxLanes
		switch {
		case role == core.Waits:
			most = 1 // the first message to come is the first to leave
		case m.Slots > 0 && role == core.Main:
			first, most = min(m.Slots, eagerLanes), min(m.Slots, maxLanes)
		case m.Slots > 0:
			most = min(m.Slots, maxLanes)
		}
		return b.openSource(p, first, most, wake)
	}
	return core.Ladder{Rungs: rungs, Publish: b.Publish, Source: source, Logger: b.log}.Open(ctx, p, wake)
}

func (b *backend) openSource(p core.Place, first, most int, wake func()) (core.Source, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.declare(p); err != nil {
		return nil, err
	}
	if in := b.shared[p]; in != nil {
		return in.attach(wake, false), nil
	}
	in, err := b.openInlet(b.groups[p.Group()], p.Name, first, most)
	if err != nil {
		return nil, err
	}
	return in.attach(wake, true), nil
}

func (b *backend) Room(wm.Metadata) int { return core.NoLimit }

// Ping has nothing to ask, since a Pub/Sub offers no check.
func (b *backend) Ping(context.Context) error { return nil }

func (b *backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), ackGrace)
	defer cancel()
	for _, in := range b.shared {
		if in != nil {
			in.close(ctx)
		}
	}
	b.end()
	b.subscribing.Lock()
	for group, subscriber := range b.groups {
		// Subscribers that share a client each close it, so an error here is common and harms nothing.
		if err := subscriber.Close(); err != nil {
			b.log.Debug("closing a Watermill subscriber failed", "group", group, "error", err)
		}
	}
	b.subscribing.Unlock()
	b.lanes.Wait()
	return nil
}
