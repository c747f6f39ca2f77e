package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/internal/gather"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Limits of one SendBatch or Transact, which the store must apply in one step.
const (
	MaxBatchMessages = 200_000
	MaxBatchBytes    = 512 << 20
)

const (
	// sendTimeout is the longest that a send waits for the store, or for room.
	sendTimeout = 30 * time.Second
	// commitWeight bounds a gathered commit, so that it holds the store for a few milliseconds. A message weighs 1
	// for each queue that it goes to, and 1 more for each bytesPerWeight.
	commitWeight   = 1024
	bytesPerWeight = 2 << 10
	// With two commits of sends in flight, one is being encoded while the store works on the other.
	sendsInFlight = 2
)

// lanes gather the round trips of one shard, or of the whole store if it is not sharded.
type lanes struct {
	sends   *gather.Gatherer[*sendRequest]
	settles *gather.Gatherer[*delivery]
	loads   *gather.Gatherer[*bodyLoad]
}

func (a *App) lanesOf(shard transports.Shard) *lanes {
	if !a.about.Sharded {
		shard = 0
	}
	l, ok := a.lanes.Load(shard)
	if !ok {
		l, _ = a.lanes.LoadOrStore(shard, &lanes{
			sends: gather.New(sendsInFlight, commitWeight, func(r *sendRequest) int { return r.weight }, a.flushSends),
			// One at a time, so that what a binding sends on acknowledgement keeps its order.
			settles: gather.New(1, commitWeight, (*delivery).weight, a.flushSettles),
			loads:   gather.New(loadsInFlight, loadBytes, (*bodyLoad).weight, a.flushLoads),
		})
	}
	return l.(*lanes)
}

// Send returns once the message is stored. It never changes m, and is safe from any number of goroutines.
// It waits for a store that is away, or a queue that is full, until ctx ends and for 30 s at most.
// After a context or network error the message may have been stored: DedupKey makes a repeat safe.
func (a *App) Send(ctx context.Context, to message.Destination, m *message.Message) (id string, err error) {
	var ids [1]string
	err = a.send(ctx, to, []*message.Message{m}, ids[:])
	return ids[0], err
}

// SendBatch stores all of ms, in order, or none.
func (a *App) SendBatch(ctx context.Context, to message.Destination, ms []*message.Message) (ids []string, err error) {
	ids = make([]string, len(ms))
	if err := a.send(ctx, to, ms, ids); err != nil {
		return nil, err
	}
	return ids, nil
}

func (a *App) send(ctx context.Context, to message.Destination, ms []*message.Message, ids []string) (err error) {
	if err := to.Validate(); err != nil || len(ms) == 0 {
		return err
	}
	ctx, op := a.telemetry.StartSend(ctx, to, len(ms))
	defer func() { op.End(ctx, err) }()
	if len(ms) > MaxBatchMessages {
		return sendError(to, checkBatchSize(len(ms), 0))
	}
	extras := a.envelopeFor(ctx)
	encoded, sends := make([]outgoing, len(ms)), make([]*outgoing, len(ms))
	for i, m := range ms {
		if err := a.encode(&encoded[i], to, m, extras, false); err != nil && len(ms) > 1 {
			return sendError(to, fmt.Errorf("message %d: %w", i, err))
		} else if err != nil {
			return sendError(to, err)
		}
		sends[i] = &encoded[i]
	}
	if err := a.deliver(ctx, sends); err != nil {
		return sendError(to, err)
	}
	for i, o := range sends {
		ids[i] = o.id()
	}
	if len(ids) == 1 {
		op.SetID(ids[0])
	}
	return nil
}

func checkBatchSize(messages, bytes int) error {
	switch {
	case messages > MaxBatchMessages:
		return fmt.Errorf("%w: the batch has %d messages; the limit is %d", ErrTooLarge, messages, MaxBatchMessages)
	case bytes > MaxBatchBytes:
		return fmt.Errorf("%w: the batch has %d bytes; the limit is %d (512 MiB)", ErrTooLarge, bytes, MaxBatchBytes)
	}
	return nil
}

// readyToSend does what must come before a send, and reports why there can be none.
func (a *App) readyToSend(ctx context.Context) error {
	switch {
	case a.configErr != nil:
		return a.configErr
	case a.storing.ctx.Err() != nil:
		return ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	}
	a.startJanitor()
	if a.undeclared.Load() {
		return a.declareRegistered(ctx)
	}
	return nil
}

