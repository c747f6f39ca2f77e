package commit

import (
	"context"
	"fmt"
	"time"

	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// The limits of one batch.
	MaxMessages = 200_000
	MaxBytes    = 512 << 20

	// MaxWeight bounds a gathered commit, so that it holds the store for a few milliseconds. A message weighs 1
	// for each queue that it goes to, and 1 more for each bytesPerWeight.
	MaxWeight      = 1024
	bytesPerWeight = 2 << 10

	// Timeout is the longest that a send waits for the store, or for room.
	Timeout = 30 * time.Second
	// From this many bytes on, a commit's Timeout counts from when an upload to its store last moved.
	longUpload = 64 << 10
)

// sharedBody is the size above which a store keeps a body once, however many queues get it.
const sharedBody = 8 << 10

// BatchSize measures what one step stores. A message counts once for each queue that gets it.
type BatchSize struct{ Copies, Bytes int }

// AddSend is Add for what may also be a record, which is no message.
func (s *BatchSize) AddSend(o *Outgoing, queues int) {
	if o.record {
		s.Bytes += len(o.Entry.Body)
	} else {
		s.Add(&o.Entry, queues)
	}
}

func (s *BatchSize) Add(e *transports.Entry, queues int) {
	queues = max(queues, 1)
	s.Copies, s.Bytes = s.Copies+queues, s.Bytes+queues*len(e.Head)+len(e.Body)
	if len(e.Body) <= sharedBody {
		s.Bytes += min((queues-1)*len(e.Body), max(2*sharedBody, (queues-1)<<10)) // past that, a store shares it too
	}
}

func (s BatchSize) Check() error {
	const counting = "counting one for each subscription that gets it"
	switch {
	case s.Copies > MaxMessages:
		return fmt.Errorf("%w: the batch has %d messages, %s; the limit is %d", envelope.ErrTooLarge, s.Copies, counting, MaxMessages)
	case s.Bytes > MaxBytes:
		return fmt.Errorf("%w: the batch has %d bytes; the limit is %d (512 MiB)", envelope.ErrTooLarge, s.Bytes, MaxBytes)
	}
	return nil
}

// checkCopies holds what a store must write in one step to the limits of a batch for one queue.
func checkCopies(appends []transports.Append) error {
	var size BatchSize
	for i := range appends {
		for j := range appends[i].Entries {
			size.Add(&appends[i].Entries[j], len(appends[i].Queues))
		}
	}
	return size.Check()
}

// WeightOf gives o's part of MaxWeight.
func (cm *Committer) WeightOf(o *Outgoing) int { return (1 + o.size()/bytesPerWeight) * cm.FanOut(o) }

// FanOut estimates the most queues that o goes to.
func (cm *Committer) FanOut(o *Outgoing) int {
	if to := o.Target.Destination; to.IsTopic() && !o.exact {
		return cm.Router.FanOut(o.Shard, to)
	}
	return 1
}

// LearnFanOut makes sure that FanOut knows the subscriptions of o's topic.
func (cm *Committer) LearnFanOut(ctx context.Context, o *Outgoing) {
	if o.Target.Destination.IsTopic() && cm.About.Features.Has(transports.Routing) {
		cm.Router.Warm(ctx, o.Shard)
	}
}

// CommitBy commits c by a deadline, which progress puts off if c is large.
func (cm *Committer) CommitBy(ctx context.Context, deadline time.Time, c *Change) (transports.Result, error) {
	size := 0
	for _, o := range c.Sends {
		size += o.size()
	}
	for _, a := range c.Appends {
		for i := range a.Entries {
			size += len(a.Entries[i].Head) + len(a.Entries[i].Body)
		}
	}
	var cancel context.CancelFunc
	if size < longUpload {
		ctx, cancel = context.WithDeadline(ctx, deadline)
	} else {
		ctx, cancel = cm.UploadsOf(c.Home).WithDeadline(ctx, deadline, Timeout)
	}
	defer cancel()
	return cm.Commit(ctx, c)
}

// UploadsOf tells when a large commit to a shard's server last moved.
func (cm *Committer) UploadsOf(shard transports.Shard) *wait.Progress {
	return cm.uploads.Of(cm.Client, shard, func() *wait.Progress { return new(wait.Progress) })
}
