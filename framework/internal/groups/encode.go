package groups

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// homeless is where a group is kept that has no queue to be beside.
var homeless = message.Queue("onmessage-groups")

// Require reports a store that cannot keep groups and results.
func Require(c *client.Client) error {
	return c.About.Require(transports.Transactions | transports.Administration)
}

// HomeOf gives the queue beside which a program's own group is kept.
func HomeOf(g message.Group) message.Destination {
	if len(g.Parts) > 0 {
		return g.Parts[0].To
	} else if g.Then.To.Validate() == nil {
		return role.OutboxOf(g.Then.To).Destination // so that Then needs no outbox
	}
	return homeless
}

// Encode checks g and gives all that must be stored for it, together. The first of those has the group's id.
// They are to be committed in the shard of home, so that the record is there before any part can finish.
func Encode(cm *commit.Committer, g message.Group, home message.Destination, extras envelope.Extras, detach bool) ([]*commit.Outgoing, error) {
	if err := cmp.Or(Require(cm.Client), commit.BatchSize{Copies: len(g.Parts)}.Check()); err != nil {
		return nil, err
	}
	id := new(transports.IDSource).Next(cm.Store.Now(), transports.ShardOf(home))
	var layout Layout
	if extras.Parent != (transports.ID{}) {
		layout.Cause = extras.Parent.String()
	}
	extras.Parent = id
	then, thenErr := encodeStep(cm, "Then", g.Then, extras)
	otherwise, elseErr := encodeStep(cm, "Else", g.Else, extras)
	if err := errors.Join(thenErr, elseErr); err != nil {
		return nil, err
	}

	extras.GroupHome = home
	var size commit.BatchSize
	var lastAbroad *commit.Outgoing
	parts, sends, queues := make([]commit.Outgoing, len(g.Parts)), make([]*commit.Outgoing, 1, len(g.Parts)+4), map[message.Destination]bool{}
	for i, part := range g.Parts {
		o, err := &parts[i], checkPart(part, queues[part.To])
		if err == nil {
			err = cm.Encode(o, part.To, part.Message, extras, detach)
		}
		if size.Add(&o.Entry, 1); cmp.Or(err, size.Check()) != nil {
			return nil, fmt.Errorf("part %d: %w", i, cmp.Or(err, size.Check()))
		}
		if o.Entry.ID, sends = partID(id, i, o.Shard), append(sends, o); i < journal.MaxEffects {
			layout.FirstParts = append(layout.FirstParts, o.ID())
		}
		if o.Shard != id.Shard() {
			lastAbroad = o
		}
		if !queues[part.To] {
			queues[part.To], layout.Queues = true, append(layout.Queues, part.To)
		}
	}
	if lastAbroad != nil && cm.UsesOutboxes() {
		layout.LastAbroad = lastAbroad.ID()
	}

	state := &State{Total: int64(len(g.Parts)), Home: home}
	if len(g.Parts) == 0 {
		state.noteSent(then)
		sends = append(append(sends, then...), state.finish(cm, id))
	} else if state.First = g.Parts[0].To; len(then)+len(otherwise) > 0 {
		steps := append(wire.AppendField(nil, commit.SaveSends(then)), commit.SaveSends(otherwise)...)
		state.StepBytes, sends = len(steps), append(sends, commit.Recording(stepsKey(id), steps, 0))
	}
	sends[0] = commit.Recording(StateKey(id), encode(state), 0)
	sends[0].Entry.ID = id
	return append(sends, commit.Recording(layoutKey(id), encode(&layout), 0)), nil
}

func checkPart(part message.Step, knownQueue bool) error {
	if !knownQueue {
		if err := part.To.Validate(); err != nil {
			return err
		} else if !part.To.IsQueue() || (transports.Queue{Destination: part.To}).Temporary() {
			return fmt.Errorf("it goes to %v; a part goes to a lasting queue, where exactly one handler finishes it", part.To)
		}
	}
	switch m := part.Message; {
	case m == nil:
	case m.DedupKey+m.UniqueKey+m.ReplaceKey != "":
		return errors.New("it has a DedupKey, UniqueKey or ReplaceKey, which could drop it and leave the group unfinished")
	case m.NonPersistent:
		return errors.New("it is NonPersistent, so it could be lost and leave the group unfinished")
	}
	return nil
}

// encodeStep gives nothing for a step that is left out.
func encodeStep(cm *commit.Committer, name string, step message.Step, extras envelope.Extras) ([]*commit.Outgoing, error) {
	if step == (message.Step{}) {
		return nil, nil
	}
	o, m, err := new(commit.Outgoing), step.Message, step.To.Validate()
	if m != nil {
		m = new(*m)
		m.CorrelationID = cmp.Or(m.CorrelationID, extras.Parent.String())
	}
	if err == nil {
		err = cm.Encode(o, step.To, m, extras, true)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return []*commit.Outgoing{o}, nil
}
