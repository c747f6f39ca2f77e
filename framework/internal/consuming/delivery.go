package consuming

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/groups"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Delivery is one held message, from its fetch until its outcome is stored. It is also its handler's context.
// Allocating these is much of what a message costs, so what few messages have is behind a pointer,
// and the whole stays within 512 bytes.
type Delivery struct {
	stored transports.Stored
	// state is never changed in place, since new messages share theirs.
	state   *envelope.State
	Message *message.Message
	// traced has the trace context that it came with, or is nil.
	traced     context.Context
	membership *membership
	group      *callGroup
	startOrder *startOrder

	sequence     uint64
	fetchedAt    time.Duration
	runningSince atomic.Int64 // a monotonic time, while a handler or a receiver's caller has it
	loggedSlow   atomic.Bool
	inLine       atomic.Bool // it waits for its startOrder
	traceID      atomic.Pointer[trace.TraceID]
	// own is made when its context is first waited on, or is aborted.
	own atomic.Pointer[ownContext]
	// gone says that the source no longer holds it.
	aborted, gone atomic.Bool
	// call has the messages of the batch that it is in.
	call                atomic.Pointer[[]scope.Delivery]
	progress            atomic.Pointer[[2]atomic.Int64] // done, and total
	previous, following *Delivery                       // in the source's holdings

	// mu guards the rest until decided is set. From then on only whoever set it writes them.
	mu        sync.Mutex
	details   *journal.Details
	partOf    *groups.Ref
	onAck     []*commit.Outgoing
	onAckSize commit.BatchSize
	verdict
}

// callGroup is the messages of one batch call that a global limit let through.
type callGroup struct {
	scope.Group
	unfinished atomic.Int32
}

// startOrder keeps a batching handler in order, though its messages reach it on many goroutines.
type startOrder struct {
	from, to chan struct{}
	passed   sync.Once
}

func (d *Delivery) source() *Source { return d.membership.source }

var errDamaged = errors.New("the stored entry is not a message of this framework")

var stateOfNew envelope.State

func (d *Delivery) decodeState() error {
	if len(d.stored.State) == 0 {
		return nil
	}
	state, err := envelope.DecodeState(d.stored.State)
	d.state = &state
	return err
}

// decode makes the message. That is left to whoever needs it, so that the one goroutine that fetches is soon free.
func (d *Delivery) decode() error {
	if d.stored.Damaged {
		return errDamaged
	}
	s, m := d.source(), new(message.Message)
	extras, err := codec.Decode(m, &d.stored.Entry, s.queue.Destination)
	if err != nil {
		return err
	}
	m.Attempt, m.Redelivered = d.state.Attempts+1, d.state.Redelivered
	var traced context.Context
	var origin trace.TraceID
	if len(extras.Carrier) > 0 {
		traced = s.telemetry.Extract(d, extras.Carrier)
		origin = trace.SpanContextFromContext(traced).TraceID()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.decided {
		return ErrMovedOn
	}
	if !extras.GroupHome.IsZero() {
		d.partOf = new(groups.RefOf(extras))
	}
	d.Message, d.traced, d.details = m, traced, codec.DetailsOf(m, extras, origin, s.queue)
	return nil
}

// tracedContext is d, with the trace context that it came with.
func (d *Delivery) tracedContext() context.Context {
	if d.traced == nil {
		return d
	}
	return d.traced
}

func (d *Delivery) carried() telemetry.Carried {
	return telemetry.Carried{Message: d.Message, Origin: trace.SpanContextFromContext(d.tracedContext())}
}

func (d *Delivery) expired() bool {
	return d.stored.Expires != 0 && d.stored.Expires <= d.source().engine.Store.Now().UnixMilli()
}

// moreDetails gives the details to add to. The caller holds mu, or has decided.
func (d *Delivery) moreDetails() *journal.Details {
	if d.details == nil {
		d.details = &journal.Details{}
	}
	return d.details
}

// noteTrace remembers the trace that the handler runs in: for its logs, and for the journal if the message came with none.
func (d *Delivery) noteTrace(ctx context.Context) {
	span := trace.SpanContextFromContext(ctx)
	if !span.HasTraceID() {
		return
	}
	id := new(span.TraceID())
	d.traceID.Store(id)
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.decided && d.moreDetails().TraceID == [16]byte{} {
		d.details.TraceID = *id
	}
}

func (d *Delivery) link(sends []*commit.Outgoing) {
	details := d.moreDetails()
	for _, o := range sends[:min(len(sends), journal.MaxEffects-len(details.Effects))] {
		if id := cmp.Or(o.FirstID, o.Entry.ID); id != (transports.ID{}) && id != d.stored.ID && !role.IsOwn(o.Target) {
			details.Effects = append(details.Effects, id)
		}
	}
}
