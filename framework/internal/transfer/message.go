package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/jsonmessage"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const stateDead = "dead"

// placed is a message that has its id, its queue and its state already.
type placed struct {
	queue transports.Queue
	entry transports.Entry
	// part says that it belongs to a group.
	dead, part bool
}

// describe fills in l from a message of q. One that is held is described as it would come back from a dead worker.
func (l *line) describe(q transports.Queue, stored *transports.Stored) error {
	*l = line{common: common{Kind: kindMessage, ID: stored.ID.String(), Content: jsonmessage.ContentOf(stored.Body)}}
	state, err := envelope.DecodeState(stored.State)
	if errors.Is(err, transports.ErrNewerFormat) { // one that is merely damaged reads as new, as it does for a worker
		return fmt.Errorf("message %v in %v: %w", stored.ID, q, err)
	}
	state.Redelivered = state.Redelivered || stored.Status == transports.Running
	if l.setState(&state); stored.Status == transports.Dead {
		l.State = stateDead
	}

	var m message.Message
	extras, err := envelope.DecodeHead(stored.Head, q.Destination, &m)
	if q.Subscription == routing.RetainedName {
		l.RetainedUntil = timeOf(stored.Expires)
	} else if stored.Expires == 0 {
		m.ExpiresAt = time.Time{} // a dead letter that was retried has lost it
	}
	implied := impliedEntry(q, &m)
	if l.RetainedUntil.IsZero() && implied.Expires != stored.Expires || implied.Key != stored.Key || implied.Priority != stored.Priority ||
		implied.Tenant != stored.Tenant || err != nil || role.IsOwn(q) && !role.IsCopy(q) || !canSpell(&m, extras) {
		l.HeadBase64, implied = append([]byte{}, stored.Head...), transports.Entry{}
		l.Key, l.Priority, l.Tenant, l.ExpiresAt, l.RetainedUntil = text(stored.Key), int(stored.Priority), stored.Tenant, timeOf(stored.Expires), instant{}
		if err == nil && !role.IsOwn(q) {
			l.UniqueKey, l.ReplaceKey = text(m.UniqueKey), text(m.ReplaceKey)
		}
	} else {
		l.setHeaders(&m, extras)
	}
	if stored.Due != implied.Due {
		l.Due.Time = time.UnixMilli(stored.Due).UTC()
	}
	if l.HeadBase64 != nil || q != (transports.Queue{Destination: m.Destination}) || stored.ID.Shard() != q.Shard() {
		l.Queue = q.String()
	}
	return nil
}

// impliedEntry gives what a store acts on, for m in q. A retained copy waits for nothing, and has its own expiry.
func impliedEntry(q transports.Queue, m *message.Message) transports.Entry {
	if q.Subscription == routing.RetainedName {
		return transports.Entry{}
	}
	return codec.EntryOf(m)
}

// canSpell is false of a name that is not UTF-8, and of a year that RFC 3339 lacks.
func canSpell(m *message.Message, extras envelope.Extras) bool {
	for name := range m.Properties {
		if !utf8.ValidString(name) {
			return false
		}
	}
	for name, value := range extras.Carrier {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return false
		}
	}
	hasYear := func(t time.Time) bool { return t.IsZero() || t.UTC().Year() >= 0 && t.UTC().Year() <= 9999 }
	return hasYear(m.DeliverAt) && hasYear(m.ExpiresAt)
}

func (l *line) setHeaders(m *message.Message, extras envelope.Extras) {
	l.Destination, l.Headers, l.Trace = m.Destination.String(), jsonmessage.HeadersOf(m), extras.Carrier
	l.GroupHome, l.Request, l.Answers, l.Failure = extras.GroupHome, extras.Request, extras.Answers, extras.Failure
	if extras.Parent != (transports.ID{}) {
		l.CausedBy = extras.Parent.String()
	}
}

func (s *standing) setState(state *envelope.State) {
	s.Attempts, s.Crashes, s.Deferrals = uint32(state.Attempts), uint32(state.Crashes), uint32(state.Deferrals)
	s.Redelivered, s.Suspect, s.Aborted, s.FailingSince = state.Redelivered, state.Started, state.Aborted, timeOf(state.FailingSince)
	for _, f := range state.Failures {
		s.Failures = append(s.Failures, failure{instant{Time: f.At.UTC()}, f.Attempt, text(f.Worker), text(f.Error), text(f.Stack)})
	}
}

