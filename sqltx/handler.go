package sqltx

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/scope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

var errEndedByFunction = errors.New("sqltx: the function ended its transaction itself; it must call neither Commit nor Rollback")

// Handler runs fn in a transaction, which commits if fn returns nil before its context ends. For each message, it
// commits at most once: one that comes again is acknowledged without fn, and what fn had queued for the
// acknowledgement (SendOnAck, Reply, a result, a group) goes with that one. fn must not end the transaction itself.
func (b *Box) Handler(fn func(ctx context.Context, tx *sql.Tx, m *message.Message) error) handlers.Handler {
	return HandlerOn(b, func(ctx context.Context) (*sql.Tx, error) { return b.db.BeginTx(ctx, nil) }, fn)
}

// Transaction is a Tx that can be ended. Rollback must be harmless after Commit, and its other methods must then
// give sql.ErrTxDone.
type Transaction interface {
	Tx
	Commit() error
	Rollback() error
}

// HandlerOn is Box.Handler for transactions that begin makes, in b's database: with another isolation level, say,
// or of another library.
func HandlerOn[T Transaction](b *Box, begin func(context.Context) (T, error), fn func(ctx context.Context, tx T, m *message.Message) error) handlers.Handler {
	if b == nil || begin == nil || fn == nil {
		return handlers.Func(nil)
	}
	return handlers.Func(func(ctx context.Context, m *message.Message) error {
		held := scope.HeldIn(ctx)
		if held == nil {
			return fmt.Errorf("sqltx: %w of one message", handlers.ErrNoDelivery)
		}
		tx, err := begin(ctx)
		if err != nil {
			return fmt.Errorf("sqltx: begin: %w", err)
		}
		defer func() { _ = tx.Rollback() }()
		return b.handle(ctx, held, tx, func() error { return fn(ctx, tx, m) })
	})
}

func (b *Box) handle(ctx context.Context, held scope.Held, tx Transaction, work func() error) error {
	identity := held.Identity()
	queue, id := identity.Queue.String(), identity.ID.String()
	// Messages with no id cannot be told from one another, and it is better to repeat one than to drop one.
	noted := identity.ID != transports.ID{}
	if noted {
		added, err := affected(tx.ExecContext(ctx, b.noteSQL, queue, id, b.retention.Milliseconds()+identity.RetryTime.Milliseconds()))
		if err != nil {
			return fmt.Errorf("sqltx: insert into %s: %w", b.sql.Handled, err)
		}
		if added == 0 {
			_ = tx.Rollback() // which frees its connection, and the pool may have no other
			return b.restoreSends(ctx, held, queue, id)
		}
	}
	sends, err := held.SaveOnAck(work)
	if err != nil {
		return err
	}
	save := func(on Tx) error {
		if !noted || sends == nil {
			return nil
		}
		if _, err := on.ExecContext(ctx, b.saveSQL, sends, queue, id); err != nil {
			return fmt.Errorf("update %s: %w", b.sql.Handled, err)
		}
		return nil
	}
	// The transaction may not know yet that ctx has ended, or may have been begun without it.
	if err = cmp.Or(save(tx), context.Cause(ctx)); err == nil {
		err = tx.Commit()
	}
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		// If it has committed the note, the retry will not run it, and must find its sends there.
		return errors.Join(errEndedByFunction, save(b.db))
	} else if err != nil {
		return fmt.Errorf("sqltx: commit: %w", err)
	}
	b.expected.committed()
	return nil
}

// restoreSends has this delivery's acknowledgement send what that of the one which committed would have.
func (b *Box) restoreSends(ctx context.Context, held scope.Held, queue, id string) error {
	if err := b.syncSeen(ctx); err != nil {
		return fmt.Errorf("sqltx: %w", err)
	}
	var sends []byte
	if err := b.db.QueryRowContext(ctx, b.sql.text("read sends"), queue, id).Scan(&sends); err != nil {
		return fmt.Errorf("sqltx: read %s: %w", b.sql.Handled, err)
	}
	if len(sends) == 0 {
		return nil
	}
	return held.RestoreOnAck(ctx, sends)
}

func affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
