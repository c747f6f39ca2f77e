package framework

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/journal"
	"github.com/onmessage/onmessage/transports"
)

// Bulk steers work on many messages. Each step is one commit, so an interruption neither loses nor doubles one.
type Bulk struct {
	// DryRun counts the messages and changes nothing.
	DryRun bool
	// Rate is the most messages a second. 0 is no limit.
	Rate float64
	// Progress, if not nil, is told the count so far after each step.
	Progress func(done int)
}

// pacer counts the work of one Bulk.
type pacer struct {
	Bulk
	done  int
	began time.Duration
}

// stepSize makes about ten steps a second under a rate.
func (p *pacer) stepSize() int {
	if p.Rate > 0 && !p.DryRun {
		return int(min(max(p.Rate/10, 1), adminPage))
	}
	return adminPage
}

func (p *pacer) step(ctx context.Context, size int, do func() (int, error)) (n int, err error) {
	if p.began == 0 {
		p.began = monotonic()
	}
	if n = size; !p.DryRun {
		if p.Rate > 0 && !sleep(ctx, p.began+time.Duration(float64(p.done)/p.Rate*float64(time.Second))-monotonic(), nil) {
			return 0, ctx.Err()
		}
		n, err = do()
	}
	if p.done += n; p.Progress != nil {
		p.Progress(p.done)
	}
	return n, err
}

// alteration is a change to messages that nobody holds.
type alteration struct {
	queue   Target
	outcome transports.Outcome
	// event is what to journal, or 0.
	event journal.Kind
	// into, if set, gets each message that is removed, in the same commit.
	into Target
}

func pointers(page []transports.Stored) []*transports.Stored {
	messages := make([]*transports.Stored, len(page))
	for i := range page {
		messages[i] = &page[i]
	}
	return messages
}

// alter applies an alteration to those of messages that have not moved on, and counts them.
func (a *App) alter(ctx context.Context, alt alteration, messages []*transports.Stored) (altered int, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	// A commit that is cut short would leave the count in doubt.
	ctx, cancel := graceAfter(ctx, time.Second, sendTimeout)
	defer cancel()
	commit := func(messages []*transports.Stored) error {
		// One whose body is gone was handled meanwhile, or is damaged and must not pass for an empty message.
		bodiless := func(m *transports.Stored) bool { return alt.into != Target{} && m.BodyRef != "" && m.Body == nil }
		for messages = slices.DeleteFunc(slices.Clone(messages), bodiless); len(messages) > 0; {
			result, err := a.commit(ctx, a.altering(alt, messages))
			if err != nil {
				return err
			}
			if !result.Refused() {
				altered += len(messages)
				break
			}
			for _, i := range slices.Backward(result.Stale) {
				messages = slices.Delete(messages, i, i+1)
			}
		}
		return nil
	}
	if alt.into == (Target{}) {
		err = commit(messages)
	} else {
		err = a.withBodies(ctx, messages, commit)
	}
	return altered, err
}

func (a *App) altering(alt alteration, messages []*transports.Stored) *change {
	c := &change{home: alt.queue.Shard()}
	changes, note, now := make([]transports.Change, len(messages)), journal.NewWriter(alt.queue, a.worker, len(messages)), a.store.Now().UnixMilli()
	for i, m := range messages {
		changes[i].Message = m
		event := journal.Event{ID: m.ID, Kind: alt.event, At: now, Details: a.originOf(&m.Entry, alt.queue)}
		if alt.into != (Target{}) {
			o := exactly(alt.into, carriedOver(m, now))
			o.via, c.sends = alt.queue.Destination, append(c.sends, o)
		}
		if alt.event == journal.Moved {
			event.Details = cmp.Or(event.Details, &journal.Details{})
			event.Target = alt.into.String()
		}
		note.Add(&event)
	}
	c.Settles = []transports.Settle{{Queue: alt.queue, Outcome: alt.outcome, Changes: changes}}
	if alt.event != 0 {
		trouble := alt.event == journal.Redriven || alt.event == journal.Dropped || alt.event == journal.Cancelled
		c.Notes = []transports.Note{{Shard: c.home, Trouble: trouble, Data: note.Bytes()}}
	}
	return c
}

