package main

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// occupancy measures how much of its pool, or of its limit, a system uses while a backlog lasts.
// Under a limit, two clients compete.
func occupancy(ctx context.Context, t *trial) error {
	w := t.load
	if err := t.fill(ctx, w); err != nil {
		return err
	}
	spans := make([]span, w.messages)
	err := t.counted(ctx, w, func(c client, arrivals *tally) error {
		consumeOn := func(clients ...client) error {
			return t.timed(ctx, func() (time.Time, error) {
				for _, each := range clients {
					if err := each.consume(ctx, arrivals.handler(spans)); err != nil {
						return time.Time{}, err
					}
				}
				return arrivals.finish(ctx, c)
			})
		}
		if w.globalConcurrency == 0 && w.ratePerSecond == 0 {
			return consumeOn(c)
		}
		return t.with(ctx, w, func(rival client) error { return consumeOn(c, rival) })
	})
	if err != nil {
		return err
	}

	slices.SortFunc(spans, func(a, b span) int { return a.start.Compare(b.start) })
	t.note(poolUse, 100*meanRunning(spans)/float64(cmp.Or(w.globalConcurrency, w.workers)))
	t.note(mostAtOnce, float64(mostRunning(spans)))
	if w.ratePerSecond > 0 {
		// The first half holds the burst that the limit allows.
		steady := spans[len(spans)/2:]
		window := max(steady[len(steady)-1].start.Sub(steady[0].start), 1)
		t.note(limitUse, 100*float64(len(steady)-1)/window.Seconds()/w.ratePerSecond)
	}
	return nil
}

// meanRunning averages from the first start to the last, after which there is no backlog. spans are in order of start.
func meanRunning(spans []span) float64 {
	first, last := spans[0].start, spans[len(spans)-1].start
	var busy time.Duration
	for _, s := range spans {
		busy += min(s.end.Sub(s.start), last.Sub(s.start))
	}
	return float64(busy) / float64(max(last.Sub(first), 1))
}

// mostRunning takes spans in order of start.
func mostRunning(spans []span) (most int) {
	ends := make([]time.Time, len(spans))
	for i, s := range spans {
		ends[i] = s.end
	}
	slices.SortFunc(ends, time.Time.Compare)
	ended := 0
	for i, s := range spans {
		for ended < i && !ends[ended].After(s.start) {
			ended++
		}
		most = max(most, i+1-ended)
	}
	return most
}
