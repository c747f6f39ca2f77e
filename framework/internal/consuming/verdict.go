package consuming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// A message whose type a worker does not know comes again after a wait that grows by a second each time.
const (
	maxDeferrals    = 80
	maxDeferralWait = time.Minute
)

// verdict is what becomes of a delivery.
type verdict struct {
	decided bool
	// isTheSuspect says that a Receiver gave it the suspects' turn, which it keeps until its outcome is stored.
	isTheSuspect bool
	outcome      transports.Outcome
	// event is 0 for a message that goes back untouched.
	event       journal.Kind
	began, took time.Duration
	newState    []byte
	due         int64
	// holdUntil, if not 0, stops the message's tenant.
	holdUntil int64
	// done, if not nil, is told when the verdict has been stored, or why it never will be.
	done chan error
}

// decide claims the right to give the verdict, which only the first caller gets.
func (d *Delivery) decide(outcome transports.Outcome, event journal.Kind) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.decided {
		return false
	}
	d.decided, d.outcome, d.event = true, outcome, event
	if d.began = time.Duration(d.runningSince.Swap(0)); d.began != 0 {
		d.took = wait.Monotonic() - d.began
	}
	if outcome != transports.Ack {
		d.onAck, d.onAckSize = nil, commit.BatchSize{}
	} else if len(d.onAck) > 0 {
		d.link(d.onAck)
	}
	return true
}

// submit queues the verdict for the next commit.
func (d *Delivery) submit() { d.source().gatherers.settles.Add(d) }

// conclude turns what a handler returned into the verdict. It reports false if there already is one.
func (d *Delivery) conclude(err error, done chan error) bool {
	var decided bool
	switch snooze, snoozed := errors.AsType[*handlers.SnoozeError](err); {
	case err == nil:
		decided = d.decide(transports.Ack, journal.Acked)
	case d.Err() != nil:
		// Shutdown or a lost lease cancelled it, so the failure is not the message's.
		decided = d.interrupt()
	case snoozed:
		if decided = d.decide(transports.Release, journal.Snoozed); decided {
			d.comeBack(d.stateAfterReturn(), snooze.For)
		}
	case d.state.Deferrals < maxDeferrals && errors.Is(err, scope.ErrUnknownType) && !isPermanent(err):
		if decided = d.decide(transports.Release, journal.Snoozed); decided {
			state := d.stateAfterReturn()
			state.Deferrals++
			d.comeBack(state, min(time.Duration(state.Deferrals)*time.Second, maxDeferralWait))
			d.moreDetails().Error = err.Error()
			d.logFailure(slog.LevelWarn, "the message waits for a worker that knows its type", envelope.Failure{Error: err.Error()})
		}
	default:
		if decided = d.decide(transports.Release, journal.Failed); decided {
			d.fail(err)
		}
	}
	if decided {
		d.done = done
		d.submit()
	}
	return decided
}

// stateAfterReturn clears the suspicion of crashes, since the handler came back.
func (d *Delivery) stateAfterReturn() envelope.State {
	state := *d.state
	state.Crashes, state.Started, state.Redelivered, state.Failures = 0, false, true, slices.Clone(state.Failures)
	return state
}

func isPermanent(err error) bool {
	_, permanent := errors.AsType[*handlers.PermanentError](err)
	return permanent
}

func (d *Delivery) comeBack(state envelope.State, delay time.Duration) {
	// It has a due time even with no wait, so that it takes turns with new messages. Without one it would go ahead of them.
	if d.newState, d.due = state.Encode(), d.source().engine.Store.Now().UnixMilli(); delay > 0 {
		d.due = codec.StoreMillis(d.source().engine.Store.Now().Add(delay))
		d.moreDetails().Due = d.due
	}
}

func (d *Delivery) fail(err error) {
	s, state := d.source(), d.stateAfterReturn()
	state.Attempts++
	b := &s.binding
	delay, outOfTime := b.backoff(state.Attempts), false
	if b.RetryFor > 0 {
		now := s.engine.Store.Now()
		state.FailingSince = cmp.Or(state.FailingSince, now.UnixMilli())
		left := time.UnixMilli(state.FailingSince).Add(b.RetryFor).Sub(now)
		delay, outOfTime = min(delay, left), left <= 0
	}
	if retry, ok := errors.AsType[*handlers.RetryError](err); ok {
		if delay = retry.After; retry.HoldTenant {
			d.holdTenant(delay)
		}
	}
	if isPermanent(err) || outOfTime || b.MaxAttempts >= 0 && state.Attempts >= b.MaxAttempts {
		d.bury(state, err)
		return
	}
	failure := d.record(&state, err)
	if d.comeBack(state, delay); errors.Is(err, scope.ErrNacked) {
		d.due = 0
	}
	d.logFailure(slog.LevelWarn, "handler failed; the message will be retried", failure, slog.Duration("retry_in", delay.Round(time.Millisecond)))
}