// carriedOver gives the entry that continues m in another place. A dead letter gets fresh attempts, and keeps its history.
func carriedOver(m *transports.Stored, now int64) transports.Entry {
	entry := m.Entry
	if m.Status == transports.Dead {
		old, _ := envelope.DecodeState(m.State) // a damaged state starts afresh
		fresh := envelope.State{Redelivered: true, Failures: old.Failures}
		entry.State, entry.Due = fresh.Encode(), now // so that its wait counts from here
	}
	return entry
}

// alterAll alters the messages of one status that picks, if not nil, is true for.
func (a *App) alterAll(ctx context.Context, alt alteration, status transports.Status, picks func(*StoredMessage) bool, p *pacer) (altered int, err error) {
	for page, err := range a.pages(ctx, shelf{alt.queue, status}, nil) {
		if err != nil {
			return altered, err
		}
		picked := slices.DeleteFunc(pointers(page), func(m *transports.Stored) bool { return picks != nil && !picks(a.inspect(alt.queue, m)) })
		for step := range slices.Chunk(picked, p.stepSize()) {
			n, err := p.step(ctx, len(step), func() (int, error) { return a.alter(ctx, alt, step) })
			if altered += n; err != nil {
				return altered, err
			}
		}
	}
	return altered, nil
}

// alterEach runs alterAll over the queues of t. alterationOf may decide differently for each.
func (ad *Admin) alterEach(ctx context.Context, t Target, picks func(*StoredMessage) bool, bulk Bulk, alterationOf func(Target) alteration,
	statuses ...transports.Status,
) (int, error) {
	if !(bulk.Rate >= 0) {
		return 0, fmt.Errorf("the rate is %v; it cannot be negative", bulk.Rate)
	}
	queues, err := ad.Resolve(ctx, t)
	p := &pacer{Bulk: bulk}
	for _, q := range queues {
		for _, status := range statuses {
			if _, err := ad.app.alterAll(ctx, alterationOf(q), status, picks, p); err != nil {
				return p.done, err
			}
		}
	}
	return p.done, err
}

// Purge removes t's waiting and delayed messages, and counts them. Running ones and dead letters stay.
func (ad *Admin) Purge(ctx context.Context, t Target, s Selection, bulk Bulk) (int, error) {
	picks, err := s.filter()
	if err != nil {
		return 0, err
	}
	// Those behind a key go first, or removing the ones ahead would move them to where the walk has already been.
	return ad.alterEach(ctx, t, picks, bulk, func(q Target) alteration {
		return alteration{queue: q, outcome: transports.Remove, event: journal.Purged}
	}, transports.Blocked, transports.Delayed, transports.Ready)
}

// Expedite makes t's delayed messages due now, be they retries or messages sent with DeliverAt.
func (ad *Admin) Expedite(ctx context.Context, t Target, s Selection, bulk Bulk) (int, error) {
	picks, err := s.filter()
	if err != nil {
		return 0, err
	}
	return ad.alterEach(ctx, t, picks, bulk, func(q Target) alteration {
		return alteration{queue: q, outcome: transports.Release}
	}, transports.Delayed)
}

// RetryDead puts dead letters back at the end of the queue or subscription that they died in, with the same id,
// body, properties and history, and fresh attempts. One that dies again meanwhile is not retried twice.
func (ad *Admin) RetryDead(ctx context.Context, t Target, s Selection, bulk Bulk) (int, error) {
	picks, err := s.filter()
	if err != nil {
		return 0, err
	}
	began := ad.app.store.Now()
	// A message that is retried within the millisecond of began could die in it too.
	if !sleep(ctx, 2*time.Millisecond, nil) {
		return 0, ctx.Err()
	}
	diedBefore := func(m *StoredMessage) bool {
		return (picks == nil || picks(m)) && (len(m.Failures) == 0 || !m.Failures[len(m.Failures)-1].At.After(began))
	}
	return ad.alterEach(ctx, t, diedBefore, bulk, func(q Target) alteration {
		return alteration{queue: q, outcome: transports.Remove, event: journal.Redriven, into: q}
	}, transports.Dead)
}

// DropDead removes dead letters for good.
func (ad *Admin) DropDead(ctx context.Context, t Target, s Selection, bulk Bulk) (int, error) {
	picks, err := s.filter()
	if err != nil {
		return 0, err
	}
	return ad.alterEach(ctx, t, picks, bulk, func(q Target) alteration {
		return alteration{queue: q, outcome: transports.Remove, event: journal.Dropped}
	}, transports.Dead)
}
