// Package core is a transport over any back end that carries Watermill messages.
//
// It turns entries into messages and outcomes into publishes and acknowledgements. A back end only moves messages.
package core

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"log/slog"
	"net"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Options are the settings that all back ends share.
type Options struct {
	Namespace string
	Logger    *slog.Logger
}

// NewOptions applies opts to the defaults, and checks the result.
func NewOptions[Option ~func(*Options)](opts []Option) (Options, error) {
	var o Options
	for _, apply := range opts {
		apply(&o)
	}
	if o.Namespace == "" {
		o.Namespace = transports.DefaultNamespace
	}
	if o.Logger == nil {
		o.Logger = slog.Default()
	}
	return o, message.ValidateName("namespace", o.Namespace)
}

// Backend carries messages. An error that waiting may cure matches transports.ErrUnreachable, and the call is
// then repeated.
type Backend interface {
	// Declare makes p keep what is published from now on.
	Declare(ctx context.Context, p Place) error
	// Publish returns once the messages are safe, in order. A queue needs no Declare first.
	Publish(ctx context.Context, p Place, messages []*wm.Message) error
	// Open declares p and starts to consume it. The feed calls wake when a Take may find more.
	Open(ctx context.Context, p Place, m transports.Member, wake func()) (Feed, error)
	// Room gives how many bytes may be added to this metadata. It is negative if the back end cannot carry it.
	Room(metadata wm.Metadata) int
	Ping(ctx context.Context) error
	Close() error
}

// NoLimit is the Room of a back end that carries any metadata.
const NoLimit = 1 << 30

// Feed is one consumer's supply of messages. Each of its changes may be repeated.
type Feed interface {
	// Take gives up to limit messages. It waits only briefly, if at all. Its calls never overlap.
	Take(ctx context.Context, limit int) ([]Arrival, error)
	Ack(ctx context.Context, arrivals []*Arrival) error
	// Return gives messages back as they came.
	Return(ctx context.Context, arrivals []*Arrival) error
	// Postpone stores messages that this queue alone gets, once they are due.
	Postpone(ctx context.Context, retries []Retry) error
	// Close gives back all that was not acknowledged.
	Close(ctx context.Context) error
}

// Arrival is a message that a Feed handed out.
type Arrival struct {
	Message *wm.Message
	// Handle belongs to the Feed.
	Handle any
	// StoredAt is when the back end stored it, in Unix milliseconds, or 0 if that is not known.
	StoredAt    int64
	Redelivered bool
	// Damage says why the entry is not a Watermill message. The payload then has its raw bytes.
	Damage error
}

// Retry is a copy of a message, to come back later.
type Retry struct {
	Message *wm.Message
	Due     time.Time
}

// Place is a Watermill topic, and a way to read it.
type Place struct {
	Name string
	// Topic says that each subscription gets a copy. Otherwise it is a queue.
	Topic bool
	// Subscription is empty for a queue, and for publishing to a topic.
	Subscription string
}

// queueGroup is the consumer group that reads a queue.
const queueGroup = "onmessage"

// Group gives the consumer group that reads p.
func (p Place) Group() string {
	if p.Subscription == "" {
		return queueGroup
	}
	return p.Subscription
}

func (p Place) base() string {
	if p.Subscription == "" {
		return p.Name
	}
	return p.Name + "." + p.Subscription
}

// Dead gives the queue of p's dead letters.
func (p Place) Dead() Place { return Place{Name: p.base() + ".dead"} }

// Side gives a queue that serves p alone. The hash tells topic "a.b" with subscription "c" from "a" with "b.c".
func (p Place) Side(kind string) Place {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(p.Name + "@" + p.Subscription))
	return Place{Name: fmt.Sprintf("%s.%s.%08x", p.base(), kind, hash.Sum32())}
}

// Signal wakes one waiter, now or when it next waits.
type Signal chan struct{}

// NewSignal makes a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Pause gives how long to wait after so many failures in a row.
func Pause(failures int) time.Duration { return 10 * time.Millisecond << min(failures, 6) }

// Unreachable marks err as a failure that waiting may cure.
func Unreachable(err error) error { return fmt.Errorf("%w: %w", transports.ErrUnreachable, err) }

// IsNetworkError reports whether err is a failure to reach a server or to hear from it.
func IsNetworkError(err error) bool {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
}