// bury makes a decided delivery a dead letter, and tells whoever waits for its reply.
func (d *Delivery) bury(state envelope.State, cause error) {
	failure := d.record(&state, cause)
	d.outcome, d.event, d.newState = transports.Bury, journal.Dead, state.Encode()
	d.logFailure(slog.LevelError, "the message is now a dead letter", failure)

	s := d.source()
	if to, correlationID, direct := d.replyAddress(); (transports.Queue{Destination: to}).Temporary() {
		o, reply := new(commit.Outgoing), message.Text(failure.Error)
		reply.CorrelationID = correlationID
		if s.engine.commits.Encode(o, to, reply, envelope.Extras{Parent: d.stored.ID, Answers: direct, Failure: true}, true) == nil {
			o.Via = s.queue.Destination
			d.onAck = []*commit.Outgoing{o}
		}
	}
	d.notifyHooks()
}

func (d *Delivery) record(state *envelope.State, err error) envelope.Failure {
	en := d.source().engine
	failure := envelope.Failure{At: en.Store.Now(), Attempt: state.Attempts, Worker: en.Worker, Error: err.Error()}
	if panicked, ok := errors.AsType[*handlers.PanicError](err); ok {
		failure.Stack = panicked.Stack
	}
	failure = failure.Clipped()
	state.AddFailure(failure)
	details := d.moreDetails()
	details.Error, details.Stack = failure.Error, failure.Stack
	return failure
}

func (d *Delivery) logFailure(level slog.Level, msg string, failure envelope.Failure, more ...slog.Attr) {
	s := d.source()
	if !s.engine.Warnings.AdmitFailure(level, msg, s.binding.Name) {
		return
	}
	var args []any
	for _, attr := range slices.Concat(d.LogAttrs(), more) {
		args = append(args, attr)
	}
	if args = append(args, "error", failure.Error); failure.Stack != "" {
		args = append(args, "stack", failure.Stack)
	}
	s.engine.Log.Log(context.Background(), level, msg, args...)
}

// interrupt decides that the message goes back at once and spends nothing.
func (d *Delivery) interrupt() bool {
	if !d.decide(transports.Release, 0) {
		return false
	}
	if d.began != 0 || d.suspect() {
		state := *d.state
		state.Redelivered, state.Started = true, false
		d.newState = state.Encode()
	}
	if d.began != 0 {
		d.event = journal.Interrupted
	}
	return true
}

// handBack returns the message to its place in the queue, unless it has a verdict.
func (d *Delivery) handBack() {
	if d.interrupt() {
		d.submit()
	}
}

func (d *Delivery) expire() {
	if d.decide(transports.Expire, journal.Expired) {
		d.submit()
	}
}

func (d *Delivery) buryDamaged(cause error) {
	if d.decide(transports.Bury, journal.Dead) {
		d.bury(*d.state, fmt.Errorf("cannot decode the message: %w", cause))
		if _, err := envelope.DecodeState(d.stored.State); errors.Is(err, transports.ErrNewerFormat) {
			d.newState = nil // a later release can still read it; the journal has the error
		}
		d.submit()
	}
}

// settleTogether gives each delivery its verdict through decide, and waits until all are stored.
// It returns the first reason why one was not.
func settleTogether(ctx context.Context, deliveries []*Delivery, decide func(*Delivery) bool) error {
	submitted := submitTogether(deliveries, decide)
	return submitted.wait(ctx)
}

// submission is verdicts on their way to the store. Its zero value has none.
type submission struct {
	done chan error
	left int
}

func submitTogether(deliveries []*Delivery, decide func(*Delivery) bool) submission {
	deliveries = slices.DeleteFunc(slices.Clone(deliveries), func(d *Delivery) bool { return !decide(d) })
	if len(deliveries) == 0 {
		return submission{}
	}
	s := submission{make(chan error, len(deliveries)), len(deliveries)}
	for _, d := range deliveries {
		d.done = s.done
	}
	deliveries[0].source().gatherers.settles.Add(deliveries...)
	return s
}

// wait may be called again after ctx has cut it short.
func (s *submission) wait(ctx context.Context) (err error) {
	for ; s.left > 0; s.left-- {
		select {
		case failed := <-s.done:
			if err == nil && !errors.Is(failed, ErrMovedOn) {
				err = failed
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}