// deliver stores sends together.
func (a *App) deliver(ctx context.Context, sends []*outgoing) error {
	if err := a.readyToSend(ctx); err != nil {
		return err
	}
	c := &change{home: sends[0].shard, sends: sends}
	c.Admit = true
	size, weight, shareable, handling := 0, 0, true, sourceFrom(ctx)
	for _, o := range sends {
		size, weight = size+o.size(), weight+a.weightOf(o)
		shareable = shareable && o.shard == c.home && len(o.entry.Body) <= smallBody
		// Waiting for room in its own queue, a handler would be waiting for itself.
		c.Admit = c.Admit && (handling == nil || !handling.queue.Destination.Matches(o.target.Destination))
	}
	if err := checkBatchSize(len(sends), size); err != nil {
		return err
	}

	var result transports.Result
	var err error
	deadline := time.Now().Add(sendTimeout)
	switch lane := a.lanesOf(c.home).sends; {
	case !shareable || !c.Admit || weight > commitWeight:
		result, err = a.commitBy(ctx, deadline, c)
	case lane.Lead():
		result, err = a.commitBy(ctx, deadline, c)
		lane.Done()
	default:
		result, err = shareCommit(ctx, lane, sends, weight)
	}
	if err == nil && result.Refused() {
		err = a.waitForRoom(ctx, deadline, c, result)
	}
	if err == nil && handling != nil {
		handling.noteSent(ctx, sends)
	}
	if errors.Is(err, transports.ErrClosed) {
		return ErrClosed
	}
	return err
}

func (a *App) weightOf(o *outgoing) int {
	weight := 1 + o.size()/bytesPerWeight
	if to := o.target.Destination; to.IsTopic() && !o.exact {
		weight *= a.router.FanOut(o.shard)
	}
	return weight
}

func (a *App) commitBy(ctx context.Context, deadline time.Time, c *change) (transports.Result, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return a.commit(ctx, c)
}

// sendRequest is a send that shares a commit with others.
type sendRequest struct {
	ctx    context.Context
	sends  []*outgoing
	weight int
	result transports.Result
	done   chan error
	timer  *time.Timer
}

var sendRequests = sync.Pool{New: func() any {
	return &sendRequest{done: make(chan error, 1), timer: time.NewTimer(sendTimeout)}
}}

func shareCommit(ctx context.Context, lane *gather.Gatherer[*sendRequest], sends []*outgoing, weight int) (transports.Result, error) {
	r := sendRequests.Get().(*sendRequest)
	r.ctx, r.sends, r.weight, r.result = ctx, sends, weight, transports.Result{}
	r.timer.Reset(sendTimeout)
	lane.Add(r)
	select {
	case err := <-r.done:
		result := r.result
		r.ctx, r.sends = nil, nil
		r.timer.Stop()
		sendRequests.Put(r)
		return result, err
	case <-ctx.Done():
		return transports.Result{}, ctx.Err()
	case <-r.timer.C:
		return transports.Result{}, fmt.Errorf("%w for %v: %w", transports.ErrUnreachable, sendTimeout, context.DeadlineExceeded)
	}
}

// flushSends commits requests together. Those that meet a full queue are taken out, to wait by themselves.
func (a *App) flushSends(requests []*sendRequest) {
	ctx, cancel := context.WithTimeout(a.storing.ctx, sendTimeout)
	defer cancel()
	requests = slices.DeleteFunc(requests, func(r *sendRequest) bool { return r.ctx.Err() != nil })
	for len(requests) > 0 {
		c := &change{home: requests[0].sends[0].shard, sends: make([]*outgoing, 0, len(requests))}
		c.Admit = true
		for _, r := range requests {
			c.sends = append(c.sends, r.sends...)
		}
		result, err := a.commit(ctx, c)
		if err != nil && a.storing.ctx.Err() != nil {
			err = ErrClosed
		}
		blocked := func(r *sendRequest) bool {
			return slices.ContainsFunc(r.sends, func(o *outgoing) bool { return slices.Contains(o.routed, result.Full) })
		}
		all := err != nil || !result.Refused() || !slices.ContainsFunc(requests, blocked)
		requests = slices.DeleteFunc(requests, func(r *sendRequest) bool {
			if !all && !blocked(r) {
				return false
			}
			r.result = result
			r.done <- err
			return true
		})
	}
}
