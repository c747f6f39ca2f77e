package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// clockSlack allows for the error in a worker's idea of the store's clock.
const clockSlack = 2 * time.Second

// Trace is a message's life.
type Trace struct {
	ID string
	// Destination is the zero one if nothing is known of the message any more.
	Destination message.Destination
	SentAt      time.Time
	TraceID     string
	// Cause is the message whose handler sent this one. Effects are those that this one's handlers sent, up to 100 each.
	Cause   string
	Effects []string
	// Events begins with "sent", and is in order of time. For each of Current it ends with an event named
	// after its state, unless that is Dead.
	Events []TraceEvent
	// Current has the message once for each queue in which it is unfinished or dead.
	Current []*StoredMessage
	// Group is set if the id is that of a group. Its first parts, and Then or Else, are its Effects, and it is their Cause.
	Group *Status
	// Parts has the first 100 of a group.
	Parts []string
	// PartOf is the id of the group that the message is a part of, for as long as that is kept.
	PartOf string
	// Rolled says that the journal has dropped notes from the message's time, so events may be missing.
	Rolled bool
}

// TraceEvent is one step. Event is one of: sent; acked, failed, snoozed, dead, interrupted (by a shutdown or a lost
// lease), abandoned (by a dead worker); expired, unrouted; cancelled, purged, redriven, dropped, moved, replayed, replaced, aborted;
// a State; or "unknown" if the journal has rolled past the outcome.
type TraceEvent struct {
	// At is when the step ended. An attempt began Duration before that, after being ready for Wait.
	At           time.Time           `json:"at"`
	Event        string              `json:"event"`
	Destination  message.Destination `json:"destination"`
	Subscription string              `json:"subscription"`
	Worker       string              `json:"worker"`
	Attempt      int                 `json:"attempt"`
	Error        string              `json:"error"`
	Stack        string              `json:"stack,omitempty"`
	Wait         time.Duration       `json:"wait_ns,omitempty"`
	Duration     time.Duration       `json:"duration_ns,omitempty"`
	// Due is when the message comes, or was to come, again.
	Due time.Time `json:"due,omitzero"`
	// Successor is the message that replaced this one.
	Successor string `json:"successor,omitempty"`
	// Detail says in words what the other fields do not.
	Detail  string   `json:"detail,omitempty"`
	TraceID string   `json:"trace_id,omitempty"`
	Cause   string   `json:"cause,omitempty"`
	Effects []string `json:"effects,omitempty"`
}

// Trace tells what happened to a message, from its id alone. It is an ErrNotFound if neither the queues nor a
// journal that reaches back to its time know it. Bodies that the store keeps apart are loaded only if WithBodies.
func (ad *Admin) Trace(ctx context.Context, id string, withBodies bool) (*Trace, error) {
	parsed, err := transports.ParseID(id)
	if err := cmp.Or(err, ad.available()); err != nil {
		return nil, err
	}
	t := &Trace{ID: parsed.String(), SentAt: time.UnixMilli(parsed.Millis())}
	began := ad.client.Store.Now()
	found, rolled, err := ad.searchJournals(ctx, parsed, t.SentAt, nil)
	if err != nil {
		return nil, err
	}
	var places []place
	if err = ad.traceGroup(ctx, parsed, t); err == nil && t.Group == nil {
		places, err = ad.locate(ctx, parsed, found)
	}
	if err != nil {
		return nil, err
	}
	// It may have finished after the journal was read and before its queue was.
	if found, _, err = ad.searchJournals(ctx, parsed, began, found); err != nil {
		return nil, err
	}
	t.Rolled = !rolled.Before(t.SentAt) || began.Sub(t.SentAt) > transports.JournalAge
	if len(found)+len(places) == 0 && !t.Rolled && t.Group == nil {
		return nil, fmt.Errorf("message %s: %w in namespace %q", t.ID, ErrNotFound, ad.client.About.Namespace)
	}
	for _, f := range found {
		t.addEvent(f)
	}
	for _, p := range places {
		if catalogue.HasExpired(p.stored, began.UnixMilli()) { // it only waits to be swept
			event := journal.Event{Kind: journal.Expired, At: p.stored.Expires, Details: cmp.Or(codec.OriginOf(ad.client.Telemetry, &p.stored.Entry, p.queue), &journal.Details{})}
			if !slices.ContainsFunc(found, func(f journal.Found) bool { return f.Kind == journal.Expired && f.Queue == p.queue }) {
				t.addEvent(journal.Found{Event: event, Queue: p.queue})
			}
			continue
		}
		if withBodies && p.stored.BodyRef != "" && len(t.Current) == 0 {
			if err := ad.client.Store.LoadBodies(ctx, []*transports.Stored{p.stored}); err != nil {
				return nil, err
			}
		}
		t.addCurrent(Inspect(ad.client, p.queue, p.stored))
	}
	if err := t.finish(ctx, ad); err != nil {
		return t, err
	}
	return t, ad.tracePart(ctx, parsed, t)
}

