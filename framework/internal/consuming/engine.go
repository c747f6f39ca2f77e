// Package consuming takes messages, runs their handlers, and stores the outcomes.
package consuming

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/gather"
	"github.com/onmessage/onmessage/framework/internal/janitor"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// ErrMovedOn marks an outcome that came too late.
var ErrMovedOn = errors.New("the message has moved on")

// StopGrace is how long a step of leaving may take when its time is up.
const StopGrace = 250 * time.Millisecond

// Engine takes an App's messages from the store, runs them, and stores their outcomes.
type Engine struct {
	*client.Client
	commits   *commit.Committer
	catalogue *catalogue.Catalogue
	Janitor   *janitor.Janitor

	members   roster
	suspects  suspects
	watch     watch
	replies   replies
	ownQueues ownQueues
	gatherers client.PerShard[gatherers]
	onDead    atomic.Pointer[deadLetterFunc]
	// leaving counts the calls of closeSources under way.
	leaving atomic.Int32

	mu      sync.Mutex
	runners []*runner
}

// New makes an engine, and the janitor that tidies for it.
func New(catalogue *catalogue.Catalogue) *Engine {
	en := &Engine{Client: catalogue.Client, commits: catalogue.Commits, catalogue: catalogue}
	en.Janitor = janitor.New(catalogue, func(ctx context.Context) error { return en.subscribe(ctx, en.members.all(), false) }, en.ServeOrphan)
	en.members.beatNow, en.members.takeover, en.replies.opening = wait.NewSignal(), wait.NewMutex(), wait.NewMutex()
	en.watch.holding = wait.NewSignal()
	return en
}

// gatherers share the round trips of all sources of one shard.
type gatherers struct {
	engine *Engine
	// stalled has the verdicts that the store has turned down.
	settles, stalled *gather.Gatherer[*Delivery]
	loads            *gather.Gatherer[*bodyLoad]
}

func (en *Engine) gatherersOf(shard transports.Shard) *gatherers {
	return en.gatherers.Of(en.Client, shard, func() *gatherers {
		g := &gatherers{engine: en}
		// One at a time, so that what a binding sends on acknowledgement keeps its order.
		g.settles = gather.New(1, commit.MaxWeight, (*Delivery).weight, g.flushSettles)
		g.stalled = gather.New(1, commit.MaxWeight, (*Delivery).weight, g.flushStalled)
		g.loads = gather.New(loadsInFlight, client.BodyBytes, (*bodyLoad).weight, en.flushLoads)
		return g
	})
}

// RunHandler has h handle the messages of a source that is open, inside middleware, the first outermost.
func (en *Engine) RunHandler(s *Source, h handlers.Handler, middleware []handlers.Middleware) {
	r := newRunner(s, h, middleware)
	en.mu.Lock()
	en.runners = append(en.runners, r)
	en.mu.Unlock()
	en.Fetching.Go(func(context.Context) { r.feed(s.fetching) })
	en.forwardFor(s)
}

// forwardFor serves a handler's outbox from the start, to take over at once from a forwarder that dies.
func (en *Engine) forwardFor(s *Source) {
	if en.UsesOutboxes() && !s.queue.Temporary() {
		en.Forward(role.OutboxOf(s.queue.Destination))
	}
}

func (en *Engine) allRunners() []*runner {
	en.mu.Lock()
	defer en.mu.Unlock()
	return slices.Clip(en.runners)
}
