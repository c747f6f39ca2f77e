package sqltx

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	prunePeriod = 10 * time.Minute
	pruneStep   = 1000
	// The notes of unfinished messages are renewed this often in one retention. That reads all dead letters.
	renewalsPerRetention = 8
	renewalStep          = 500
)

// keepPruning deletes old notes, but none before it has renewed those of the messages that may come again.
func (b *Box) keepPruning(ctx context.Context) {
	var renewed time.Time
	for wait.Sleep(ctx, min(prunePeriod, b.retention), nil) {
		var err error
		if now := time.Now().Round(0); now.Sub(renewed) >= b.retention/renewalsPerRetention { // by the wall clock, as notes age
			if err = b.renewUnfinished(ctx); err == nil {
				renewed = now
			}
		}
		for pruned := int64(pruneStep); pruned == pruneStep && err == nil; {
			pruned, err = b.prune(ctx)
		}
		if err != nil && ctx.Err() == nil {
			b.app.Logger().Warn("old notes of handled messages could not be deleted", "table", b.sql.Handled, "error", err)
		}
	}
}

func (b *Box) prune(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	statement := b.sql.fill("prune", blanks{Limit: pruneStep})
	if b.sql.dialect != MySQL {
		return affected(b.db.ExecContext(ctx, statement))
	}
	// At MySQL's default level it would lock gaps, in which handlers add their notes.
	tx, err := b.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return 0, err
	}
	pruned, err := affected(tx.ExecContext(ctx, statement))
	return pruned, errors.Join(err, tx.Commit())
}

// renewUnfinished keeps the notes of messages that have committed and were never acknowledged.
func (b *Box) renewUnfinished(ctx context.Context) error {
	if !b.app.Store().Features.Has(transports.Administration) {
		return nil
	}
	queues, err := b.app.Admin().List(ctx)
	if err != nil {
		return err
	}
	for _, q := range queues {
		var states []framework.State // delayed messages are left out, since there may be millions that never ran
		if q.Running > 0 {
			states = append(states, framework.Running)
		}
		if q.OldestAge >= b.retention/4 { // a younger backlog is left to a later round
			states = append(states, framework.Waiting)
		}
		if q.Dead > 0 {
			states = append(states, framework.Dead)
		}
		if err := b.renewQueue(ctx, q.Target(), states); err != nil && !errors.Is(err, framework.ErrNotFound) {
			return err
		}
	}
	return nil
}

func (b *Box) renewQueue(ctx context.Context, q framework.Target, states []framework.State) error {
	if len(states) == 0 {
		return nil
	}
	if some, err := b.readIDs(ctx, b.sql.text("any note"), q.String()); len(some) == 0 {
		return err
	}
	var ids []any
	for _, state := range states {
		for m, err := range b.app.Admin().Browse(ctx, q, framework.BrowseOptions{State: state, SkipLargeBodies: true}) {
			if err != nil {
				return err
			}
			if ids = append(ids, m.ID); len(ids) == renewalStep {
				if err := b.renewNotes(ctx, q, ids); err != nil {
					return err
				}
				ids = ids[:0]
			}
		}
	}
	return b.renewNotes(ctx, q, ids)
}

// renewNotes reads first: few of the messages have a note, and an update would wait for handlers that are adding theirs.
func (b *Box) renewNotes(ctx context.Context, q framework.Target, ids []any) error {
	if len(ids) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	keep := b.retention.Milliseconds()
	noted, err := b.readIDs(ctx, b.sql.fill("notes that end soon", blanks{IDs: len(ids)}), append([]any{keep * 3 / 4, q.String()}, ids...)...)
	for i := 0; i < len(noted) && err == nil; i++ {
		_, err = b.db.ExecContext(ctx, b.sql.text("renew note"), keep, q.String(), noted[i])
	}
	return err
}

func (b *Box) readIDs(ctx context.Context, query string, args ...any) (ids []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := b.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}
