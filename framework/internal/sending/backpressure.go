package sending

import (
	"container/list"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// The senders that find a queue full stand in one line for it. One goroutine watches the queue's depth, and commits
// together as many from the front as fit. A later send leaves them their room, and so joins the line if it needs any.
// A batch that waits long at the front also reserves its room in the routing table, which other processes obey.

const (
	maxRoomPause = 50 * time.Millisecond
	reserveAfter = 100 * time.Millisecond
	// reserveFor is the longest that others leave room for a sender that has died.
	reserveFor = 2 * time.Second
	// noLimit is as good as none, and survives a script's floating point.
	noLimit = math.MaxInt32 << 16
)

type lines struct {
	open    atomic.Int32
	mu      sync.Mutex
	byQueue map[transports.Queue]*line
}

type line struct {
	queue   transports.Queue
	waiters list.List
	// wanted is the room that all its waiters need.
	wanted int64
}

// waiter is a send in a line. The mutex of lines guards its place and flags.
type waiter struct {
	request *Request
	// ctx ends the wait. caller is the same but for the send's deadline, which an upload that moves puts off.
	ctx, caller context.Context
	done        chan error
	refusal     error
	// It adds between least and most messages to the queue, since some may be duplicates.
	least, most int64

	line               *line
	place              *list.Element
	committing, gaveUp bool
}

// waitForRoom has a send that a depth limit refused wait in line, until it is stored or time is up.
func (sn *Sender) waitForRoom(ctx context.Context, deadline time.Time, r *Request, result transports.Result) error {
	w := &waiter{request: r, caller: ctx, done: make(chan error, 1)}
	ctx, cancel := context.WithDeadline(ctx, wait.RoomDeadline(ctx, deadline))
	defer cancel()
	w.ctx = ctx
	sn.lines.mu.Lock()
	sn.joinLine(w, result)
	sn.lines.mu.Unlock()
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
	case <-sn.Storing.Ctx.Done():
	}

	sn.lines.mu.Lock()
	if w.gaveUp = true; w.place != nil && !w.committing {
		w.finish(w.timedOut())
	}
	sn.lines.mu.Unlock()
	var patience <-chan time.Time
	if r.shareable { // a request that shares no commit ends with its own context
		patience = time.After(time.Second)
	}
	select {
	case err := <-w.done:
		return err
	case <-patience:
		r.shared = true
		return commit.Unconfirmed(w.ctx.Err())
	}
}

func (w *waiter) timedOut() error {
	if err := w.ctx.Err(); err != nil {
		return fmt.Errorf("%w (%w)", w.refusal, err)
	}
	return transports.ErrClosed
}

// joinLine puts w at the back of the line for the queue that refused it. The caller holds the mutex.
func (sn *Sender) joinLine(w *waiter, refused transports.Result) {
	q, all := refused.Full, &sn.lines
	w.refusal = fmt.Errorf("%v is %w: its depth limit is %d", q, transports.ErrFull, refused.MaxDepth)
	if w.line != nil && w.line.queue != q {
		w.leave()
	}
	if w.place == nil {
		w.least, w.most = sendsTo(w.request.Sends, q)
	}
	switch {
	case w.least > refused.MaxDepth:
		w.finish(fmt.Errorf("%w, and the batch has %d messages for it, %w", w.refusal, w.least, wait.ErrNeverFits))
		return
	case w.gaveUp:
		w.finish(w.timedOut())
		return
	case w.place != nil:
		return
	}
	if w.line = all.byQueue[q]; w.line == nil {
		if all.byQueue == nil {
			all.byQueue = map[transports.Queue]*line{}
		}
		l := &line{queue: q}
		w.line, all.byQueue[q] = l, l
		all.open.Add(1)
		sn.Storing.Go(func(ctx context.Context) { sn.serveLine(ctx, l) })
	}
	w.place = w.line.waiters.PushBack(w)
	w.line.wanted += w.most
}

func (w *waiter) leave() {
	if w.place != nil {
		w.line.waiters.Remove(w.place)
		w.line.wanted -= w.most
	}
	w.line, w.place = nil, nil
}

func (w *waiter) finish(err error) {
	w.leave()
	w.done <- err
}

