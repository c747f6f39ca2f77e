package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// closeTimeout bounds how long Close spends on consumers that were left open.
const closeTimeout = 2 * time.Second

// Transport is a transports.Transport with no Features.
type Transport struct {
	backend Backend
	about   transports.Description
	prefix  string
	closed  chan struct{}

	mu          sync.Mutex
	consumers   map[*consumer]bool
	held        map[transports.Receipt]*holding
	lastReceipt transports.Receipt
}

// New makes a transport that owns backend.
func New(backend Backend, about transports.Description, o Options) *Transport {
	// Sharded gives each destination commits of its own, so that one which the back end refuses holds up no other.
	about.Namespace, about.Sharded = o.Namespace, true
	t := &Transport{
		backend: backend, closed: make(chan struct{}),
		about:     about,
		consumers: map[*consumer]bool{}, held: map[transports.Receipt]*holding{},
	}
	// The default namespace adds nothing to a name, so that Watermill programs share the topic.
	if o.Namespace != transports.DefaultNamespace {
		t.prefix = o.Namespace + "."
	}
	return t
}

// Describe implements transports.Transport.
func (t *Transport) Describe() transports.Description { return t.about }

// Now gives this machine's time, as a Pub/Sub shows no clock.
func (t *Transport) Now() time.Time { return time.Now() }

func (t *Transport) placeOf(q transports.Queue) Place {
	return Place{Name: t.prefix + q.Destination.Name(), Topic: q.Destination.IsTopic(), Subscription: q.Subscription}
}

func (t *Transport) checkOpen() error {
	select {
	case <-t.closed:
		return transports.ErrClosed
	default:
		return nil
	}
}

// Declare implements transports.Transport.
func (t *Transport) Declare(ctx context.Context, q transports.Queue) error {
	return t.persist(ctx, func() error { return t.backend.Declare(ctx, t.placeOf(q)) })
}

// persist repeats try for as long as the back end is away and ctx lasts.
func (t *Transport) persist(ctx context.Context, try func() error) error {
	for failures := 0; ; failures++ {
		if err := t.checkOpen(); err != nil {
			return err
		}
		err := try()
		if !errors.Is(err, transports.ErrUnreachable) {
			return err
		}
		if !Sleep(ctx, Pause(failures)) {
			return fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

// Join implements transports.Transport.
func (t *Transport) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	if err := t.checkOpen(); err != nil {
		return nil, err
	}
	if m.Queue.Temporary() {
		return nil, t.about.Require(transports.Replies)
	}
	c := &consumer{transport: t, queue: m.Queue, shard: m.Queue.Shard(), place: t.placeOf(m.Queue), wake: NewSignal()}
	var err error
	if c.feed, err = t.backend.Open(ctx, c.place, m, c.wake.Raise); err != nil {
		return nil, err
	}
	t.mu.Lock()
	t.consumers[c] = true
	t.mu.Unlock()
	if err := t.checkOpen(); err != nil {
		_ = c.Close(ctx)
		return nil, err
	}
	return c, nil
}

// Heartbeat only checks that the back end can be reached.
func (t *Transport) Heartbeat(ctx context.Context, beats []transports.Beat) ([]transports.Pulse, error) {
	if len(beats) > 0 {
		return nil, t.about.Require(transports.Leases)
	}
	if err := t.checkOpen(); err != nil {
		return nil, err
	}
	return nil, t.backend.Ping(ctx)
}

// Held is not supported.
func (t *Transport) Held(context.Context, transports.Queue, string, int, func(transports.Position, transports.Receipt) bool) ([]transports.Stored, error) {
	return nil, t.about.Require(transports.Leases)
}

// LoadBodies has nothing to do, since no body is ever left out.
func (t *Transport) LoadBodies(context.Context, []*transports.Stored) error { return nil }

// Records is not supported.
func (t *Transport) Records(context.Context, ...transports.RecordKey) ([]transports.Record, error) {
	return nil, t.about.Require(transports.Routing)
}

// Close implements transports.Transport.
func (t *Transport) Close() error {
	t.mu.Lock()
	if t.checkOpen() != nil {
		t.mu.Unlock()
		return nil
	}
	close(t.closed)
	consumers := slices.Collect(maps.Keys(t.consumers))
	t.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, c := range consumers {
		_ = c.Close(ctx) // the back end gives out again what could not be handed back
	}
	return t.backend.Close()
}
