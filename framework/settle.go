package framework

import (
	"context"
	"errors"
	"slices"

	"github.com/onmessage/onmessage/internal/journal"
	"github.com/onmessage/onmessage/transports"
)

func (d *delivery) weight() int {
	weight := 1
	if d.stored.Key != "" || d.outcome != transports.Ack {
		weight = 3 // a store moves these one by one
	}
	for _, o := range d.onAck {
		weight += d.source().app.weightOf(o)
	}
	return weight
}

// flushSettles stores verdicts. Those that find no room are set aside, to hold up no acknowledgement that frees some.
func (l *lanes) flushSettles(deliveries []*delivery) {
	if l.stalled.Busy() { // later sends must not overtake theirs
		deliveries = l.setAside(deliveries)
	}
	l.app.storeVerdicts(deliveries, l.setAside)
}

func (l *lanes) flushStalled(deliveries []*delivery) {
	l.app.storeVerdicts(deliveries, func(all []*delivery) []*delivery { return all })
}

// setAside moves the deliveries whose verdicts need room to the stalled lane, and gives the others.
func (l *lanes) setAside(deliveries []*delivery) []*delivery {
	return slices.DeleteFunc(deliveries, func(d *delivery) bool {
		needsRoom := d.outcome != transports.Ack || len(d.onAck) > 0
		if needsRoom {
			l.stalled.Add(d)
		}
		return needsRoom
	})
}

// storeVerdicts commits verdicts together, and gives up only when the App does. If the store is full, it goes on
// with those that whenFull gives, and without their notes.
func (a *App) storeVerdicts(deliveries []*delivery, whenFull func([]*delivery) []*delivery) {
	ctx, journalled := a.storing.ctx, true
	for failures := 0; len(deliveries) > 0; {
		c, order := a.settling(deliveries)
		if !journalled {
			c.Notes = nil
		}
		result, err := a.commit(ctx, c)
		switch {
		case err == nil && !result.Refused():
			a.settled(order, nil)
			return
		case err == nil:
			stale := order.at(result.Stale)
			deliveries = slices.DeleteFunc(deliveries, func(d *delivery) bool { return stale[d] })
			for d := range stale {
				a.settled(settleOrder{{d}}, ErrMovedOn)
			}
		case ctx.Err() != nil:
			a.settled(order, ErrClosed)
			return
		case errors.Is(err, ErrFull) && journalled:
			deliveries, journalled = whenFull(deliveries), false
		default:
			a.warnings.trouble("storing outcomes failed; trying again", "messages", len(deliveries), "error", err)
			failures++
			sleep(ctx, retryPause(failures), nil)
		}
	}
}

// settleOrder has the deliveries of each Settle of a batch.
type settleOrder [][]*delivery

// at gives the deliveries at rising indexes that count through all settles.
func (o settleOrder) at(indexes []int) map[*delivery]bool {
	all, found := slices.Concat(o...), map[*delivery]bool{}
	for _, i := range indexes {
		found[all[i]] = true
	}
	return found
}

// settling lays out verdicts as a change: one Settle for each source and outcome, with its notes.
func (a *App) settling(deliveries []*delivery) (*change, settleOrder) {
	type key struct {
		source  *source
		outcome transports.Outcome
	}
	c := &change{home: deliveries[0].source().queue.Shard()}
	order, indexes := settleOrder{make([]*delivery, 0, len(deliveries))}, map[key]int{}
	last, at := key{deliveries[0].source(), deliveries[0].outcome}, 0
	indexes[last] = 0
	for _, d := range deliveries {
		if k := (key{d.source(), d.outcome}); k != last {
			var known bool
			if at, known = indexes[k]; !known {
				at, indexes[k], order = len(order), len(order), append(order, nil)
			}
			last = k
		}
		order[at], c.sends = append(order[at], d), append(c.sends, d.onAck...)
	}
	for _, group := range order {
		changes := make([]transports.Change, len(group))
		for i, d := range group {
			changes[i] = transports.Change{Message: &d.stored, State: d.newState, Due: d.due}
		}
		s := group[0].source()
		c.Settles = append(c.Settles, transports.Settle{Queue: s.queue, Outcome: group[0].outcome, Changes: changes})
		if a.inspector != nil && s.journalled() {
			c.Notes = a.appendNotes(c.Notes, s.queue, group)
		}
	}
	return c, order
}

// journalled is false for the queues that only carry a message on its way, or a copy of it.
func (s *source) journalled() bool { return s.queue.Subscription != outboxName && !isCopy(s.queue) }

// appendNotes journals deliveries. The success of a message that had trouble is kept with that trouble.
func (a *App) appendNotes(notes []transports.Note, q transports.Queue, deliveries []*delivery) []transports.Note {
	var smooth, troubled *journal.Writer
	epoch := a.clockEpoch()
	for _, d := range deliveries {
		if d.event == 0 {
			continue
		}
		writer := &smooth
		if d.event != journal.Acked && d.event != journal.Expired || d.state.Redelivered {
			writer = &troubled
		}
		if *writer == nil {
			*writer = journal.NewWriter(q, a.worker, len(deliveries))
		}
		e := journal.Event{ID: d.stored.ID, Kind: d.event, Details: d.details, Attempt: d.state.Attempts + 1}
		if d.began == 0 {
			e.At = epoch.millis(monotonic())
		} else {
			e.At, e.WaitMillis, e.DurationMicros = epoch.millis(d.began+d.took), d.waitMillis(epoch), d.took.Microseconds()
		}
		(*writer).Add(&e)
	}
	for _, writer := range [...]*journal.Writer{smooth, troubled} {
		if writer != nil {
			notes = append(notes, transports.Note{Shard: q.Shard(), Trouble: writer == troubled, Data: writer.Bytes()})
		}
	}
	return notes
}

// settled follows up on verdicts that were stored, or with err never will be.
func (a *App) settled(order settleOrder, err error) {
	epoch := a.clockEpoch()
	for _, group := range order {
		s, outcome := group[0].source(), group[0].outcome
		if err == nil {
			a.janitor.noteReleased(a, s.queue, group)
		} else if errors.Is(err, ErrMovedOn) && group[0].began != 0 {
			a.warnings.trouble("an outcome was refused, because its message had moved on", "handler", s.binding.Name,
				"message_id", group[0].stored.ID.String())
		}
		// A dead letter stays held until the hooks have seen it, so that slow hooks slow the fetching.
		hooked := err == nil && outcome == transports.Bury && a.hooks.any()
		s.mu.Lock()
		var tally tally
		if err == nil {
			tally = s.work.count(group, epoch)
		}
		if !hooked {
			for _, d := range group {
				s.remove(d)
			}
		}
		s.mu.Unlock()
		if tally.retries+tally.dead+tally.expired > 0 {
			s.telemetry.Settled(context.Background(), tally.retries, tally.dead, tally.expired)
		}
		if s.settled.raise(); tally.keyed || outcome == transports.Release || s.binding.GlobalConcurrency > 0 {
			s.poke.raise()
		}
		for _, d := range group {
			if d.done != nil {
				d.done <- err
			}
		}
		if hooked {
			a.hooks.submit(a, group)
		}
	}
}
