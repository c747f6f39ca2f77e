// Package redisstream stores messages in Redis 7.0 or later, or Valkey: one server, Sentinel or Cluster.
//
// A lone plain message waits in a stream with one consumer group, and is read from it directly. Small ones that are
// stored together wait in packs. Those and all others are ordered by sorted sets beside the stream. Each change is one
// script, which is safe to repeat.
package redisstream

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const (
	groupName   = "onmessage"
	streamField = "m"
)

// Transport is a Redis store. It implements transports.Transport and transports.Inspector.
type Transport struct {
	options
	client  redis.UniversalClient
	cluster *redis.ClusterClient // nil unless client is one
	dialer  *dialer              // nil if the client is the caller's
	address string
	keys    keyspace
	// instance makes this transport's tokens and body names its own.
	instance string

	// life ends with Close.
	life    context.Context
	end     context.CancelFunc
	closing sync.Once
	closes  atomic.Int32

	nodes   sync.Map // *redis.Client to *node
	clock   atomic.Pointer[clockReading]
	format2 atomic.Bool
	// nextOffer is the monotonic time from which offerFormat2 may look again.
	nextOffer atomic.Int64
	tokens    tokens
	fence     fence
	tails     tails
	wakeups   wakeups
}

var (
	_ transports.Transport = (*Transport)(nil)
	_ transports.Inspector = (*Transport)(nil)
)

// Option changes a setting of Open or New.
type Option func(*options)

type options struct {
	namespace string
	log       *slog.Logger
	replicas  int

	persistenceUnchecked, noPacks bool
	bodyAge                       time.Duration
}

// WithNamespace keeps applications apart on one server. The default is "onmessage".
func WithNamespace(namespace string) Option { return func(o *options) { o.namespace = namespace } }

// WithLogger says where warnings about the server go. The default is slog's.
func WithLogger(log *slog.Logger) Option { return func(o *options) { o.log = log } }

// WithReplicas makes a send fail unless at least n replicas have it, as replicas=n in a URL does.
// By default it waits for those that are online, however few.
func WithReplicas(n int) Option { return func(o *options) { o.replicas = n } }

// WithUncheckedPersistence accepts a server beyond loopback that shows neither an append-only file nor a replica,
// as persistence=unchecked in a URL does.
func WithUncheckedPersistence() Option { return func(o *options) { o.persistenceUnchecked = true } }

// WithoutPacks stores each message by itself, as packs=off in a URL does. That is slower, but it never raises the stored
// format, so programs of the first release can still open the store.
func WithoutPacks() Option { return func(o *options) { o.noPacks = true } }

// Open connects by URL, and checks the server. It tries once; an error that waiting may cure matches
// transports.ErrUnreachable. docs/redis.md lists the URLs' parameters.
//
//	redis://USER:PASSWORD@HOST:PORT/DB
//	redis+cluster://USER:PASSWORD@HOST:PORT,HOST:PORT
//	redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/MASTER
//	redis+unix://USER:PASSWORD@/PATH?db=DB
//
// With "rediss" in place of "redis", the first three use TLS.
func Open(ctx context.Context, url string, opts ...Option) (*Transport, error) {
	target, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("redis URL: %w", err)
	}
	client, dialer, err := target.connect()
	if err != nil {
		return nil, fmt.Errorf("redis URL: %w", err)
	}
	ofURL := func(o *options) {
		o.replicas, o.persistenceUnchecked, o.noPacks = target.replicas, target.persistenceUnchecked, target.noPacks
	}
	t, err := start(ctx, client, dialer, target.servers(), append([]Option{ofURL}, opts...))
	if err != nil {
		_ = client.Close()
	}
	return t, err
}

// New uses the caller's own *redis.Client or *redis.ClusterClient, which stays the caller's to close.
// Give it ContextTimeoutEnabled, so that deadlines hold when the server stalls.
func New(ctx context.Context, client redis.UniversalClient, opts ...Option) (*Transport, error) {
	switch c := client.(type) {
	case *redis.Client:
		return start(ctx, c, nil, c.Options().Addr, opts)
	case *redis.ClusterClient:
		return start(ctx, c, nil, strings.Join(c.Options().Addrs, ","), opts)
	}
	return nil, fmt.Errorf("redis client has type %T; it must be a *redis.Client or a *redis.ClusterClient", client)
}

func start(ctx context.Context, client redis.UniversalClient, dialer *dialer, servers string, opts []Option) (*Transport, error) {
	t := &Transport{client: client, dialer: dialer, address: addressOf(servers, client), instance: strings.ToLower(rand.Text()[:13])}
	t.namespace, t.bodyAge = transports.DefaultNamespace, defaultBodyAge
	for _, opt := range opts {
		opt(&t.options)
	}
	if t.log == nil {
		t.log = slog.Default()
	}
	if err := message.ValidateName("namespace", t.namespace); err != nil {
		return nil, err
	}
	t.keys = keyspace(t.namespace)
	t.cluster, _ = client.(*redis.ClusterClient)
	t.life, t.end = context.WithCancel(context.Background())
	t.clock.Store(&clockReading{at: time.Now()})
	if err := t.checkServers(ctx); err != nil {
		t.end()
		return nil, err
	}
	return t, nil
}

