package consuming

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// Past a deadline, each remaining step of stopping gets a moment. With StopGrace twice, they stay under 1.5 s.
const (
	// cancelGrace is how long a handler has to return once it is cancelled.
	cancelGrace = 300 * time.Millisecond
	// SettleGrace is how long the last outcomes may take.
	SettleGrace = 600 * time.Millisecond
)

var errShutdown = fmt.Errorf("the shutdown deadline passed: %w", context.Canceled)

// Drain waits for the handlers, and reports how many it had to cancel.
func (en *Engine) Drain(ctx context.Context) (cancelled int) {
	return en.drain(ctx, en.allRunners(), en.Handling.Cancel)
}

func (en *Engine) drain(ctx context.Context, runners []*runner, cancelHandlers context.CancelCauseFunc) (cancelled int) {
	defer cancelHandlers(errShutdown)
	var finished []<-chan struct{}
	for _, r := range runners {
		finished = append(finished, r.stop())
	}
	en.suspects.handBackWaiting(runners)
	all := func(ctx context.Context) bool {
		return !slices.ContainsFunc(finished, func(done <-chan struct{}) bool { return !wait.For(ctx, done) })
	}
	if all(ctx) {
		return 0
	}
	for _, r := range runners {
		cancelled += r.source.activity().running
	}
	cancelHandlers(errShutdown)
	grace, cancel := context.WithTimeout(context.Background(), cancelGrace)
	defer cancel()
	all(grace)
	return cancelled
}

// SettleAll hands back all that is still held, waits for every outcome to be stored, and reports how many were not.
func (en *Engine) SettleAll(ctx context.Context) (unsettled int) {
	settle := func(own bool) {
		sources := slices.DeleteFunc(en.members.all(), func(s *Source) bool { return role.IsOwn(s.queue) != own })
		for _, s := range sources {
			s.handBackAll()
		}
		for _, s := range sources {
			unsettled += s.waitSettled(ctx)
		}
	}
	wait.For(ctx, en.Fetching.Ended())
	wait.For(ctx, en.Handling.Ended())
	settle(false)
	en.finishOwnQueues(ctx, func(transports.Queue) bool { return true })
	en.Forwarding.Cancel(transports.ErrClosed)
	wait.For(ctx, en.Forwarding.Ended())
	settle(true)
	return unsettled
}

// CloseAll leaves every queue, and counts the non-durable subscriptions that could not be deleted.
func (en *Engine) CloseAll(ctx context.Context) (undeleted int) {
	undeleted = en.closeSources(ctx, en.members.all()...)
	// A binding that is closing by itself still needs the store.
	for backoff := (wait.Backoff{Max: 10 * time.Millisecond}); en.leaving.Load() > 0 && backoff.Pause(ctx); {
		continue
	}
	return undeleted
}

// RunStopHooks runs what handlers have asked to be run after their drain.
func (en *Engine) RunStopHooks(ctx context.Context) (errs []error) {
	for _, s := range slices.Backward(en.members.all()) {
		errs = append(errs, s.runStopHooks(ctx))
	}
	return errs
}

func (s *Source) runStopHooks(ctx context.Context) error {
	s.mu.Lock()
	hooks := s.onStop
	s.onStop = nil
	s.mu.Unlock()
	return client.RunHooks(ctx, hooks)
}

// Retire takes one handler's source through the steps of a shutdown, while the others go on.
func (en *Engine) Retire(ctx context.Context, s *Source) (cancelled, unsettled, undeleted int, err error) {
	own := slices.DeleteFunc(slices.Clone(en.allRunners()), func(r *runner) bool { return r.source != s })
	s.stopFetching(transports.ErrClosed)
	cancelled = en.drain(ctx, own, s.stopHandling)

	settling, cancel := wait.PastEnd(ctx, SettleGrace, en.Lease)
	defer cancel()
	for _, r := range own {
		wait.For(settling, r.fed)
	}
	s.handBackAll()
	unsettled = s.waitSettled(settling)
	// What served only this handler goes with it.
	en.mu.Lock()
	s.retired = true
	others := en.unretired()
	en.mu.Unlock()
	leaving := en.finishOwnQueues(settling, func(q transports.Queue) bool {
		serves := func(s *Source) bool {
			return q == role.NoticesOf(s.queue) || q == role.OutboxOf(s.queue.Destination) || q == role.GroupsOf(s.queue.Destination)
		}
		return serves(s) && !slices.ContainsFunc(others, serves)
	})
	for _, own := range leaving {
		own.handBackAll()
		unsettled += own.waitSettled(settling)
	}

	stopping, cancel := wait.PastEnd(ctx, 2*StopGrace, en.Lease)
	defer cancel()
	err = s.runStopHooks(stopping)
	undeleted = en.closeSources(stopping, append(leaving, s)...)
	en.mu.Lock()
	defer en.mu.Unlock()
	en.runners = slices.DeleteFunc(slices.Clone(en.runners), func(r *runner) bool { return r.source == s })
	if en.Fetching.Ctx.Err() == nil { // a source that came meanwhile may have counted on what has just stopped
		stranger := func(other *Source) bool { return other.queue.Destination != s.queue.Destination }
		en.takeNotices(slices.DeleteFunc(en.unretired(), stranger))
		for _, r := range en.runners {
			if !r.source.retired && !stranger(r.source) {
				en.forwardFor(r.source)
			}
		}
	}
	return cancelled, unsettled, undeleted, err
}

// unretired gives the sources that the framework's own queues are served for. The caller holds mu.
func (en *Engine) unretired() []*Source {
	return slices.DeleteFunc(en.members.all(), func(s *Source) bool { return s.retired || role.IsOwn(s.queue) })
}
