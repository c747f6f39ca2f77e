package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/groups"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Phase is how a message or a group is doing.
type Phase string

// The phases. A message that waits for its next attempt is waiting, and a dead letter has failed. A group has failed
// when no part waits or runs and not all are done. Unknown is for what was never sent, or ended before the
// journal's time and left no result.
const (
	PhaseUnknown   Phase = "unknown"
	PhaseWaiting   Phase = "waiting"
	PhaseRunning   Phase = "running"
	PhaseDone      Phase = "done"
	PhaseFailed    Phase = "failed"
	PhaseCancelled Phase = "cancelled"
	PhaseExpired   Phase = "expired"
)

func (p Phase) String() string { return string(cmp.Or(p, PhaseUnknown)) }

// Unfinished is true of waiting and running.
func (p Phase) Unfinished() bool { return p == PhaseWaiting || p == PhaseRunning }

// A message in several subscriptions has the first of these that any of its copies has.
var precedence = []Phase{PhaseRunning, PhaseWaiting, PhaseFailed, PhaseCancelled, PhaseExpired, PhaseDone, PhaseUnknown}

var endings = map[journal.Kind]Phase{
	journal.Acked: PhaseDone, journal.Dead: PhaseFailed, journal.Dropped: PhaseFailed, journal.Expired: PhaseExpired, journal.Unrouted: PhaseCancelled,
	journal.Cancelled: PhaseCancelled, journal.Purged: PhaseCancelled, journal.Replaced: PhaseCancelled, journal.Aborted: PhaseCancelled,
}

// Status is how a message or a group is doing.
type Status struct {
	ID    string
	State Phase
	// Done and Total are a running handler's progress. Of a group, they are its acknowledged parts and all its parts.
	Done, Total int64
	Result      *message.Message
	// Error is that of the last attempt, unless the message is done. Of a group, it tells of the first part that failed.
	Error string
	// Group says that it is one. Failed then counts the parts that are dead, expired or removed.
	Group  bool
	Failed int64
	// Queue is where a message is or ended, and Worker who runs it.
	Queue  Target
	Worker string
}

// Status is App.Status.
func (ad *Admin) Status(ctx context.Context, id string) (Status, error) {
	parsed, err := transports.ParseID(id)
	if err := cmp.Or(err, ad.available()); err != nil {
		return Status{State: PhaseUnknown}, err
	}
	return ad.status(ctx, parsed, nil)
}

// status spares the queues and the journal if latest tells of the message's end.
func (ad *Admin) status(ctx context.Context, id transports.ID, latest []journal.Found) (s Status, err error) {
	s = Status{ID: id.String(), State: PhaseUnknown}
	records, err := ad.client.Store.Records(ctx, groups.StateKey(id), groups.ResultKey(id, transports.ID{}))
	if err != nil {
		return s, err
	}
	if state, err := groups.StateOf(records[0]); err != nil {
		return s, err
	} else if state != nil {
		return ad.groupStatus(ctx, id, state)
	}
	if s.Result, err = groups.ResultOf(records[1]); err != nil {
		return s, err
	} else if s.Result != nil && s.Result.Destination.IsQueue() {
		s.State, s.Queue = PhaseDone, Target{Destination: s.Result.Destination}
		return s, nil
	}

	events, places := latest, []place(nil)
	if !hasEnded(events) {
		events = nil
		if places, err = ad.findAtHome(ctx, id); len(places) == 0 && err == nil {
			events, places, err = ad.follow(ctx, id)
		}
	}
	if err != nil {
		return s, err
	}
	group := s.addEvents(events, places)
	for _, p := range places {
		if err := ad.addPlace(ctx, &s, p); err != nil {
			return s, err
		}
	}
	if s.State == PhaseUnknown && s.Result != nil {
		s.State = PhaseDone
	} else if s.State == PhaseDone && s.Result == nil { // it is a part, or has finished since its result was looked for
		s.Result, err = groups.ReadResult(ctx, ad.commits, id, group, s.Queue.Destination)
	}
	return s, err
}

