package watermillbridge

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/watermill/convert"
)

// Publisher is a Watermill Publisher that sends through an App.
//
// What is published to a topic with no subscriber is kept, however long, for the consumer groups that come first.
// It is let go about a minute after the first of them has subscribed.
type Publisher struct {
	app     *framework.App
	closed  atomic.Bool
	checked topicChecks
}

var _ wm.Publisher = (*Publisher)(nil)

// NewPublisher makes a Publisher. The App needs no Start.
func NewPublisher(app *framework.App) *Publisher { return &Publisher{app: app} }

// Publish returns once all messages are stored, in order; it stores all or none. The first message's context bounds
// the call and gives the trace.
func (p *Publisher) Publish(topic string, messages ...*wm.Message) error {
	switch {
	case p.closed.Load():
		return fmt.Errorf("publish: the publisher has %w", framework.ErrClosed)
	case len(messages) == 0:
		return nil
	case slices.Contains(messages, nil):
		return errors.New("publish: a message is nil")
	}
	ctx, to := messages[0].Context(), message.Topic(Name(topic))
	if err := p.checked.ensure(ctx, p.app, to); err != nil {
		return fmt.Errorf("publish to %.220q: %w", topic, err)
	}
	converted := make([]*message.Message, len(messages))
	for i, w := range messages {
		converted[i] = new(message.Message)
		convert.FromWatermill(w, converted[i])
	}
	_, err := p.app.SendBatch(ctx, to, converted)
	return err
}

// Close refuses further messages, and leaves the App open.
func (p *Publisher) Close() error {
	p.closed.Store(true)
	return nil
}
