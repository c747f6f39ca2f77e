package sqltx

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/message"
)

const (
	// A read takes fewRows, unless the last one was full. PostgreSQL keeps a statement's plan, and this way the plan
	// for a backlog is made while there is one.
	fewRows  = 128
	manyRows = 1000
	// Messages above inlineBytes are read one by one, up to largeBytes for each read.
	inlineBytes = 16 << 10
	largeBytes  = 8 << 20
	// deleteStep stays below the length from which MariaDB turns a list into a join, which may scan.
	deleteStep = 999
)

// row is a message in the outbox.
type row struct {
	framework.Parcel
	seq, sentAt int64
	destination string
	size        int
	// tablesID is the id that the tables had when it was read.
	tablesID string
}

func markOf(seq, sentAt int64) string {
	return string(binary.AppendVarint(binary.AppendVarint(make([]byte, 0, 16), seq), sentAt))
}

// readRows gives the oldest rows but for those of held destinations, and says whether there may be more.
func (b *Box) readRows(ctx context.Context, limit int, held []string) (rows []row, more bool, err error) {
	if rows, err = b.listRows(ctx, limit, held); err != nil {
		return nil, false, fmt.Errorf("read table %s: %w", b.sql.Outbox, err)
	}
	loaded := 0
	for i := range rows {
		r := &rows[i]
		if r.size <= inlineBytes {
			continue
		}
		if loaded >= largeBytes {
			return rows[:i], true, nil
		}
		loaded += r.size
		if err := b.db.QueryRowContext(ctx, b.sql.text("read large"), r.seq, r.sentAt).Scan(&r.Data); errors.Is(err, sql.ErrNoRows) {
			return rows[:i], true, nil // another process has forwarded it
		} else if err != nil {
			return nil, false, fmt.Errorf("read row %d of table %s: %w", r.seq, b.sql.Outbox, err)
		}
	}
	return rows, len(rows) == limit, nil
}

func (b *Box) listRows(ctx context.Context, limit int, held []string) (rows []row, err error) {
	var args []any
	for _, destination := range slices.Repeat(held, 2) {
		args = append(args, destination)
	}
	found, err := b.db.QueryContext(ctx, b.sql.fill("read", blanks{Limit: limit, Inline: inlineBytes, Held: len(held)}), args...)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	for found.Next() {
		var r row
		if err := found.Scan(&r.seq, &r.sentAt, &r.ID, &r.destination, &r.size, &r.Data, &r.tablesID); err != nil {
			return nil, err
		}
		r.To, _ = message.ParseDestination(r.destination) // a bad one is not its message's, so the row counts as damaged
		r.Mark = markOf(r.seq, r.sentAt)
		rows = append(rows, r)
	}
	return rows, found.Err()
}

// deleteRows deletes the rows with these marks, if they are still there.
func (b *Box) deleteRows(ctx context.Context, marks []string) error {
	for step := range slices.Chunk(marks, deleteStep) {
		var rows blanks
		for _, mark := range step {
			r := wire.NewReader([]byte(mark))
			rows.Seqs, rows.Times = append(rows.Seqs, r.Int()), append(rows.Times, r.Int())
		}
		slices.Sort(rows.Seqs)
		slices.Sort(rows.Times)
		rows.Times = slices.Compact(rows.Times)
		deleted, err := affected(b.db.ExecContext(ctx, b.sql.fill("delete", rows)))
		if err == nil && deleted == 0 { // another process has, perhaps just now
			err = b.syncSeen(ctx)
		}
		if err != nil {
			return fmt.Errorf("delete from table %s: %w", b.sql.Outbox, err)
		}
	}
	return nil
}

// setAside keeps a row that can never be forwarded, with the reason, out of the way of the others.
func (b *Box) setAside(ctx context.Context, r *row, problem error) error {
	if _, err := b.db.ExecContext(ctx, b.sql.text("set aside"), fmt.Sprintf("%+.400q", problem.Error()), r.seq, r.sentAt); err != nil {
		return fmt.Errorf("update table %s: %w", b.sql.Outbox, err)
	}
	b.app.Logger().Error("a message in the outbox cannot be forwarded, and is set aside; clear its problem column to try again",
		"table", b.sql.Outbox, "seq", r.seq, "message_id", r.ID, "destination", r.destination, "error", problem)
	return nil
}
