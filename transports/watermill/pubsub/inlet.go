package pubsub

import (
	"context"
	"fmt"
	"sync"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

// ackGrace is how long a subscriber gets to pass on its last acknowledgements before it is cancelled.
const ackGrace = time.Second

// inlet gathers the messages of one topic from several subscriptions, its lanes.
type inlet struct {
	backend    *backend
	subscriber wm.Subscriber
	topic      string
	most       int
	life       context.Context
	end        context.CancelFunc

	mu      sync.Mutex
	lanes   []*lane
	busy    int // lanes with a message that is not settled
	waiting []*ticket
	outlets map[*outlet]bool
	closed  bool
}

type lane struct {
	unsettled int
	// lastAcked is the context of the message acknowledged last. A subscriber ends it once it has passed that on.
	lastAcked context.Context
}

// outlet is one consumer's use of an inlet.
type outlet struct {
	*inlet
	wake  func()
	owner bool
	taken map[*ticket]struct{}
}

type ticket struct {
	message *wm.Message
	lane    *lane
	outlet  *outlet
}

func (b *backend) openInlet(subscriber wm.Subscriber, topic string, first, most int) (*inlet, error) {
	in := &inlet{backend: b, subscriber: subscriber, topic: topic, most: most, outlets: map[*outlet]bool{}}
	in.life, in.end = context.WithCancel(b.life)
	messages, err := in.subscribe()
	if err != nil {
		in.end()
		return nil, fmt.Errorf("subscribe to topic %q: %w", topic, err)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.addLane(messages)
	for range first - 1 {
		in.addLane(nil)
	}
	return in, nil
}

func (in *inlet) subscribe() (<-chan *wm.Message, error) {
	in.backend.subscribing.RLock()
	defer in.backend.subscribing.RUnlock()
	if err := in.life.Err(); err != nil {
		return nil, err
	}
	return in.subscriber.Subscribe(in.life, in.topic)
}

// addLane needs mu to be held. With no messages, the lane subscribes by itself.
func (in *inlet) addLane(messages <-chan *wm.Message) {
	l := &lane{}
	in.lanes = append(in.lanes, l)
	in.backend.lanes.Go(func() {
		for failures := 0; in.life.Err() == nil || messages != nil; messages = nil {
			var err error
			if messages == nil {
				messages, err = in.subscribe()
			}
			if err == nil && in.pump(l, messages) {
				failures = 0
			}
			if failures++; failures == 1 && in.life.Err() == nil {
				in.backend.log.Warn("a Watermill subscription has ended; subscribing again", "topic", in.topic, "error", err)
			}
			core.Sleep(in.life, core.Pause(failures))
		}
	})
}

// pump reads until the subscriber closes the channel, and reports whether any message came.
func (in *inlet) pump(l *lane, messages <-chan *wm.Message) (received bool) {
	for w := range messages {
		received = true
		in.mu.Lock()
		if in.closed {
			w.Nack()
		} else {
			if l.unsettled++; l.unsettled == 1 {
				in.busy++
			}
			if in.waiting = append(in.waiting, &ticket{message: w, lane: l}); len(in.waiting) == 1 {
				for o := range in.outlets {
					o.wake()
				}
			}
		}
		in.mu.Unlock()
	}
	return received
}

func (in *inlet) attach(wake func(), owner bool) *outlet {
	o := &outlet{inlet: in, wake: wake, owner: owner, taken: map[*ticket]struct{}{}}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.outlets[o] = true
	return o
}

func (in *inlet) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, ackGrace)
	defer cancel()
	var acks []context.Context
	in.mu.Lock()
	for _, l := range in.lanes {
		if l.lastAcked != nil && l.lastAcked.Done() != nil {
			acks = append(acks, l.lastAcked)
		}
	}
	in.mu.Unlock()
	for _, acked := range acks {
		select {
		case <-acked.Done():
		case <-ctx.Done():
		}
	}
	in.end()
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, t := range in.waiting {
		t.message.Nack()
	}
	in.waiting, in.closed = nil, true
}

func (o *outlet) Take(limit int) []core.Arrival {
	o.mu.Lock()
	defer o.mu.Unlock()
	arrivals := make([]core.Arrival, min(limit, len(o.waiting)))
	for i := range arrivals {
		t := o.waiting[i]
		t.outlet, o.taken[t], o.waiting[i] = o, struct{}{}, nil
		arrivals[i] = core.Arrival{Message: t.message, Handle: t}
	}
	o.waiting = o.waiting[len(arrivals):]
	if lanes := len(o.lanes); o.busy == lanes && !o.closed {
		for range min(limit-len(arrivals), lanes, o.most-lanes) {
			o.addLane(nil)
		}
	}
	return arrivals
}

// CatchUp has nothing to wait for, since what a lane brings stays until the next Take.
func (*outlet) CatchUp(context.Context) {}

func (o *outlet) Close(ctx context.Context) {
	if o.owner {
		o.close(ctx)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.outlets, o)
	for t := range o.taken {
		t.settled()
		t.message.Nack()
	}
}

// settled needs the inlet's mu to be held.
func (t *ticket) settled() {
	o := t.outlet
	if _, taken := o.taken[t]; !taken {
		return
	}
	delete(o.taken, t)
	if t.lane.unsettled--; t.lane.unsettled == 0 {
		o.busy--
	}
}

func (t *ticket) Ack() {
	t.outlet.mu.Lock()
	t.settled()
	t.lane.lastAcked = t.message.Context()
	t.outlet.mu.Unlock()
	t.message.Ack()
}

func (t *ticket) Return() {
	t.outlet.mu.Lock()
	t.settled()
	t.outlet.mu.Unlock()
	t.message.Nack()
}
