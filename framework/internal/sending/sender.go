// Package sending gathers a program's sends into commits, and has them wait for room.
package sending

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/gather"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// A near store does best with one commit of sends in flight, as large as it can be. A far one gets another for
	// each roundTripPerCommit, so that a send does not wait out the round trip before its own.
	roundTripPerCommit = 150 * time.Microsecond
	maxSendsInFlight   = 8
)

// Sender stores what a program sends. It gathers small sends into shared commits, and has them wait for room.
type Sender struct {
	*client.Client
	Commits   *commit.Committer
	Catalogue *catalogue.Catalogue

	gatherers client.PerShard[sendGatherer]
	requests  sync.Pool // of *Request
	lines     lines
}

// sendGatherer gathers the sends to one shard.
type sendGatherer struct {
	*gather.Gatherer[*Request]
	// roundTrip is the shortest recent commit.
	roundTrip atomic.Int64
}

func (l *sendGatherer) noteRoundTrip(took time.Duration) {
	if last := time.Duration(l.roundTrip.Load()); last != 0 {
		took = min(took, last+last/64)
	}
	l.roundTrip.Store(int64(took))
	l.SetParallel(min(max(int(took/roundTripPerCommit), 1), maxSendsInFlight))
}

func (sn *Sender) gathererOf(shard transports.Shard) *sendGatherer {
	return sn.gatherers.Of(sn.Client, shard, func() *sendGatherer {
		return &sendGatherer{Gatherer: gather.New(1, commit.MaxWeight, func(r *Request) int { return r.weight }, sn.flushSends)}
	})
}

// Send stores r's sends together. own is the queue of the handler that sends them, if there is one.
func (sn *Sender) Send(ctx context.Context, r *Request, own transports.Queue) error {
	c, sends := &r.Change, r.Sends
	c.Home, c.Admit = sends[0].Shard, true
	r.weight, r.shareable, r.ownRoom = 0, true, nil
	for _, o := range sends {
		if err := sn.Commits.CheckFormat(ctx, o); err != nil { // here, so that it fails no other's send
			return err
		}
		if len(sends) > 1 {
			sn.Commits.LearnFanOut(ctx, o) // so that a batch with too many copies is refused before it is sent
		}
		r.weight += sn.Commits.WeightOf(o)
		r.shareable = r.shareable && o.Shard == c.Home && len(o.Entry.Body) <= commit.SmallBody
		// Waiting for room in its own queue, a handler would be waiting for itself.
		if r.ownRoom == nil && own.Destination.Matches(o.Target.Destination) {
			r.ownRoom = map[transports.Queue]int64{own: noLimit}
		}
	}
	r.shareable, c.Headroom = r.shareable && r.ownRoom == nil && r.weight <= commit.MaxWeight, r.ownRoom
	if r.ownRoom != nil && !slices.ContainsFunc(sends, func(o *commit.Outgoing) bool { return o.Target != own }) {
		c.Admit, c.Bounded = false, true // for the same reason, it does not wait for a store that is full
	}
	sn.lines.leaveRoomIn(&c.Batch)

	var result transports.Result
	var err error
	deadline := time.Now().Add(commit.Timeout)
	switch gatherer := sn.gathererOf(c.Home); {
	case !r.shareable || sn.About.Ungathered:
		result, err = sn.Commits.CommitBy(ctx, deadline, c)
	case gatherer.Lead():
		result, err = sn.Commits.CommitBy(ctx, deadline, c)
		gatherer.Done()
	default:
		result, err = r.shareCommit(ctx, gatherer, deadline, sn.Commits.UploadsOf(c.Home))
	}
	if err == nil && result.Refused() {
		return sn.waitForRoom(ctx, deadline, r, result)
	}
	return err
}

// flushSends commits requests together. Those that meet a full queue are taken out, to wait by themselves.
func (sn *Sender) flushSends(requests []*Request) {
	deadline := time.Now().Add(commit.Timeout)
	requests = slices.DeleteFunc(requests, func(r *Request) bool { return r.ctx.Err() != nil })
	if len(requests) > 1 {
		defer sn.gathererOf(requests[0].Home).YieldFor(len(requests))
	}
	for len(requests) > 0 {
		c := &commit.Change{Home: requests[0].Sends[0].Shard, Sends: make([]*commit.Outgoing, 0, len(requests))}
		c.Admit = true
		sn.lines.leaveRoomIn(&c.Batch)
		for _, r := range requests {
			c.Sends = append(c.Sends, r.Sends...)
		}
		began := wait.Monotonic()
		result, err := sn.Commits.CommitBy(sn.Storing.Ctx, deadline, c)
		if err == nil && !sn.About.Serial {
			sn.gathererOf(c.Home).noteRoundTrip(wait.Monotonic() - began)
		} else if err != nil && sn.Storing.Ctx.Err() != nil {
			err = commit.Unconfirmed(transports.ErrClosed)
		}
		if partial, ok := errors.AsType[*transports.PartialError](err); ok {
			requests = slices.DeleteFunc(requests, func(r *Request) bool { return r.answerFrom(partial) })
			continue
		}
		if half := len(requests) / 2; half > 0 && errors.Is(err, envelope.ErrTooLarge) { // their topic has more subscriptions than was known
			sn.flushSends(requests[:half])
			requests = requests[half:]
			continue
		}
		blocked := func(r *Request) bool {
			return slices.ContainsFunc(r.Sends, func(o *commit.Outgoing) bool { return slices.Contains(o.Routed, result.Full) })
		}
		all := err != nil || !result.Refused() || !slices.ContainsFunc(requests, blocked)
		requests = slices.DeleteFunc(requests, func(r *Request) bool {
			if !all && !blocked(r) {
				return false
			}
			r.result = result
			r.done <- err
			return true
		})
	}
}
