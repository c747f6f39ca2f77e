package apptest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onmessage/onmessage/transports"
)

var errCut = fmt.Errorf("the link is cut: %w", transports.ErrUnreachable)

// Link is the way from one App to a real store, which a test can cut. Administrative reads always get through.
// It also fails the test if a commit breaks a rule of the seam.
type Link struct {
	transports.Transport
	transports.Inspector
	t       *testing.T
	sharded bool

	// Fetches counts the calls of Fetch, Scanned the messages that Scan has shown, and Stalled the calls
	// that now wait for the link.
	Fetches, Scanned, Stalled atomic.Int64
	// Browsed counts the messages that Browse has shown, and RecordBytes the bytes that Records has read.
	Browsed, RecordBytes atomic.Int64
	// Reads counts the calls of Find and Journal.
	Reads atomic.Int64
	// LoseFetch makes the next fetch that takes messages fail, as if its reply were lost.
	LoseFetch atomic.Bool
	// FailLoads makes reading large bodies fail.
	FailLoads atomic.Bool
	// Refuse, if set, may answer a commit with an error in the store's place.
	Refuse atomic.Pointer[func(*transports.Batch) error]
	// BeforeRead, if set, has records read one by one, as a cluster may read them, and is called before each.
	BeforeRead atomic.Pointer[func(transports.RecordKey)]
	// Ahead is added, as a time.Duration, to what the App is told of the store's clock.
	Ahead atomic.Int64

	// fetching counts the calls of Fetch that have not returned.
	fetching atomic.Int64

	mu       sync.Mutex
	restored chan struct{} // nil while the link is up
}

// Cut makes heartbeats and fetches fail, and other calls wait, until Restore.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.restored == nil {
		l.restored = make(chan struct{})
	}
}

// Restore ends a Cut.
func (l *Link) Restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.restored)
	l.restored = nil
}

// IsCut reports whether the App is cut off.
func (l *Link) IsCut() bool { return l.outage() != nil }

func (l *Link) outage() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.restored
}

func (l *Link) await(ctx context.Context) error {
	restored := l.outage()
	if restored == nil {
		return nil
	}
	l.Stalled.Add(1)
	defer l.Stalled.Add(-1)
	select {
	case <-restored:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", errCut, ctx.Err())
	}
}

// Describe implements transports.Transport.
func (l *Link) Describe() transports.Description {
	about := l.Transport.Describe()
	about.Sharded = about.Sharded || l.sharded
	return about
}

// Now implements transports.Transport.
func (l *Link) Now() time.Time { return l.Transport.Now().Add(time.Duration(l.Ahead.Load())) }

// Find implements transports.Inspector.
func (l *Link) Find(ctx context.Context, q transports.Queue, id transports.ID, near time.Time) (*transports.Stored, error) {
	l.Reads.Add(1)
	return l.Inspector.Find(ctx, q, id, near)
}

// FindQuickly implements transports.QuickFinder.
func (l *Link) FindQuickly(ctx context.Context, q transports.Queue, id transports.ID) (*transports.Stored, error) {
	l.Reads.Add(1)
	return transports.FindQuickly(ctx, l.Inspector, q, id)
}

// Journal implements transports.Inspector.
func (l *Link) Journal(ctx context.Context, shard transports.Shard, since time.Time, visit func([]byte)) (time.Time, error) {
	l.Reads.Add(1)
	return l.Inspector.Journal(ctx, shard, since, visit)
}

// Declare implements transports.Transport.
func (l *Link) Declare(ctx context.Context, q transports.Queue) error {
	if err := l.await(ctx); err != nil {
		return err
	}
	return l.Transport.Declare(ctx, q)
}

// Commit implements transports.Transport.
func (l *Link) Commit(ctx context.Context, b *transports.Batch) (transports.Result, error) {
	if err := l.await(ctx); err != nil {
		return transports.Result{}, err
	}
	if refuse := l.Refuse.Load(); refuse != nil {
		if err := (*refuse)(b); err != nil {
			return transports.Result{}, err
		}
	}
	l.checkNamedOnce(b)
	if l.sharded {
		l.checkOneShard(b)
	}
	return l.Transport.Commit(ctx, b)
}