// sendsTo counts the messages that go to q, without and with those that may be duplicates.
func sendsTo(sends []*commit.Outgoing, q transports.Queue) (least, most int64) {
	for _, o := range sends {
		if !slices.Contains(o.Routed, q) {
			continue
		}
		if most++; o.DedupKey == "" && o.Entry.UniqueKey == "" {
			least++
		}
	}
	return least, most
}

// serveLine runs until the line is empty.
func (sn *Sender) serveLine(ctx context.Context, l *line) {
	claim := reservation{sender: sn, queue: l.queue}
	defer claim.release(ctx)
	for backoff := (wait.Backoff{Max: maxRoomPause}); ctx.Err() == nil; {
		room, limit := sn.roomIn(ctx, l.queue)
		front, taken, need := sn.lines.take(l, room, limit)
		switch {
		case front == nil:
			return
		case len(taken) > 0 && sn.commitWaiters(ctx, taken):
			claim.release(ctx)
			backoff.Reset()
		default:
			claim.keep(ctx, front, need)
			backoff.Pause(ctx)
		}
	}
}

// roomIn gives no room if the store cannot tell. It frees expired messages, which must hold none.
func (sn *Sender) roomIn(ctx context.Context, q transports.Queue) (room, limit int64) {
	stats, err := sn.Inspector.Stats(ctx, []transports.Queue{q})
	if err == nil && stats[0].PastExpiry > 0 && sn.Catalogue.SweepExpired(ctx, q) == nil {
		stats, err = sn.Inspector.Stats(ctx, []transports.Queue{q})
	}
	if err != nil {
		return 0, noLimit
	}
	if s := stats[0]; s.MaxDepth > 0 {
		return max(s.MaxDepth-s.Ready-s.Blocked-s.Delayed-s.Running, 0), s.MaxDepth
	}
	return noLimit, noLimit
}

// take gives the first waiter and the room that it needs, and those that go in the next commit. It closes a line that is empty.
func (all *lines) take(l *line, room, limit int64) (front *waiter, taken []*waiter, need int64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if l.waiters.Len() == 0 {
		delete(all.byQueue, l.queue)
		all.open.Add(-1)
		return nil, nil, 0
	}
	front = l.waiters.Front().Value.(*waiter)
	for e, weight := l.waiters.Front(), 0; e != nil && weight < commit.MaxWeight; e = e.Next() {
		w := e.Value.(*waiter)
		fits := w.most <= room && (w == front || w.request.shareable && front.request.shareable)
		// Only the store can tell whether the first is a duplicate, and a limit that was lowered must refuse it.
		if !fits && (w != front || w.least > room && w.least <= limit) {
			break
		}
		w.committing, taken = true, append(taken, w)
		room, weight = room-w.most, weight+w.request.weight
	}
	return front, taken, min(front.most, limit)
}

// commitWaiters reports whether they have their answer.
func (sn *Sender) commitWaiters(ctx context.Context, waiters []*waiter) bool {
	first := waiters[0].request
	c := &commit.Change{Home: first.Home}
	c.Admit, c.Headroom = true, first.ownRoom
	for _, w := range waiters {
		c.Sends = append(c.Sends, w.request.Sends...)
	}
	deadline := time.Now().Add(commit.Timeout)
	if !first.shareable {
		// A try that is cut short would leave in doubt whether the message was stored.
		var cancel context.CancelFunc
		ctx, cancel = wait.PastEnd(waiters[0].caller, time.Second, 0)
		defer cancel()
		deadline, _ = waiters[0].ctx.Deadline()
		deadline = deadline.Add(time.Second)
	}
	result, err := sn.Commits.CommitBy(ctx, deadline, c)

	sn.lines.mu.Lock()
	defer sn.lines.mu.Unlock()
	for _, w := range waiters {
		w.committing = false
		if err != nil || !result.Refused() {
			w.finish(err)
		} else if _, most := sendsTo(w.request.Sends, result.Full); most > 0 {
			sn.joinLine(w, result)
		} else if w.gaveUp {
			w.finish(w.timedOut())
		}
	}
	return err != nil || !result.Refused()
}

// leaveRoomIn has b leave the room that this App's waiters need.
func (all *lines) leaveRoomIn(b *transports.Batch) {
	if all.open.Load() == 0 {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	b.Headroom = maps.Clone(b.Headroom)
	for q, l := range all.byQueue {
		commit.LeaveRoom(b, q, l.wanted)
	}
}