// findAtHome takes a quick look in the queues that a message can have been sent to. It gives nothing unless that
// settles how the message is doing.
func (ad *Admin) findAtHome(ctx context.Context, id transports.ID) ([]place, error) {
	queues, err := ad.client.Inspector.Queues(ctx)
	if err != nil {
		return nil, err
	}
	queues = slices.DeleteFunc(queues, func(q Target) bool { return q.Shard() != id.Shard() || role.IsCopy(q) || role.IsOwn(q) })
	places, err := ad.findBy(ctx, queues, func(ctx context.Context, q Target) (*transports.Stored, error) {
		return transports.FindQuickly(ctx, ad.client.Inspector, q, id)
	})
	if err != nil || !slices.ContainsFunc(places, func(p place) bool { return p.queue.Subscription == "" || ad.isUnfinished(p) }) {
		return nil, err
	}
	if slices.ContainsFunc(places, func(p place) bool { return p.queue.Subscription == "" || p.stored.Status == transports.Running }) {
		return places, nil
	}
	// A copy that a replay has brought may be running beside one that waits.
	tables, err := ad.client.Router.Load(ctx, id.Shard())
	if err != nil {
		return nil, err
	}
	return ad.withTwins(ctx, places, func(p place) bool { return ad.isUnfinished(p) && canReplay(tables[0], p.queue) })
}

// hasEnded reports whether events tell of the end of a message that had only one copy.
func hasEnded(events []journal.Found) bool {
	if len(events) == 0 || slices.ContainsFunc(events, func(e journal.Found) bool { return e.Queue.Subscription != "" }) {
		return false
	}
	last := events[len(events)-1].Kind
	return last.Final() && last != journal.Moved
}

// follow finds a message that has ended, was moved or retried, or is on its way through an outbox.
func (ad *Admin) follow(ctx context.Context, id transports.ID) (events []journal.Found, places []place, err error) {
	began := ad.client.Store.Now()
	if events, _, err = ad.journalled(ctx, id); err != nil || hasEnded(events) {
		return events, nil, err
	}
	if ad.client.UsesOutboxes() {
		var queues []Target
		if queues, err = ad.client.Inspector.Queues(ctx); err == nil {
			places, err = ad.findIn(ctx, slices.DeleteFunc(queues, func(q Target) bool { return q.Subscription != role.OutboxName }), id, nil)
		}
	}
	if len(places) == 0 && err == nil {
		places, err = ad.locate(ctx, id, events)
	}
	if len(places) == 0 && err == nil {
		events, _, err = ad.searchJournals(ctx, id, began, events)
	}
	return events, places, err
}

func (s *Status) add(phase Phase, q Target, why string) bool {
	first := slices.Index(precedence, phase) < slices.Index(precedence, s.State)
	if first {
		s.State, s.Queue, s.Error = phase, q, why
	}
	return first
}

// addEvents takes in how the message ended in each queue that it has left, and gives its parent.
func (s *Status) addEvents(events []journal.Found, places []place) (parent transports.ID) {
	last, why := map[Target]journal.Kind{}, map[Target]string{}
	for _, e := range events {
		last[e.Queue], why[e.Queue], parent = e.Kind, cmp.Or(e.Error, why[e.Queue]), cmp.Or(parent, e.Parent)
	}
	for _, e := range events {
		phase, q := endings[last[e.Queue]], e.Queue
		switch {
		case phase == "" || slices.ContainsFunc(places, func(p place) bool { return p.queue == q }):
		case phase == PhaseDone:
			s.add(phase, q, "")
		case last[q] == journal.Unrouted:
			s.add(phase, q, "no subscription matched, so it was dropped")
		default:
			s.add(phase, q, why[q])
		}
	}
	return parent
}

func (ad *Admin) addPlace(ctx context.Context, s *Status, p place) error {
	m := Inspect(ad.client, p.queue, p.stored)
	switch {
	case role.IsOwn(p.queue):
		s.add(PhaseWaiting, Target{}, "")
	case isAborted(p.stored):
		s.add(PhaseCancelled, p.queue, "")
	case catalogue.HasExpired(p.stored, ad.client.Store.Now().UnixMilli()):
		s.add(PhaseExpired, p.queue, m.LastError())
	case m.State == Dead:
		s.add(PhaseFailed, p.queue, m.LastError())
	case m.State != Running:
		s.add(PhaseWaiting, p.queue, m.LastError())
	case s.add(PhaseRunning, p.queue, m.LastError()):
		s.Worker = m.Worker
		stats, err := ad.client.Inspector.Stats(ctx, []Target{p.queue})
		if err != nil {
			return err
		}
		for _, member := range presence.Of(&stats[0]) {
			if progress, ok := member.Progress[s.ID]; ok && member.Worker == m.Worker {
				s.Done, s.Total = progress[0], progress[1]
			}
		}
	}
	return nil
}