// Describe says what the transport is and can do.
func (t *Transport) Describe() transports.Description {
	return transports.Description{
		System: "redis", Address: t.address, Namespace: t.namespace, Features: transports.AllFeatures, Sharded: t.cluster != nil,
	}
}

// Close ends the transport's goroutines, and closes the client if Open made it. If it is storing again what Redis
// has lost, it finishes that first, unless Close is called a second time.
func (t *Transport) Close() error {
	t.closes.Add(1)
	t.closing.Do(func() {
		t.checkTailsLast()
		t.tails.mu.Lock() // so that no keeper starts from here on
		t.end()
		t.tails.mu.Unlock()
		if t.dialer != nil {
			t.dialer.closeAll()
			t.tails.keepers.Wait()
		}
		t.wakeups.close()
		if t.dialer != nil {
			_ = t.client.Close() // it would only report that its connections were closed just now
		}
	})
	return nil
}

// Declare creates q if it does not exist.
func (t *Transport) Declare(ctx context.Context, q transports.Queue) error {
	_, err := t.declare(ctx, q, transports.Settings{}, transports.Member{})
	return err
}

// Configure declares q and changes the settings that are not nil.
func (t *Transport) Configure(ctx context.Context, q transports.Queue, s transports.Settings) error {
	_, err := t.declare(ctx, q, s, transports.Member{})
	return err
}

// declare adds the queue to the namespace's list of queues, which may be on another node. It does so before creating it,
// so that a queue with messages is never missing from the list, and again after, since a Drop may have struck it out.
func (t *Transport) declare(ctx context.Context, q transports.Queue, s transports.Settings, m transports.Member) (reply, error) {
	var paused, maxDepth string
	if s.Paused != nil {
		paused = flag(*s.Paused)
	}
	if s.MaxDepth != nil {
		maxDepth = strconv.FormatInt(*s.MaxDepth, 10)
	}
	if err := t.register(ctx, t.keys.queues(), q.String()); err != nil {
		return reply{}, err
	}
	r, err := t.run(ctx, declareScript, t.keys.queue(q), rand.Text(), paused, maxDepth, m.Owner, m.Lease.Milliseconds(), m.Info)
	if err == nil && r.at(0).int() == 1 {
		err = t.register(ctx, t.keys.queues(), q.String())
	}
	return r, err
}

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

func (t *Transport) register(ctx context.Context, list string, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	args := []any{t.keys.format(), firstFormat, newestFormat}
	for _, name := range names {
		args = append(args, name)
	}
	r, err := t.run(ctx, registerScript, list, args...)
	if err != nil {
		return err
	}
	return t.checkFormat(r.text())
}

// Records reads one Record for each key.
func (t *Transport) Records(ctx context.Context, keys ...transports.RecordKey) ([]transports.Record, error) {
	const recordsPerCall = 256
	var calls []*call
	filling, places := map[transports.Shard]*call{}, map[*call][]int{}
	for i, key := range keys {
		c := filling[key.Shard]
		if c == nil || len(places[c]) == recordsPerCall {
			c = t.scriptCall(recordScript, t.keys.record(key))
			calls, filling[key.Shard] = append(calls, c), c
		} else {
			c.args = append(c.args, t.keys.record(key))
		}
		places[c] = append(places[c], i)
	}
	if err := t.repeatable(ctx, calls...); err != nil {
		return nil, err
	}
	records := make([]transports.Record, len(keys))
	for _, c := range calls {
		for j, i := range places[c] {
			records[i] = transports.Record{Version: c.reply.at(2 * j).text(), Value: c.reply.at(2*j + 1).bytes()}
		}
	}
	return records, nil
}

// LoadBodies fills in the bodies that are kept apart.
func (t *Transport) LoadBodies(ctx context.Context, messages []*transports.Stored) error {
	var calls []*call
	for _, m := range messages {
		if m.BodyRef != "" {
			calls = append(calls, &call{key: m.BodyRef, args: []any{"GET", m.BodyRef}, bulk: true, size: int(m.BodySize)})
		}
	}
	if err := t.repeatable(ctx, calls...); err != nil {
		return err
	}
	for _, c := range calls {
		// A replica that was master a moment ago may only be behind.
		if c.body == nil {
			if err := t.repeatable(ctx, t.masterProbe(c.key), c); err != nil {
				return err
			}
		}
	}
	for _, m := range messages {
		if m.BodyRef != "" {
			m.Body, calls = calls[0].body, calls[1:]
		}
	}
	return nil
}
