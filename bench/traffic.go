package main

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// senders are goroutines that send one message a call. Their buffers are made before the clock starts.
type senders struct {
	messages int
	bodies   [][]byte
}

func newSenders(w workload) senders {
	s := senders{messages: w.messages}
	for range min(w.senders, w.messages) {
		s.bodies = append(s.bodies, newBody(w.body))
	}
	return s
}

func (s senders) sendAll(ctx context.Context, c client) error {
	var group errgroup.Group
	var next atomic.Int64
	for _, body := range s.bodies {
		group.Go(func() error {
			for n := int(next.Add(1)) - 1; n < s.messages; n = int(next.Add(1)) - 1 {
				setNumber(body, n)
				if err := c.send(ctx, body); err != nil {
					next.Store(int64(s.messages))
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// fill stores a backlog in the fastest way that the system has, through a connection that it then closes.
func (t *trial) fill(ctx context.Context, w workload) error {
	return t.with(ctx, w, func(c client) error {
		bulk, ok := c.(bulkSender)
		if w.unpacked {
			w.senders = 1
		}
		if !ok || w.unpacked {
			return newSenders(w).sendAll(ctx, c)
		}
		bodies := make([][]byte, min(w.messages, cmp.Or(w.parts, max(1, min(1000/w.copies(), (4<<20)/w.body)))))
		for i := range bodies {
			bodies[i] = newBody(w.body)
		}
		for first := 0; first < w.messages; first += len(bodies) {
			batch := bodies[:min(len(bodies), w.messages-first)]
			for i, body := range batch {
				setNumber(body, first+i)
			}
			if err := bulk.sendMany(ctx, batch); err != nil {
				return err
			}
		}
		return nil
	})
}

var errPlanned = errors.New("a planned failure")

// span is when a handler ran.
type span struct{ start, end time.Time }

// handler does what the workload asks, and counts each message. It fills in spans unless they are nil.
func (t *tally) handler(spans []span) handler {
	w := &t.load
	var failed *tally
	if w.halfFail {
		failed = newTally(*w)
	}
	return func(binding int, body []byte) error {
		i, ok := t.identify(binding, body)
		if !ok {
			return nil
		}
		if failed != nil && i%2 == 1 && failed.mark(i) {
			return errPlanned
		}
		if spans != nil {
			spans[i].start = time.Now()
		}
		if len(w.handlerTimes) > 0 {
			time.Sleep(w.handlerTimes[i%len(w.handlerTimes)])
		}
		if spans != nil {
			spans[i].end = time.Now()
		}
		t.mark(i)
		return nil
	}
}

// finish waits until every message is handled and the store has its acknowledgement, and says when that was.
func (t *tally) finish(ctx context.Context, c client) (time.Time, error) {
	if _, err := t.wait(ctx); err != nil {
		return time.Time{}, err
	}
	return countDown(ctx, "messages unacknowledged", func() (int64, error) {
		n, err := c.unfinished(ctx)
		return n - int64(t.load.parked), err
	})
}

// counted is with, for a use that consumes the workload: it fails unless each message came once.
func (t *trial) counted(ctx context.Context, w workload, use func(client, *tally) error) error {
	arrivals := newTally(w)
	if err := t.with(ctx, w, func(c client) error { return use(c, arrivals) }); err != nil {
		return err
	}
	return arrivals.check()
}

// consumeAll handles the whole backlog, and says when it was done.
func (t *tally) consumeAll(ctx context.Context, c client) (time.Time, error) {
	if err := c.consume(ctx, t.handler(nil)); err != nil {
		return time.Time{}, err
	}
	return t.finish(ctx, c)
}

// verify checks, off the clock, that a backlog holds each message once.
func (t *trial) verify(ctx context.Context, w workload) error {
	return t.counted(ctx, w, func(c client, arrivals *tally) error {
		_, err := arrivals.consumeAll(ctx, c)
		return err
	})
}