func (l *Link) checkNamedOnce(b *transports.Batch) {
	type take struct {
		queue    transports.Queue
		position transports.Position
		receipt  transports.Receipt
	}
	named := map[take]bool{}
	for _, settle := range b.Settles {
		for _, change := range settle.Changes {
			key := take{settle.Queue, change.Message.Position, change.Message.Receipt}
			if named[key] {
				l.t.Errorf("one batch names message %v of %v twice", change.Message.ID, settle.Queue)
				return
			}
			named[key] = true
		}
	}
}

func (l *Link) checkOneShard(b *transports.Batch) {
	shards := map[transports.Shard]bool{}
	for _, guard := range b.Guards {
		shards[guard.Key.Shard] = true
	}
	for _, settle := range b.Settles {
		shards[settle.Queue.Shard()] = true
	}
	for _, appended := range b.Appends {
		shards[appended.Shard] = true
	}
	for _, forget := range b.Forgets {
		shards[forget.Shard] = true
	}
	for _, put := range b.Puts {
		shards[put.Key.Shard] = true
	}
	for _, note := range b.Notes {
		shards[note.Shard] = true
	}
	if len(shards) > 1 {
		l.t.Errorf("one batch touches %d shards", len(shards))
	}
}

// Browse implements transports.Inspector.
func (l *Link) Browse(ctx context.Context, q transports.Queue, status transports.Status, after *transports.Stored, limit int) ([]transports.Stored, error) {
	page, err := l.Inspector.Browse(ctx, q, status, after, limit)
	l.Browsed.Add(int64(len(page)))
	return page, err
}

// Records implements transports.Transport.
func (l *Link) Records(ctx context.Context, keys ...transports.RecordKey) (records []transports.Record, err error) {
	before := l.BeforeRead.Load()
	if before == nil {
		return l.read(ctx, keys...)
	}
	for _, key := range keys {
		(*before)(key)
		one, err := l.read(ctx, key)
		if err != nil {
			return nil, err
		}
		records = append(records, one...)
	}
	return records, nil
}

func (l *Link) read(ctx context.Context, keys ...transports.RecordKey) ([]transports.Record, error) {
	records, err := l.Transport.Records(ctx, keys...)
	for _, record := range records {
		l.RecordBytes.Add(int64(len(record.Value)))
	}
	return records, err
}

// LoadBodies implements transports.Transport.
func (l *Link) LoadBodies(ctx context.Context, messages []*transports.Stored) error {
	if l.FailLoads.Load() {
		return errCut
	}
	return l.Transport.LoadBodies(ctx, messages)
}

// Join implements transports.Transport.
func (l *Link) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	if err := l.await(ctx); err != nil {
		return nil, err
	}
	joined, err := l.Transport.Join(ctx, m)
	if err != nil {
		return nil, err
	}
	return &consumer{joined, l}, nil
}

// Heartbeat implements transports.Transport.
func (l *Link) Heartbeat(ctx context.Context, beats []transports.Beat) ([]transports.Pulse, error) {
	if l.IsCut() {
		return nil, errCut
	}
	beats = slices.Clone(beats)
	for i := range beats {
		beats[i].Consumer = beats[i].Consumer.(*consumer).Consumer
	}
	return l.Transport.Heartbeat(ctx, beats)
}

type consumer struct {
	transports.Consumer
	link *Link
}

func (c *consumer) Fetch(ctx context.Context, req transports.FetchRequest) (transports.Fetched, error) {
	c.link.fetching.Add(1)
	defer c.link.fetching.Add(-1)
	if c.link.IsCut() {
		return transports.Fetched{}, errCut
	}
	c.link.Fetches.Add(1)
	fetched, err := c.Consumer.Fetch(ctx, req)
	if c.link.IsCut() || len(fetched.Messages) > 0 && c.link.LoseFetch.Swap(false) {
		return transports.Fetched{}, errCut
	}
	return fetched, err
}

func (c *consumer) Scan(ctx context.Context, minPriority int8, limit int) (transports.Fetched, error) {
	shown, err := c.Consumer.Scan(ctx, minPriority, limit)
	c.link.Scanned.Add(int64(len(shown.Messages)))
	return shown, err
}

func (c *consumer) Close(ctx context.Context) error {
	if c.link.IsCut() {
		return errCut
	}
	return c.Consumer.Close(ctx)
}
