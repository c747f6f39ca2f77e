package watermillbridge

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Watermill programs may publish before anyone has subscribed, where a topic would drop the message. So the bridge
// gives such a topic a retention, which new subscriptions catch up on, and ends it when it has done its job.
// It knows its own retentions by these two values, and leaves any other alone.
const (
	keepUntilSubscribed = 100 * 365 * 24 * time.Hour
	// keepNoMore holds on to what was retained before, while only subscribers with no group listen.
	keepNoMore = time.Millisecond
)

// groupsGather is how long after the first consumer group the others may come and still get the early messages.
var groupsGather = time.Minute

// adjustRetention brings a topic's retention in line with who subscribes to it, and reports whether a group does.
// hadGroup says that one did at least groupsGather ago.
func adjustRetention(ctx context.Context, app *framework.App, topic message.Destination, hadGroup bool) (hasGroup bool, err error) {
	if !app.Store().Features.Has(transports.Routing | transports.Administration) {
		return false, nil
	}
	admin := app.Admin()
	subscriptions, err := admin.Subscriptions(ctx, topic)
	if err != nil {
		return false, err
	}
	hasGroup = slices.ContainsFunc(subscriptions, func(q framework.Target) bool { return !q.Temporary() })
	if hasGroup && !hadGroup {
		return true, nil
	}
	retentions, err := admin.Retentions(ctx)
	if err != nil {
		return false, err
	}
	var current, wanted time.Duration
	for _, r := range retentions {
		if r.Topic == topic && (r.For == keepUntilSubscribed || r.For == keepNoMore) {
			current = r.For
		} else if r.Topic.Matches(topic) {
			return hasGroup, nil
		}
	}
	switch {
	case len(subscriptions) == 0:
		wanted = keepUntilSubscribed
	case !hasGroup && current != 0:
		wanted = keepNoMore
	}
	if wanted == current {
		return hasGroup, nil
	}
	return hasGroup, admin.Create(ctx, framework.Target{Destination: topic}, framework.CreateOptions{Retain: &wanted})
}

// topicChecks has a publisher adjust the retention of each topic at its first use, and then once in groupsGather.
type topicChecks struct {
	mu     sync.Mutex
	topics map[message.Destination]*topicCheck
	swept  time.Time
}

type topicCheck struct {
	// turn is held during a check, so that no message overtakes the first.
	turn     chan struct{}
	at       time.Time
	hadGroup bool
}

func (c *topicChecks) ensure(ctx context.Context, app *framework.App, topic message.Destination) error {
	check, due := c.lookUp(topic)
	if !due {
		return nil
	}
	if err := topic.Validate(); err != nil {
		return err
	}
	select {
	case check.turn <- struct{}{}:
		defer func() { <-check.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, due = c.lookUp(topic); !due {
		return nil
	}
	hasGroup, err := adjustRetention(ctx, app, topic, check.hadGroup)
	c.mu.Lock()
	defer c.mu.Unlock()
	// After one good check, the send should wait for a store that is away, as it would without this one.
	if err != nil && check.at.IsZero() {
		return err
	}
	check.at, check.hadGroup = time.Now(), hasGroup
	return nil
}

func (c *topicChecks) lookUp(topic message.Destination) (check *topicCheck, due bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if check = c.topics[topic]; check != nil {
		return check, now.Sub(check.at) >= groupsGather
	}
	if now.Sub(c.swept) >= groupsGather {
		used := map[message.Destination]*topicCheck{}
		for topic, check := range c.topics {
			if now.Sub(check.at) < 2*groupsGather {
				used[topic] = check
			}
		}
		c.topics, c.swept = used, now
	}
	check = &topicCheck{turn: make(chan struct{}, 1)}
	c.topics[topic] = check
	return check, true
}