// searchJournals adds to known the events from since on, following the message into other shards.
func (ad *Admin) searchJournals(ctx context.Context, id transports.ID, since time.Time, known []journal.Found) (_ []journal.Found, rolled time.Time, err error) {
	earlier := len(known)
	for searched := map[transports.Shard]bool{}; ; {
		shards := []transports.Shard{id.Shard()}
		for _, f := range known {
			if q, err := transports.ParseQueue(f.Target); err == nil {
				shards = append(shards, q.Shard())
			}
		}
		i := slices.IndexFunc(shards, func(s transports.Shard) bool { return !searched[s] })
		if i < 0 {
			slices.SortStableFunc(known, func(x, y journal.Found) int { return cmp.Compare(x.At, y.At) })
			return known, rolled, nil
		}
		searched[shards[i]] = true
		shardRolled, err := ad.client.Inspector.Journal(ctx, shards[i], since.Add(-clockSlack), func(note []byte) {
			events, _ := journal.Search(note, id) // of a damaged note, what could be read still counts
			for _, e := range events {
				if !slices.ContainsFunc(known[:earlier], func(k journal.Found) bool {
					return k.Queue == e.Queue && k.Kind == e.Kind && k.At == e.At && k.Attempt == e.Attempt
				}) {
					known = append(known, e)
				}
			}
		})
		if err != nil {
			return nil, rolled, err
		}
		if shardRolled.After(rolled) {
			rolled = shardRolled
		}
	}
}

func (t *Trace) addEvent(f journal.Found) {
	e := TraceEvent{
		At: time.UnixMilli(f.At), Event: f.Kind.String(), Destination: f.Queue.Destination, Subscription: f.Queue.Subscription,
		Worker: cmp.Or(f.Worker, f.Writer), Attempt: f.Attempt, Error: f.Error, Stack: f.Stack,
		Wait: time.Duration(f.WaitMillis) * time.Millisecond, Duration: time.Duration(f.DurationMicros) * time.Microsecond,
	}
	if f.Due != 0 {
		e.Due = time.UnixMilli(f.Due)
	}
	if role.IsOwn(f.Queue) {
		e.Subscription = ""
	}
	switch f.Kind {
	case journal.Moved:
		e.Detail = "to " + f.Target
	case journal.Replaced:
		for _, id := range f.Effects {
			e.Successor, e.Detail = id.String(), "by "+id.String()
		}
		f.Effects = nil
	case journal.Unrouted:
		e.Detail = "no subscription matched, so it was dropped"
	case journal.Abandoned:
		e.Detail = "its worker died; taken over by " + f.Writer
	case journal.Interrupted:
		e.Detail = "handed back unfinished; no attempt was spent"
	}
	for _, id := range f.Effects {
		e.Effects = append(e.Effects, id.String())
	}
	if f.TraceID != [16]byte{} {
		e.TraceID = trace.TraceID(f.TraceID).String()
	}
	sentTo, err := message.ParseDestination(f.Destination)
	if err != nil {
		sentTo = f.Queue.Destination
	}
	t.Destination, t.TraceID, t.Cause = cmp.Or(t.Destination, sentTo), cmp.Or(t.TraceID, e.TraceID), cmp.Or(t.Cause, idText(f.Parent))
	t.Events, t.Effects = append(t.Events, e), append(t.Effects, e.Effects...)
}

