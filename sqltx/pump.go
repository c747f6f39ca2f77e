package sqltx

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
)

const (
	// A destination that takes nothing is left out of the reads for a while, which doubles between these.
	shortestHold = 2 * time.Millisecond
	longestHold  = 500 * time.Millisecond
	// heldPause is the most that a held destination slows the looks for other destinations' messages.
	heldPause = 10 * time.Millisecond
	// queryTimeout ends a query on a connection that has gone silent.
	queryTimeout = time.Minute
	// warningPeriod is how often one trouble is logged.
	warningPeriod = 30 * time.Second
)

// pump moves the outbox into the store. It holds no lock or transaction in the database while it talks to the store:
// the Forwarder's turns and marks are what make each message arrive once.
type pump struct {
	*Box
	// tablesID names the forwarder's source. Pumps take turns only if they agree on it.
	tablesID  string
	forwarder *framework.Forwarder
	// turn stands in for the Forwarder's own on a store that has none. It is nil otherwise.
	turn  *tableTurn
	limit int

	// held destinations are tried again at retryAt, all together, since one may wait for another's keys.
	held    map[string]bool
	hold    time.Duration
	retryAt time.Time
	// readTime is what the last read took. One that passes over a held backlog is slow.
	readTime time.Duration
	warned   map[string]time.Time
}

func newPump(b *Box, tablesID string) (*pump, error) {
	p := &pump{Box: b, limit: fewRows, held: map[string]bool{}, warned: map[string]time.Time{}}
	if err := p.forwardAs(tablesID); err != nil {
		return nil, err
	}
	if !p.forwarder.Exact() {
		p.turn = newTableTurn(b)
	}
	return p, nil
}

func (p *pump) forwardAs(tablesID string) error {
	forwarder, err := p.app.Forwarder("sqltx " + tablesID)
	if err == nil {
		p.tablesID, p.forwarder = tablesID, forwarder
	}
	return err
}

// rejoin follows tables that were emptied or made anew. It gives them their id back, or takes the one they have now.
func (p *pump) rejoin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	id, err := p.identify(ctx, p.tablesID)
	if err != nil || id == p.tablesID {
		return err
	}
	p.release(ctx)
	return p.forwardAs(id)
}

// progress is what a round came to.
type progress uint8

const (
	foundNothing progress = iota
	caughtUp
	// leftSome asks for another round at once.
	leftSome
)

// run forwards until running ends, and then what is left, for as long as ctx lasts.
func (p *pump) run(ctx, running context.Context) {
	for running.Err() == nil {
		made, err := p.round(ctx)
		switch {
		case err != nil:
			p.recoverFrom(ctx, running, err)
		case made == caughtUp:
			wait.Sleep(running, shortestPause, nil) // so that a few gather
		case made == foundNothing:
			p.rest(ctx, running)
		}
		// After a hold began, the other destinations have had their round by now.
		if made != leftSome || time.Since(p.retryAt) > longestHold {
			p.retryHeld()
		}
	}
	clear(p.held)
	// The last round begins early enough to end the turn, or the next process would wait for that to run out.
	until := time.Now().Add(lastRoundsTime / 2)
	for made, err := leftSome, error(nil); made != foundNothing && err == nil && time.Now().Before(until); {
		made, err = p.round(ctx)
	}
	p.release(ctx)
}

func (p *pump) round(ctx context.Context) (progress, error) {
	if err := p.deleteForwarded(ctx); err != nil {
		return foundNothing, err
	}
	hadTurn := p.turn == nil || p.turn.lasts()
	rows, more, err := p.read(ctx)
	if err != nil || len(rows) == 0 && !more {
		return foundNothing, err
	}
	if len(rows) > 0 && rows[0].tablesID != p.tablesID {
		return leftSome, p.rejoin(ctx)
	}
	if !hadTurn {
		return leftSome, p.takeTableTurn(ctx, rows)
	}
	if err := p.syncSeen(ctx); err != nil {
		return foundNothing, err
	}
	parcels := make([]framework.Parcel, len(rows))
	for i := range rows {
		parcels[i] = rows[i].Parcel
	}
	began := time.Now()
	outcomes := p.forwarder.Forward(ctx, parcels)
	if err := errors.Join(p.deleteForwarded(ctx), ctx.Err()); err != nil {
		return foundNothing, err
	}
	if len(p.held) == 0 && slices.Contains(outcomes, nil) {
		p.hold = p.readTime + time.Since(began) // so that feeding a full queue takes only a part of the time
	}
	if !more && !slices.ContainsFunc(outcomes, func(err error) bool { return err != nil }) {
		return caughtUp, nil
	}
	return leftSome, p.followUp(ctx, rows, outcomes)
}