// encodeState gives nil for a message that has never started.
func (s *standing) encodeState() []byte {
	if s.Attempts|s.Crashes|s.Deferrals == 0 && !s.Redelivered && !s.Suspect && !s.Aborted && s.FailingSince.IsZero() && len(s.Failures) == 0 && s.State != stateDead {
		return nil
	}
	state := envelope.State{
		Attempts: int(s.Attempts), Crashes: int(s.Crashes), Deferrals: int(s.Deferrals),
		Redelivered: s.Redelivered, Started: s.Suspect, Aborted: s.Aborted, FailingSince: codec.StoreMillis(s.FailingSince.Time),
	}
	for _, f := range s.Failures {
		state.Failures = append(state.Failures, envelope.Failure{At: f.At.Time, Attempt: f.Attempt, Worker: string(f.Worker), Error: string(f.Error), Stack: string(f.Stack)})
	}
	return state.Encode()
}

// place reads a message that has an id. Its head and body go into room, if they fit.
func (l *line) place(names *names, room []byte) (p placed, err error) {
	id, err := transports.ParseID(l.ID)
	if err != nil {
		return p, fmt.Errorf(`%w; leave "id" out to get a new one`, err)
	}
	switch l.State {
	case "", "waiting", "blocked", "delayed", "running", stateDead:
	default:
		return p, fmt.Errorf(`"state" is %.40q; it is "waiting" or "dead"`, l.State)
	}
	var to message.Destination
	if l.HeadBase64 == nil || l.Queue == "" {
		if to, err = names.destination(l.Destination); err != nil {
			return p, err
		}
	}
	if p.queue, err = l.queueOf(to, names); err != nil {
		return p, err
	} else if l.Queue == "" { // an id tells where to look for its message, and the destination may have been edited
		id = inShard(id, p.queue.Shard())
	}
	if p.entry, err = l.entryFor(p.queue, to, room); err != nil {
		return p, err
	}
	p.dead, p.part, p.entry.ID, p.entry.State = l.State == stateDead, !l.GroupHome.IsZero(), id, l.encodeState()
	// Nothing makes way for it, nor is it dropped. One that has started cannot be replaced, and leaves the key to its successor.
	if p.entry.Conflict = transports.KeepBoth; codec.HasReplaceKey(&p.entry) && p.entry.State != nil && !p.dead {
		p.entry.UniqueKey = ""
	}
	return p, nil
}

// inShard gives id with another shard. The old one goes into its random bits, since another system's ids may differ
// only there.
func inShard(id transports.ID, shard transports.Shard) transports.ID {
	const randomAt, shardAt = 8, 13
	for i, b := range [...]byte{byte(shard >> 16), byte(shard >> 8), byte(shard)} {
		id[randomAt+i], id[shardAt+i] = id[randomAt+i]^id[shardAt+i]^b, b
	}
	return id
}

func (l *line) queueOf(to message.Destination, names *names) (transports.Queue, error) {
	switch {
	case l.Queue != "":
		return names.queue(l.Queue)
	case l.Subscription != "":
		return names.queue(to.String() + "@" + l.Subscription)
	case to.IsTopic():
		return transports.Queue{}, fmt.Errorf(`it has an "id", so it is a copy in one subscription of %v: give that as "subscription", or leave "id" out to publish it`, to)
	}
	return names.queue(l.Destination)
}

// entryFor gives the head, the body, and what the store acts on.
func (l *line) entryFor(q transports.Queue, to message.Destination, room []byte) (entry transports.Entry, err error) {
	m := l.Message()
	extras := envelope.Extras{Carrier: l.Trace, GroupHome: l.GroupHome, Request: l.Request, Answers: l.Answers, Failure: l.Failure}
	if l.CausedBy != "" {
		if extras.Parent, err = transports.ParseID(l.CausedBy); err != nil {
			return entry, fmt.Errorf(`"caused_by": %w`, err)
		}
	}
	body, err := l.body()
	if err != nil {
		return entry, err
	} else if l.HeadBase64 == nil { // a foreign entry is kept whatever its size
		m.Body = body
	}
	head, err := envelope.AppendHead(room[:0], cmp.Or(to, q.Destination), &m, extras) // which checks m too
	if l.HeadBase64 != nil {
		entry, head = codec.EntryOf(&m), l.HeadBase64
	} else if entry = impliedEntry(q, &m); q.Subscription == routing.RetainedName {
		entry.Expires = codec.StoreMillis(l.RetainedUntil.Time)
	}
	both := append(head, body...) //nolint:gocritic // they share one buffer, which the next chunk uses again
	if entry.Head, entry.Body = both[:len(head)], both[len(head):]; l.Due.Equal(time.UnixMilli(0)) {
		entry.Due = 0
	} else if !l.Due.IsZero() {
		entry.Due = codec.StoreMillis(l.Due.Time)
	}
	return entry, err
}
