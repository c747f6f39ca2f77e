// Package sqltx commits messages together with the work in your own database: PostgreSQL, MySQL or MariaDB, or SQLite.
//
// Box.Send sends a message if and only if a transaction commits. Box.Handler commits a handler's work at most once
// for each message. The package links no driver; package pgxtx adds pgx's own transactions.
// docs/guide/database.md has the whole story.
package sqltx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/fnv"
	"sync"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// lastRoundsTime is how long a shutdown goes on forwarding. What is left waits for the next process.
const lastRoundsTime = 2 * time.Second

// Tx is an open transaction. A *sql.Tx is one.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Box joins one database to an App. It is safe for concurrent use.
type Box struct {
	settings
	app *framework.App
	db  *sql.DB
	sql *statements
	// The statements that run for each message are written once.
	sendSQL, noteSQL, saveSQL string

	expected expectations
	gauge    backlogGauge
}

// Open makes the tables if they are missing, and forwards from then until the App shuts down. It needs no Start.
// ctx bounds the opening only. To close db with App.OnStop, register that before Open.
func Open(ctx context.Context, app *framework.App, db *sql.DB, dialect Dialect, opts ...Option) (*Box, error) {
	b, err := open(ctx, app, db, dialect, opts)
	if err != nil {
		return nil, fmt.Errorf("sqltx: %w", err)
	}
	return b, nil
}

func open(ctx context.Context, app *framework.App, db *sql.DB, dialect Dialect, opts []Option) (b *Box, err error) {
	if app == nil || db == nil {
		return nil, errors.New("it needs an App and a database, and one is nil")
	}
	b = &Box{app: app, db: db, expected: expectations{wake: wait.NewSignal(), ids: map[string]struct{}{}}}
	if b.settings, b.sql, err = resolve(dialect, opts); err != nil {
		return nil, err
	}
	b.sendSQL, b.noteSQL, b.saveSQL = b.sql.text("send"), b.sql.text("note"), b.sql.text("save sends")
	id, err := b.setUp(ctx)
	if err != nil {
		return nil, err
	}
	p, err := newPump(b, id)
	if err != nil {
		return nil, err
	}
	stopObserving, err := p.forwarder.Observe(b.sql.Outbox, b.observeBacklog)
	if err != nil {
		return nil, err
	}
	stop := b.start(p)
	app.OnStop(func(ctx context.Context) error {
		stop(ctx)
		return stopObserving()
	})
	return b, nil
}

// start runs the box's goroutines. stop lets them finish, for as long as its context and lastRoundsTime allow.
func (b *Box) start(p *pump) (stop func(context.Context)) {
	working, abort := context.WithCancel(context.Background())
	running, finish := context.WithCancel(working)
	var all sync.WaitGroup
	all.Go(func() { p.run(working, running) })
	all.Go(func() { b.keepPruning(running) })
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, lastRoundsTime)
		defer cancel()
		context.AfterFunc(ctx, abort)
		finish()
		done := make(chan struct{})
		go func() { all.Wait(); close(done) }()
		grace, cancelGrace := wait.PastEnd(ctx, 100*time.Millisecond, 0) // a driver may ignore its context
		defer cancelGrace()
		wait.For(grace, done)
	}
}

// Send sends m if and only if tx commits. It checks m now, and does not touch the App's store.
// If a key of m turns out to repeat when it is forwarded, nothing is stored under the id.
func (b *Box) Send(ctx context.Context, tx Tx, to message.Destination, m *message.Message) (id string, err error) {
	if plain, isPlain := tx.(*sql.Tx); tx == nil || isPlain && plain == nil {
		return "", errors.New("sqltx: send: the transaction is nil")
	}
	if _, isPool := tx.(interface{ Stats() sql.DBStats }); isPool { // also a type that embeds one, as sqlx.DB does
		return "", errors.New("sqltx: send: it needs a transaction, and got the *sql.DB")
	}
	parcel, err := b.app.Encode(ctx, to, m)
	if err != nil {
		return "", err
	}
	if _, err := tx.ExecContext(ctx, b.sendSQL, laneOf(to, m.Key), parcel.ID, to.String(), parcel.Data); err != nil {
		return "", fmt.Errorf("sqltx: send to %v: insert into %s: %w", to, b.sql.Outbox, err)
	}
	b.expected.add(parcel.ID)
	return parcel.ID, nil
}

// syncSeen comes before the box acts on what another transaction did. InnoDB shows a commit a moment before it is on
// disk, so a crash could still undo it. A later write is synced together with all before it.
func (b *Box) syncSeen(ctx context.Context) error {
	if b.sql.dialect != MySQL {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if _, err := b.db.ExecContext(ctx, b.sql.text("sync")); err != nil {
		return fmt.Errorf("update table %s: %w", b.sql.Box, err)
	}
	return nil
}

// laneOf gives one number to the messages that must keep their order though their destinations differ: those with
// one key, on topics that one subscription could span. It gives 0 to all others.
func laneOf(to message.Destination, key string) int64 {
	if key == "" || !to.IsTopic() {
		return 0
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(transports.ShardOf(to).String() + key))
	return int64(hash.Sum64() | 1)
}
