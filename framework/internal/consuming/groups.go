package consuming

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/groups"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const (
	groupNoticesPerFetch = 256
	// foldPause lets the notices of a busy group gather, so that they take few commits.
	foldPause = 10 * time.Millisecond
)

func (d *Delivery) SendGroupOnAck(ctx context.Context, g message.Group) (id string, err error) {
	s := d.source()
	en := s.engine
	ctx, op := en.Telemetry.StartSend(ctx, groups.HomeOf(g), len(g.Parts))
	defer func() { op.End(ctx, err) }()
	sends, err := groups.Encode(en.commits, g, role.OutboxOf(s.queue.Destination).Destination, envelope.Extras{Parent: d.stored.ID, Carrier: en.Telemetry.Inject(ctx)}, true)
	if err == nil {
		err = d.addOnAck(ctx, sends...)
	}
	if err != nil {
		return "", fmt.Errorf("send group: %w", err)
	}
	op.SetID(sends[0].ID())
	return sends[0].ID(), nil
}

func (d *Delivery) SetResult(m *message.Message) error {
	s := d.source()
	o, err := groups.EncodeResult(s.engine.Client, s.queue.Destination, d.stored.ID, d.groupRef(), m)
	if err == nil && !d.replaceResult(o) {
		err = d.addOnAck(d, o)
	}
	if err != nil {
		return fmt.Errorf("set result: %w", err)
	}
	return nil
}

// groupRef gives the zero Ref for a message that is no part of a group.
func (d *Delivery) groupRef() (ref groups.Ref) {
	if d.partOf != nil {
		ref = *d.partOf
	}
	return ref
}

func (d *Delivery) isResult(o *commit.Outgoing) bool { return groups.IsResult(o, d.stored.ID) }

// isPacked reports whether o, one of d's sends, is stored by the notice that counts d.
func (d *Delivery) isPacked(o *commit.Outgoing) bool {
	return groups.IsPacked(o, d.stored.ID, d.groupRef()) && d.source().journalled()
}

func (d *Delivery) replaceResult(o *commit.Outgoing) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.IndexFunc(d.onAck, d.isResult)
	if d.decided || i < 0 {
		return false
	}
	d.onAckSize.Bytes += len(o.Entry.Body) - len(d.onAck[i].Entry.Body)
	o.Via, d.onAck[i] = d.onAck[i].Via, o
	return true
}

// countAsPart tallies d's verdict, if d is a part of a group and that ends it.
func (d *Delivery) countAsPart(parts *groups.Tally) {
	if d.partOf == nil || d.outcome == transports.Release {
		return
	}
	if d.outcome == transports.Ack {
		var result *commit.Outgoing
		if i := slices.IndexFunc(d.onAck, d.isResult); i >= 0 {
			result = d.onAck[i]
		}
		parts.Ack(*d.partOf, d.stored.ID, result)
		return
	}
	switch counts := parts.Of(*d.partOf); d.outcome {
	case transports.Bury:
		counts.Dead++
		counts.Blame(d.stored.ID, "is a dead letter: "+d.details.Error)
	case transports.Expire:
		counts.Lost++
		counts.Blame(d.stored.ID, "has expired")
	default:
		counts.Lost++
		counts.Blame(d.stored.ID, "was aborted")
	}
}

// serveGroups makes sure that this App takes a queue of notices about groups.
func (en *Engine) serveGroups(q transports.Queue) {
	en.serveOwnQueue(Binding{Queue: q, Name: "groups"}, groupNoticesPerFetch, func(ctx context.Context, notices []*Delivery) {
		few := len(notices) < groupNoticesPerFetch
		for len(notices) > 0 && en.persist(ctx, q, func() (err error) {
			notices, err = en.fold(ctx, q, notices)
			return err
		}) {
			continue
		}
		if few {
			wait.Sleep(ctx, foldPause, nil)
		}
	})
}

// fold tries once to add notices to their groups, and gives those that are left.
func (en *Engine) fold(ctx context.Context, q transports.Queue, notices []*Delivery) ([]*Delivery, error) {
	stored := make([]*transports.Stored, len(notices))
	for i, d := range notices {
		stored[i] = &d.stored
	}
	c, n, err := groups.Fold(ctx, en.commits, q, stored)
	if err != nil {
		return notices, err
	}
	c.Settles = []transports.Settle{{Queue: q, Outcome: transports.Ack, Changes: make([]transports.Change, n)}}
	for i := range n {
		c.Settles[0].Changes[i].Message = stored[i]
	}
	result, err := en.commits.Commit(ctx, c)
	if err != nil {
		return notices, err
	}
	ended := settleOrder{notices[:n]}.at(result.Stale)
	for i := 0; i < n && !result.Refused(); i++ {
		ended[notices[i]] = true
	}
	return slices.DeleteFunc(notices, func(d *Delivery) bool {
		if ended[d] && d.decide(transports.Ack, 0) {
			en.settled(settleOrder{{d}}, nil)
		}
		return ended[d]
	}), nil
}
