package catalogue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/groups"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Alteration is a change to messages by someone who does not hold them.
type Alteration struct {
	Queue   transports.Queue
	Outcome transports.Outcome
	// Event is what to journal, or 0.
	Event journal.Kind
	// Into, if set, gets each message that is removed, in the same commit.
	Into transports.Queue
	// State and Due are for a Release.
	State []byte
	Due   int64
}

// Alter applies an alteration to those of messages that have not moved on, and counts them.
func (cat *Catalogue) Alter(ctx context.Context, alt Alteration, messages []*transports.Stored) (altered int, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if alt.Into != (transports.Queue{}) {
		if err := groups.FollowSteps(ctx, cat.Commits, messages, alt.Queue, alt.Into); err != nil {
			return 0, err
		}
	}
	// A commit that is cut short would leave the count in doubt.
	ctx, cancel := wait.PastEnd(ctx, time.Second, 0)
	defer cancel()
	commit := func(messages []*transports.Stored) error {
		// One whose body is gone was handled meanwhile, or is damaged and must not pass for an empty message.
		bodiless := func(m *transports.Stored) bool {
			return alt.Into != transports.Queue{} && m.BodyRef != "" && m.Body == nil
		}
		for messages = slices.DeleteFunc(slices.Clone(messages), bodiless); len(messages) > 0; {
			c := cat.altering(alt, messages)
			result, err := cat.Commits.CommitBy(ctx, time.Now().Add(commit.Timeout), c)
			if errors.Is(err, commit.ErrUnconfirmed) {
				return fmt.Errorf("a change to %d more messages got no answer: %w", len(messages), err)
			} else if err != nil {
				return err
			}
			if !result.Refused() {
				if altered += len(messages); alt.Into != (transports.Queue{}) {
					groups.AwaitFolded(ctx, cat.Commits, c.Sends) // or a Wait that follows a retry could still see its group failed
				}
				break
			}
			for _, i := range slices.Backward(result.Stale) {
				messages = slices.Delete(messages, i, i+1)
			}
		}
		return nil
	}
	if alt.Into == (transports.Queue{}) {
		err = commit(messages)
	} else {
		err = cat.WithBodies(ctx, messages, commit)
	}
	return altered, err
}

func (cat *Catalogue) altering(alt Alteration, messages []*transports.Stored) *commit.Change {
	c := &commit.Change{Home: alt.Queue.Shard()}
	changes, note, now := make([]transports.Change, len(messages)), journal.NewWriter(alt.Queue, cat.Worker, len(messages)), cat.Store.Now().UnixMilli()
	var parts groups.Tally
	for i, m := range messages {
		changes[i] = transports.Change{Message: m, State: alt.State, Due: alt.Due}
		alt.count(&parts, m)
		event := journal.Event{ID: m.ID, Kind: alt.Event, At: now, Details: codec.OriginOf(cat.Telemetry, &m.Entry, alt.Queue)}
		if alt.Into != (transports.Queue{}) {
			o := commit.Exactly(alt.Into, carriedOver(m, now))
			o.Via, c.Sends = alt.Queue.Destination, append(c.Sends, o)
		}
		if alt.Event == journal.Moved {
			event.Details = cmp.Or(event.Details, &journal.Details{})
			event.Target = alt.Into.String()
		}
		if (alt.Outcome == transports.Remove && alt.Event != 0 || alt.Event == journal.Aborted) && alt.Into == (transports.Queue{}) {
			c.Forgets = cat.appendDedupKey(c.Forgets, alt.Queue, m)
		}
		note.Add(&event)
	}
	c.Settles = []transports.Settle{{Queue: alt.Queue, Outcome: alt.Outcome, Changes: changes}}
	parts.AddTo(c, cat.Commits, alt.Queue.Destination)
	if alt.Event != 0 {
		trouble := alt.Event == journal.Redriven || alt.Event == journal.Dropped || alt.Event == journal.Cancelled || alt.Event == journal.Aborted
		c.Notes = []transports.Note{{Shard: c.Home, Trouble: trouble, Data: note.Bytes()}}
	}
	return c
}

// count tallies what alt does to m, if that is a part of a group.
func (alt Alteration) count(parts *groups.Tally, m *transports.Stored) {
	if alt.Outcome == transports.Release || !role.IsListed(alt.Queue) {
		return
	}
	extras, _ := envelope.DecodeHead(m.Head, alt.Queue.Destination, new(message.Message)) // a damaged one tells of no group
	ref := groups.RefOf(extras)
	if ref == (groups.Ref{}) {
		return
	}
	counts := parts.Of(ref)
	if m.Status == transports.Dead {
		counts.Dead--
	}
	switch alt.Into {
	case alt.Queue:
	case transports.Queue{}:
		counts.Lost++
		if alt.Outcome == transports.Expire {
			counts.Blame(m.ID, "has expired")
		}
		counts.Blame(m.ID, "was "+cmp.Or(alt.Event, journal.Aborted).String())
	default:
		counts.NoteMove(alt.Into)
	}
}

// appendDedupKey adds the key that m was sent to a queue with, so that m can be sent again once it is removed.
// A topic's key stays, since other subscriptions may have their copies.
func (cat *Catalogue) appendDedupKey(keys []transports.Forget, q transports.Queue, stored *transports.Stored) []transports.Forget {
	var m message.Message
	if _, err := envelope.DecodeHead(stored.Head, q.Destination, &m); err != nil || m.DedupKey == "" || !m.Destination.IsQueue() {
		return keys
	}
	if shard := transports.ShardOf(m.Destination); shard == q.Shard() || !cat.About.Sharded {
		keys = append(keys, transports.Forget{Shard: shard, DedupKey: commit.DedupKeyOf(m.Destination, m.DedupKey), ID: stored.ID})
	}
	return keys
}

// carriedOver gives the entry that continues m in another place. A dead letter keeps its history, gets fresh attempts,
// and loses its expiry, since whoever retries it wants it to run.
func carriedOver(m *transports.Stored, now int64) transports.Entry {
	entry := m.Entry
	if m.Status == transports.Dead {
		old, _ := envelope.DecodeState(m.State) // a damaged state starts afresh
		fresh := envelope.State{Redelivered: true, Failures: old.Failures}
		entry.State, entry.Expires = fresh.Encode(), 0
		entry.Due = now // so that its wait counts from here
	}
	return entry
}

// SweepExpired removes q's expired messages.
func (cat *Catalogue) SweepExpired(ctx context.Context, q transports.Queue) error {
	event := journal.Expired
	if role.IsCopy(q) {
		event = 0
	}
	for {
		expired, err := cat.Inspector.Browse(ctx, q, transports.Expired, nil, PageSize)
		if err != nil || len(expired) == 0 {
			return err
		}
		n, err := cat.Alter(ctx, Alteration{Queue: q, Outcome: transports.Expire, Event: event}, Pointers(expired))
		if q.Subscription != routing.RetainedName && !q.Temporary() {
			cat.Telemetry.Consumer(q).Settled(ctx, 0, 0, n)
		}
		if err != nil {
			return err
		}
	}
}
