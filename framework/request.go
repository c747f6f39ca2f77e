package framework

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/consuming"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// ErrRepeatedRequest marks a request that was dropped as a duplicate.
var ErrRepeatedRequest = errors.New("its DedupKey or UniqueKey is taken")

// ReplyError is what Request returns when its message became a dead letter.
type ReplyError struct {
	// Text is the text of the handler's last error.
	Text string
}

func (e *ReplyError) Error() string { return "the request failed: " + e.Text }

// Request sends m and waits for the first reply. ctx's deadline becomes the message's expiry. If the message
// becomes a dead letter, Request returns a *ReplyError at once. A reply that comes too late is dropped.
func (a *App) Request(ctx context.Context, to message.Destination, m *message.Message) (*message.Message, error) {
	if err := errors.Join(to.Validate(), a.client.About.Require(transports.Replies)); err != nil {
		return nil, err
	}
	if m == nil {
		return nil, commit.SendError(to, errors.New("message is nil"))
	}
	request := *m
	var err error
	if request.ReplyTo, err = a.consumers.ReplyQueue(ctx); err != nil {
		return nil, fmt.Errorf("request: %w", err)
	}
	if deadline, ok := ctx.Deadline(); ok && a.client.About.Features.Has(transports.Expiry) {
		if expires := a.client.Store.Now().Add(time.Until(deadline)); request.ExpiresAt.IsZero() || expires.Before(request.ExpiresAt) {
			request.ExpiresAt = expires
		}
	}
	defer a.consumers.DuringRequest(ctx)()
	answer := make(chan consuming.Reply, 1)
	forget, err := a.sendRequest(ctx, to, &request, answer)
	defer forget()
	if err != nil {
		return nil, commit.SendError(to, err)
	}
	select {
	case r := <-answer:
		if r.Failed {
			return nil, &ReplyError{r.Message.Text()}
		}
		return r.Message, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-a.client.Handling.Ctx.Done():
		return nil, fmt.Errorf("request: %w", ErrClosed)
	}
}

func (a *App) sendRequest(ctx context.Context, to message.Destination, m *message.Message, answer chan consuming.Reply) (forget func(), err error) {
	ctx, op := a.client.Telemetry.StartSend(ctx, to, 1)
	defer func() { op.End(ctx, err) }()
	extras := a.envelopeFor(ctx)
	extras.Request = true
	r := a.sender.NewRequest(1)
	defer a.sender.Recycle(r)
	o := r.Sends[0]
	if err := a.commits.Encode(o, to, m, extras, false); err != nil {
		return func() {}, err
	}
	op.SetID(o.ID())
	forget = a.consumers.ExpectReply(answer, o.ID(), m.CorrelationID)
	if err = a.deliver(ctx, r); err == nil && o.FirstID != (transports.ID{}) {
		err = fmt.Errorf("%w by message %v, so it was dropped and will get no reply", ErrRepeatedRequest, o.FirstID)
	} else if err == nil && o.Unrouted {
		err = fmt.Errorf("%w: no subscription matches the request, so it was dropped", ErrNotFound)
	}
	return forget, err
}