func (p *pump) read(ctx context.Context) (rows []row, more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	began := time.Now()
	rows, more, err = p.readRows(ctx, p.limit, slices.Sorted(maps.Keys(p.held)))
	if p.readTime, p.limit = time.Since(began), fewRows; len(rows) >= fewRows {
		p.limit = manyRows
	}
	if p.expected.seen(rows); len(rows) > 0 || err != nil {
		p.gauge.doubt()
	}
	return rows, more, err
}

// deleteForwarded also deletes the rows that a process which died had forwarded.
func (p *pump) deleteForwarded(ctx context.Context) error {
	marks := p.forwarder.Marks()
	if len(marks) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err := p.deleteRows(ctx, marks)
	if err == nil {
		p.forwarder.Forget(marks...)
	}
	return err
}

// followUp deals with the rows that were not stored.
func (p *pump) followUp(ctx context.Context, rows []row, outcomes []error) error {
	var unclaimed []*row
	for i, err := range outcomes {
		switch r := &rows[i]; {
		case err == nil, errors.Is(err, framework.ErrNotTried):
		case errors.Is(err, framework.ErrNoTurn):
			unclaimed = append(unclaimed, r)
		case errors.Is(err, framework.ErrDamaged), errors.Is(err, framework.ErrTooLarge), errors.Is(err, errors.ErrUnsupported):
			if err := p.setAside(ctx, r, err); err != nil {
				return err
			}
		default:
			p.holdBack(r, err)
		}
	}
	destinations := make([]message.Destination, len(unclaimed))
	for i, r := range unclaimed {
		destinations[i] = r.To
	}
	for i, err := range p.forwarder.Claim(ctx, destinations...) {
		if err != nil {
			p.holdBack(unclaimed[i], err)
		}
	}
	return ctx.Err()
}

func (p *pump) takeTableTurn(ctx context.Context, rows []row) error {
	taken, err := p.turn.take(ctx)
	for i := 0; i < len(rows) && !taken; i++ {
		p.holdBack(&rows[i], framework.ErrBusy)
	}
	return err
}

// holdBack leaves r's destination out of the next reads, so that it holds up no other.
func (p *pump) holdBack(r *row, why error) {
	if p.held[r.destination] {
		return
	}
	if len(p.held) == 0 {
		p.hold = min(max(2*p.hold, shortestHold), longestHold)
	}
	p.held[r.destination], p.retryAt = true, time.Now().Add(p.hold)
	if !errors.Is(why, framework.ErrBusy) {
		p.warn(r.destination, "messages wait in the outbox, since their destination takes none", "destination", r.destination, "error", why)
	}
}

func (p *pump) retryHeld() {
	if time.Now().After(p.retryAt) {
		clear(p.held)
	}
}

// rest waits until there may be something to forward.
func (p *pump) rest(ctx, running context.Context) {
	least, pause := shortestPause, p.expected.pause()
	if len(p.held) > 0 {
		least = max(min(p.hold, heldPause), 2*p.readTime)
		pause = min(pause, time.Until(p.retryAt))
	}
	if pause > shortestPause || least > shortestPause {
		p.release(ctx)
	}
	wait.Sleep(running, pause-least, p.expected.wake)
	wait.Sleep(running, least, nil) // a transaction that has just sent has yet to commit
}

func (p *pump) release(ctx context.Context) {
	err := p.forwarder.Release(ctx)
	if p.turn != nil {
		err = errors.Join(err, p.turn.end(ctx))
	}
	if err != nil && ctx.Err() == nil {
		p.warn("release", "the outbox's turn could not be ended, and will run out", "error", err)
	}
}

// recoverFrom waits after the database has failed. A pump that has rows to delete comes back well before the others:
// should Redis have lost their marks meanwhile, those would forward the rows again.
func (p *pump) recoverFrom(ctx, running context.Context, err error) {
	if ctx.Err() == nil {
		p.warn("database", "the outbox cannot be forwarded; trying again", "error", err)
	}
	if len(p.forwarder.Marks()) > 0 {
		wait.Sleep(running, 50*time.Millisecond, nil)
	} else {
		p.release(ctx)
		wait.Sleep(running, time.Second, nil)
	}
}

func (p *pump) warn(subject, msg string, args ...any) {
	maps.DeleteFunc(p.warned, func(_ string, at time.Time) bool { return time.Since(at) > warningPeriod })
	if _, recently := p.warned[subject]; !recently {
		p.warned[subject] = time.Now()
		p.app.Logger().Warn(msg, append(args, "table", p.sql.Outbox)...)
	}
}
