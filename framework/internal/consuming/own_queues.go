package consuming

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// ownQueues are the framework's own queues that this App takes from, such as outboxes and notices of dead letters.
type ownQueues struct {
	mu     sync.Mutex
	served map[transports.Queue]*served
}

type served struct {
	source *Source
	stop   context.CancelFunc
	done   chan struct{}
}

// serveOwnQueue makes sure that this App gives a queue's messages to handle, up to size at a time. handle settles them.
// It goes on after the App's handlers have stopped.
func (en *Engine) serveOwnQueue(b Binding, size int, handle func(context.Context, []*Delivery)) {
	own := &en.ownQueues
	own.mu.Lock()
	defer own.mu.Unlock()
	if known := own.served[b.Queue]; known != nil {
		known.source.refetch.Raise()
		return
	}
	if own.served == nil {
		own.served = map[transports.Queue]*served{}
	}
	own.served[b.Queue] = en.serve(en.Forwarding, b, size, handle)
}

func (en *Engine) serve(stage *client.Stage, b Binding, size int, handle func(context.Context, []*Delivery)) *served {
	s, done := en.NewSource(b), make(chan struct{})
	ctx, stop := context.WithCancel(stage.Ctx)
	stage.Go(func(context.Context) {
		defer close(done)
		if !en.persist(ctx, b.Queue, func() error { return en.Open(ctx, s) }) {
			return
		}
		for ctx.Err() == nil {
			if deliveries, _ := s.next(ctx, ctx, func() int { return size }, nil); len(deliveries) > 0 {
				handle(ctx, deliveries)
			}
		}
	})
	return &served{s, stop, done}
}

// ServeOrphan has this App serve a queue that any App can, and that may have none.
func (en *Engine) ServeOrphan(q transports.Queue) {
	if q.Subscription == role.GroupsName {
		en.serveGroups(q)
	} else {
		en.Forward(q)
	}
}

// NoteAppend follows up on what this App has stored.
func (en *Engine) NoteAppend(appended *transports.Append) {
	if len(appended.Queues) == 1 && appended.Queues[0].Subscription == role.GroupsName {
		en.serveGroups(appended.Queues[0])
	}
	en.Janitor.NoteAppend(appended)
}

// persist repeats try until it succeeds, and reports false if ctx ended first.
func (en *Engine) persist(ctx context.Context, q transports.Queue, try func() error) bool {
	return nil == wait.Retry(ctx, func(err error) bool {
		if ctx.Err() == nil {
			en.Warnings.Trouble("work on one of the framework's own queues failed; trying again", "queue", q.String(), "error", err)
		}
		return true
	}, try)
}

// finishOwnQueues lets this App finish what its last outcomes put in them, and stops. Hooks are waited for until
// ctx ends, unless another App is there to run them. The others get a second, since any App can serve them.
// It gives the sources that are left to close.
func (en *Engine) finishOwnQueues(ctx context.Context, which func(transports.Queue) bool) (stopped []*Source) {
	own := &en.ownQueues
	own.mu.Lock()
	queues := slices.DeleteFunc(slices.Collect(maps.Keys(own.served)), func(q transports.Queue) bool { return !which(q) })
	own.mu.Unlock()
	began := wait.Monotonic()
	for backoff := (wait.Backoff{Max: 50 * time.Millisecond}); len(queues) > 0 && backoff.Pause(ctx); {
		early := wait.Monotonic()-began < time.Second
		stats, err := en.Inspector.Stats(ctx, queues)
		unfinished := err != nil && early
		for i, s := range stats {
			if role.IsForAnyApp(queues[i]) {
				unfinished = unfinished || early && s.Ready+s.Running > 0
			} else {
				unfinished = unfinished || s.Ready > 0 && (early || len(s.Members) < 2)
			}
		}
		if !unfinished {
			break
		}
	}
	for _, q := range queues {
		own.mu.Lock()
		s := own.served[q]
		delete(own.served, q)
		own.mu.Unlock()
		if s != nil {
			if s.stop(); wait.For(ctx, s.done) && s.source.membership.Load() != nil {
				stopped = append(stopped, s.source)
			}
		}
	}
	return stopped
}

// ServeAlarms gives ring the messages of one of the framework's own queues as they fall due, for as long as the App
// fetches. ring gives the time at which each is due again, or 0 to remove it.
func (en *Engine) ServeAlarms(b Binding, ring func(context.Context, []*transports.Stored) (dues []int64)) {
	en.serve(en.Fetching, b, maxFetch/2, func(ctx context.Context, deliveries []*Delivery) {
		alarms, dues := make([]*transports.Stored, len(deliveries)), map[*Delivery]int64{}
		for i, d := range deliveries {
			alarms[i] = new(d.stored)
		}
		for i, due := range ring(ctx, alarms) {
			dues[deliveries[i]] = due
		}
		_ = settleTogether(ctx, deliveries, func(d *Delivery) bool {
			if dues[d] == 0 {
				return d.decide(transports.Remove, 0)
			}
			decided := d.decide(transports.Release, 0)
			if decided {
				d.due = dues[d]
			}
			return decided
		})
	})
}
