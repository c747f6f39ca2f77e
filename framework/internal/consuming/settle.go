package consuming

import (
	"context"
	"errors"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/groups"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

func (d *Delivery) weight() int {
	weight := 1
	if m := &d.stored; d.outcome != transports.Ack {
		weight = 3 // a store moves these one by one
	} else if m.Key != "" || m.Tenant != "" || m.UniqueKey != "" || m.Due != 0 || len(m.State) > 0 {
		weight = 2
	}
	for _, o := range d.onAck {
		if !d.isPacked(o) {
			weight += d.source().engine.commits.WeightOf(o)
		}
	}
	return weight
}

func (d *Delivery) growsHistory() bool { return d.event == journal.Failed || d.event == journal.Dead }

// flushSettles stores verdicts. Those that the store turns down are set aside, to hold up no plain acknowledgement.
func (l *gatherers) flushSettles(deliveries []*Delivery) {
	if l.stalled.Busy() { // later sends must not overtake theirs
		deliveries = l.setAside(deliveries)
	}
	l.engine.storeVerdicts(deliveries, l.setAside)
}

func (l *gatherers) flushStalled(deliveries []*Delivery) {
	l.engine.storeVerdicts(deliveries, func(all []*Delivery) []*Delivery { return all })
}

// setAside moves the deliveries whose verdicts need room to the stalled gatherer, and gives the others.
func (l *gatherers) setAside(deliveries []*Delivery) []*Delivery {
	return slices.DeleteFunc(deliveries, func(d *Delivery) bool {
		needsRoom := d.outcome != transports.Ack || len(d.onAck) > 0
		if needsRoom {
			l.stalled.Add(d)
		}
		return needsRoom
	})
}

// storeVerdicts commits verdicts together, and gives up only when the App does. If the store turns them down, it
// goes on with those that whenRefused gives. A store that is full gets lean histories, and then no notes.
func (en *Engine) storeVerdicts(deliveries []*Delivery, whenRefused func([]*Delivery) []*Delivery) {
	for en.About.Transacted {
		n := distinctIDs(deliveries)
		if n == len(deliveries) {
			break
		}
		en.storeVerdicts(deliveries[:n:n], whenRefused)
		deliveries = deliveries[n:]
	}
	ctx, lean, journalled := en.Storing.Ctx, false, true
	for backoff := (wait.Backoff{}); len(deliveries) > 0; {
		c, order := en.settling(deliveries)
		c.Reducible = !lean && slices.ContainsFunc(deliveries, (*Delivery).growsHistory)
		if !journalled {
			c.Notes = nil
		}
		result, err := en.commits.Commit(ctx, c)
		switch {
		case err == nil && !result.Refused():
			en.settled(order, nil)
			return
		case err == nil:
			stale := order.at(result.Stale)
			deliveries = slices.DeleteFunc(deliveries, func(d *Delivery) bool { return stale[d] })
			for d := range stale {
				en.settled(settleOrder{{d}}, ErrMovedOn)
			}
		case ctx.Err() != nil:
			en.settled(order, transports.ErrClosed)
			return
		case errors.Is(err, transports.ErrFull) && c.Reducible:
			for _, d := range deliveries {
				d.newState = envelope.Lean(d.newState, len(d.stored.State))
			}
			lean = true
		case errors.Is(err, transports.ErrFull) && journalled:
			deliveries, journalled = whenRefused(deliveries), false
		default:
			en.Warnings.Trouble("storing outcomes failed; trying again", "messages", len(deliveries), "error", err)
			if !transports.IsUnreachable(err) {
				deliveries = whenRefused(deliveries)
			}
			backoff.Pause(ctx)
		}
	}
}

// distinctIDs counts the first deliveries that may share a batch on a Transacted store, which knows a send's delivery
// only by its id. Two subscriptions have the same message under one id, as do two deliveries of it.
func distinctIDs(deliveries []*Delivery) int {
	if !slices.ContainsFunc(deliveries, func(d *Delivery) bool { return len(d.onAck) > 0 }) {
		return len(deliveries)
	}
	seen := map[transports.ID]bool{}
	for i, d := range deliveries {
		if seen[d.stored.ID] {
			return i
		}
		seen[d.stored.ID] = true
	}
	return len(deliveries)
}

// settleOrder has the deliveries of each Settle of a batch.
type settleOrder [][]*Delivery

// at gives the deliveries at rising indexes that count through all settles.
func (o settleOrder) at(indexes []int) map[*Delivery]bool {
	all, found := slices.Concat(o...), map[*Delivery]bool{}
	for _, i := range indexes {
		found[all[i]] = true
	}
	return found
}

// settling lays out verdicts as a change: one Settle for each source and outcome, with its notes.
func (en *Engine) settling(deliveries []*Delivery) (*commit.Change, settleOrder) {
	type key struct {
		source  *Source
		outcome transports.Outcome
	}
	c := &commit.Change{Home: deliveries[0].source().queue.Shard()}
	order, indexes := settleOrder{make([]*Delivery, 0, len(deliveries))}, map[key]int{}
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
		order[at] = append(order[at], d)
		for _, o := range d.onAck {
			if !d.isPacked(o) {
				c.Sends = append(c.Sends, o)
			}
		}
	}
	for _, group := range order {
		var parts groups.Tally
		changes := make([]transports.Change, len(group))
		for i, d := range group {
			changes[i] = transports.Change{Message: &d.stored, State: d.newState, Due: d.due, HoldUntil: d.holdUntil}
			d.countAsPart(&parts)
		}
		s := group[0].source()
		if s.journalled() {
			parts.AddTo(c, en.commits, s.queue.Destination)
		}
		c.Settles = append(c.Settles, transports.Settle{Queue: s.queue, Outcome: group[0].outcome, Changes: changes})
		if en.Inspector != nil && s.journalled() {
			c.Notes = en.appendNotes(c.Notes, s.queue, group)
		}
	}
	return c, order
}

// settled follows up on verdicts that were stored, or with err never will be.
func (en *Engine) settled(order settleOrder, err error) {
	epoch := en.clockEpoch()
	for _, group := range order {
		s, outcome := group[0].source(), group[0].outcome
		if err == nil {
			for _, d := range group {
				if outcome == transports.Release && d.stored.Expires != 0 && en.Inspector != nil {
					en.Janitor.Expect(d.stored.Expires, s.queue) // while it waits for its retry, it holds up its key
				}
			}
		} else if errors.Is(err, ErrMovedOn) && group[0].began != 0 && !group[0].aborted.Load() {
			en.Warnings.Trouble("an outcome was refused, because its message had moved on", "handler", s.binding.Name,
				"message_id", group[0].stored.ID.String())
		}
		s.mu.Lock()
		var tally tally
		if err == nil {
			tally = s.work.count(group, epoch)
		}
		for _, d := range group {
			s.remove(d)
		}
		s.mu.Unlock()
		if tally.retries+tally.dead+tally.expired > 0 {
			s.telemetry.Settled(context.Background(), tally.retries, tally.dead, tally.expired)
		}
		if s.settled.Raise(); tally.keyed || outcome == transports.Release || s.binding.GlobalConcurrency+s.binding.TenantConcurrency > 0 {
			s.refetch.Raise()
		}
		for _, d := range group {
			d.gone.Store(true)
			if own := d.own.Load(); own != nil {
				own.detach()
			}
			if d.stored.Key != "" && errors.Is(err, ErrMovedOn) {
				d.freeKeyIfAborted()
			}
			if d.done != nil {
				d.done <- err
			}
			if d.isTheSuspect {
				en.suspects.next()
			}
		}
	}
}