// addCurrent also adds the failures that the message remembers and the journal does not.
func (t *Trace) addCurrent(m *StoredMessage) {
	t.Current = append(t.Current, m)
	t.Destination, t.TraceID, t.Cause = m.Destination, cmp.Or(m.TraceID, t.TraceID), cmp.Or(m.Cause, t.Cause)
	journalled := t.Events
	moved := slices.ContainsFunc(journalled, func(e TraceEvent) bool { return e.Event == journal.Moved.String() })
	for i, f := range m.Failures {
		event := journal.Failed
		if m.State == Dead && i == len(m.Failures)-1 {
			event = journal.Dead
		}
		if slices.ContainsFunc(journalled, func(e TraceEvent) bool {
			// A death by crashes or damage spends no attempt, so the two may count it differently.
			same := e.Attempt == f.Attempt || e.Event == journal.Dead.String() && e.Attempt == f.Attempt+1 && f.Attempt == m.Attempts
			here := e.Destination == m.Target.Destination && e.Subscription == m.Target.Subscription
			return same && (here || moved) && f.Is(e.Error) && e.At.Sub(f.At).Abs() < clockSlack
		}) {
			continue
		}
		t.Events = append(t.Events, TraceEvent{
			At: f.At, Event: event.String(), Destination: m.Target.Destination, Subscription: m.Target.Subscription,
			Worker: f.Worker, Attempt: f.Attempt, Error: f.Error, Stack: f.Stack,
		})
	}
}

// finish puts the events in order, between the send and where the message is now.
func (t *Trace) finish(ctx context.Context, ad *Admin) error {
	slices.SortStableFunc(t.Events, func(x, y TraceEvent) int { return x.At.Compare(y.At) })
	for i := range t.Events {
		if t.Events[i].At.Before(t.SentAt) { // by the error of two clocks
			t.Events[i].At = t.SentAt
		}
	}
	now := ad.client.Store.Now()
	if len(t.Events)+len(t.Current) == 0 {
		t.Events = append(t.Events, TraceEvent{At: now, Event: "unknown", Detail: "it is in no queue, and the journal has rolled past its time"})
	}
	t.Events = slices.Insert(t.Events, 0, TraceEvent{At: t.SentAt, Event: "sent", Destination: t.Destination, TraceID: t.TraceID, Cause: t.Cause})
	unfinished := map[Target]*StoredMessage{}
	for _, m := range t.Current {
		if m.State != Dead {
			unfinished[m.Target] = m
		}
	}
	if len(unfinished) == 0 {
		return nil
	}
	queues := slices.SortedFunc(maps.Keys(unfinished), role.Compare)
	stats, err := ad.client.Inspector.Stats(ctx, queues)
	for i := range stats {
		m := unfinished[queues[i]]
		t.Events = append(t.Events, TraceEvent{
			At: now, Event: string(m.State), Destination: m.Target.Destination, Subscription: m.Target.Subscription,
			Worker: m.Worker, Attempt: m.Attempt, Due: m.Due, Detail: whyUnfinished(m, &stats[i]),
		})
	}
	return err
}

func whyUnfinished(m *StoredMessage, s *transports.Stats) string {
	var why string
	switch m.State {
	case Running:
		if !slices.ContainsFunc(presence.Of(s), func(member presence.Info) bool { return member.Worker == m.Worker }) {
			return "held by " + m.Worker + ", which has gone silent; the next live worker takes it over"
		}
		return "running on " + m.Worker
	case Delayed:
		why = "delayed until " + m.Due.UTC().Format(time.RFC3339)
	case Blocked:
		why = fmt.Sprintf("waiting behind an earlier message with its key %q", m.Key)
	default:
		why = "waiting for a worker"
	}
	if s.Paused {
		return why + "; the queue is paused"
	} else if len(s.Members) == 0 {
		return why + "; the queue has no worker"
	}
	return why
}
