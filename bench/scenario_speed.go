package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// warmUp lets consumers that have just started connect and begin to wait.
const warmUp = 100 * time.Millisecond

// drain times the handling of a backlog, from the start of the consumers.
func drain(ctx context.Context, t *trial) error {
	if t.load.parked > 0 {
		parked := t.load
		parked.messages, parked.delay = t.load.parked, 24*time.Hour
		if err := t.fill(ctx, parked); err != nil {
			return err
		}
	}
	if err := t.fill(ctx, t.load); err != nil {
		return err
	}
	err := t.counted(ctx, t.load, func(c client, arrivals *tally) error {
		return t.timed(ctx, func() (time.Time, error) { return arrivals.consumeAll(ctx, c) })
	})
	if err != nil || t.load.forwardTo == "" {
		return err
	}
	next := t.load
	next.queue, next.forwardTo = t.load.forwardTo, ""
	return t.verify(ctx, next)
}

// send times single sends with no consumer.
func send(ctx context.Context, t *trial) error {
	s := newSenders(t.load)
	err := t.with(ctx, t.load, func(c client) error {
		return t.timed(ctx, func() (time.Time, error) {
			err := s.sendAll(ctx, c)
			return time.Now(), err
		})
	})
	if err != nil {
		return err
	}
	return t.verify(ctx, t.load)
}

// flow times senders and consumers together, from the first send to the last acknowledgement.
func flow(ctx context.Context, t *trial) error {
	s := newSenders(t.load)
	return t.counted(ctx, t.load, func(c client, arrivals *tally) error {
		if err := c.consume(ctx, arrivals.handler(nil)); err != nil {
			return err
		}
		time.Sleep(warmUp)
		return t.timed(ctx, func() (time.Time, error) {
			if err := s.sendAll(ctx, c); err != nil {
				return time.Time{}, err
			}
			return arrivals.finish(ctx, c)
		})
	})
}

// latency times each message of a trickle, from the call of send, or the end of its delay, to its handler.
func latency(ctx context.Context, t *trial) error {
	w := t.load
	due, spans, body := make([]time.Time, w.messages), make([]span, w.messages), newBody(w.body)
	err := t.counted(ctx, w, func(c client, arrivals *tally) error {
		if err := c.consume(ctx, arrivals.handler(spans)); err != nil {
			return err
		}
		time.Sleep(warmUp)
		return t.timed(ctx, func() (time.Time, error) {
			for n := range due {
				setNumber(body, n)
				due[n] = time.Now().Add(w.delay)
				if err := c.send(ctx, body); err != nil {
					return time.Time{}, err
				}
				time.Sleep(w.pace)
			}
			return arrivals.finish(ctx, c)
		})
	})
	if err != nil {
		return err
	}
	waits := make([]float64, w.messages)
	for n := range waits {
		waits[n] = milliseconds(spans[n].start.Sub(due[n]))
	}
	if earliest := slices.Min(waits); earliest < 0 {
		return fmt.Errorf("a message came %.3f ms early", -earliest)
	}
	t.note(medianLatency, quantile(waits, 0.5))
	t.note(tailLatency, quantile(waits, 0.99))
	return nil
}

// quantile interpolates between neighbours, so that the median of two values is their mean.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below := int(position)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (sorted[above]-sorted[below])*(position-float64(below))
}
