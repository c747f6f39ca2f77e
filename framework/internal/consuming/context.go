package consuming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// deliveryFrom gives the message being handled, or nil. A batch function is handling no single one.
func deliveryFrom(ctx context.Context) *Delivery {
	d, _ := scope.From(ctx).(*Delivery)
	return d
}

// sourceFrom gives the source whose handler ctx belongs to, or nil.
func sourceFrom(ctx context.Context) *Source {
	if d := scope.From(ctx); d != nil {
		s, _ := d.Binding().(*Source)
		return s
	}
	return nil
}

// HandledID gives the id of the message that ctx's handler has, or the zero one.
func HandledID(ctx context.Context) (id transports.ID) {
	if d := deliveryFrom(ctx); d != nil {
		id = d.stored.ID
	}
	return id
}

// HandledQueue gives the queue that ctx's handler takes from, if that is in c's store.
func HandledQueue(ctx context.Context, c *client.Client) (q transports.Queue) {
	if s := sourceFrom(ctx); s != nil && c.SharesStoreWith(s.engine.Client) {
		q = s.queue
	}
	return q
}

// NoteSent counts messages that were sent with a handler's context, and links them to the one being handled.
func NoteSent(ctx context.Context, sends []*commit.Outgoing) {
	s := sourceFrom(ctx)
	if s == nil {
		return
	}
	if d := deliveryFrom(ctx); d != nil {
		d.mu.Lock()
		if !d.decided {
			d.link(sends)
		}
		d.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.work.countSent(sends)
}

// CountEncoded counts a message that a handler has encoded for a Forwarder. It is not linked, since the transaction
// that it goes into may be rolled back.
func CountEncoded(ctx context.Context, to transports.Queue) {
	if s := sourceFrom(ctx); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.work.countSent([]*commit.Outgoing{{Target: to}})
	}
}

// The methods below make a delivery a context.Context and a scope.Delivery.

func (d *Delivery) Deadline() (time.Time, bool) { return time.Time{}, false }
func (d *Delivery) Done() <-chan struct{}       { return d.ownContext().Done() }

func (d *Delivery) Err() error {
	err, own := d.membership.ctx.Err(), d.own.Load()
	if own == nil {
		return err
	} else if err != nil {
		own.cancel(context.Cause(d.membership.ctx)) // which may be on its way
	}
	return own.Err()
}

func (d *Delivery) Value(key any) any {
	if _, ok := key.(scope.Key); ok {
		return d
	} else if own := d.own.Load(); own != nil {
		return own.Value(key)
	}
	return d.membership.ctx.Value(key)
}

// String keeps a printed context from reading fields that other goroutines write.
func (d *Delivery) String() string { return "delivery of " + d.stored.ID.String() }

func (d *Delivery) Binding() scope.Binding { return d.source() }
func (d *Delivery) Sequence() uint64       { return d.sequence }

func (d *Delivery) Placed() {
	if b := d.startOrder; b != nil {
		b.passed.Do(func() { close(b.to) })
	}
}

func (d *Delivery) Group() *scope.Group {
	if d.group == nil {
		return nil
	}
	return &d.group.Group
}

func (d *Delivery) LogAttrs() []slog.Attr {
	attrs := []slog.Attr{
		slog.String("handler", d.source().binding.Name), slog.String("message_id", d.stored.ID.String()),
		slog.Int("attempt", d.state.Attempts+1),
	}
	if id := d.traceID.Load(); id != nil {
		attrs = append(attrs, slog.String("trace_id", id.String()))
	}
	return attrs
}

func (d *Delivery) SendOnAck(ctx context.Context, to message.Destination, m *message.Message) error {
	if err := d.source().engine.About.Require(transports.Transactions); err != nil && !d.source().engine.About.Transacted {
		return err
	}
	return d.sendOnAck(ctx, to, m, false)
}

func (d *Delivery) sendOnAck(ctx context.Context, to message.Destination, m *message.Message, answers bool) (err error) {
	s := d.source()
	en := s.engine
	if err := to.Validate(); err != nil {
		return err
	}
	ctx, op := en.Telemetry.StartSend(ctx, to, 1)
	defer func() { op.End(ctx, err) }()
	o := new(commit.Outgoing)
	if err := en.commits.Encode(o, to, m, envelope.Extras{Parent: d.stored.ID, Carrier: en.Telemetry.Inject(ctx), Answers: answers}, true); err != nil {
		return commit.SendError(to, err)
	}
	if op != nil {
		op.SetID(o.ID())
	}
	return commit.SendError(to, d.addOnAck(ctx, o))
}

// addOnAck has the commit that acknowledges d store all of sends too.
func (d *Delivery) addOnAck(ctx context.Context, sends ...*commit.Outgoing) error {
	s := d.source()
	for _, o := range sends {
		if err := s.engine.commits.CheckFormat(ctx, o); err != nil {
			return err
		}
		o.Via = s.queue.Destination
		s.engine.commits.LearnFanOut(ctx, o)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.decided {
		return fmt.Errorf("%w: its handler has returned", ErrMovedOn)
	}
	size := d.onAckSize
	for _, o := range sends {
		size.AddSend(o, s.engine.commits.FanOut(o))
	}
	if err := size.Check(); err != nil {
		return err
	}
	d.onAck, d.onAckSize = append(d.onAck, sends...), size
	return nil
}

func (d *Delivery) Reply(ctx context.Context, m *message.Message) error {
	to, correlationID, direct := d.replyAddress()
	switch {
	case to.IsZero():
		return fmt.Errorf("cannot reply to message %v: it has no ReplyTo", d.stored.ID)
	case m == nil:
		return errors.New("cannot reply: message is nil")
	}
	if err := d.source().engine.About.Require(transports.Replies); err != nil {
		return err
	}
	reply := *m
	reply.CorrelationID = cmp.Or(m.CorrelationID, correlationID)
	return d.sendOnAck(ctx, to, &reply, direct)
}

// replyAddress decodes the message afresh, since a handler may have changed its own. direct says that Request sent it.
func (d *Delivery) replyAddress() (to message.Destination, correlationID string, direct bool) {
	var m message.Message
	extras, err := envelope.DecodeHead(d.stored.Head, d.source().queue.Destination, &m)
	if err != nil {
		return to, "", false
	}
	return m.ReplyTo, cmp.Or(m.CorrelationID, d.stored.ID.String()), extras.Request
}
