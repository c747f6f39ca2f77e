package sqlite

import (
	"context"
	"errors"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// writer is the one connection that writes.
type writer struct {
	// conn is nil while no file is open.
	*conn
	// gate is held by the connection's user. All but urgent callers pass through line first, so that an urgent one
	// waits behind one other at most.
	gate, line chan struct{}
	// room is nil for a store in memory.
	room         *waitingRoom
	syncing      bool
	nextWALCheck time.Time
	walWarned    bool
	// shortOfRoom says that the disk was nearly full when last seen.
	shortOfRoom bool
}

func newWriter() *writer { return &writer{gate: make(chan struct{}, 1), line: make(chan struct{}, 1)} }

// attach takes a connection that has just been set up.
func (w *writer) attach(c *conn, room *waitingRoom) { w.conn, w.room, w.syncing = c, room, true }

// writeMode says how a transaction waits and ends.
type writeMode uint8

const (
	// lazy leaves the sync to a later commit or checkpoint. A power cut may undo it, but the file stays whole.
	lazy writeMode = iota
	durable
	// urgent is lazy, and goes ahead of this process's other writes.
	urgent
)

// write runs fn in a transaction, which is committed unless fn fails or abandons it. fn may be run again.
func (t *Transport) write(ctx context.Context, mode writeMode, fn func(*txn)) error {
	return t.withWriter(ctx, mode, func() error {
		err := t.writeOnce(ctx, mode, fn)
		// Emptying the log makes room. For a send it is also truncated, to free disk space; other work only reuses it.
		if isFull(err) && t.emptyLog(ctx, errors.Is(err, errNoRoom)) {
			err = t.writeOnce(ctx, mode, fn)
		}
		for errors.Is(err, errReplaced) {
			if err := t.reopen(ctx); err != nil {
				return err
			}
			err = t.writeOnce(ctx, mode, fn)
		}
		return t.explain(err)
	})
}

// withWriter runs fn while nothing else uses the writer.
func (t *Transport) withWriter(ctx context.Context, mode writeMode, fn func() error) error {
	if err := t.usable(ctx); err != nil {
		return err
	}
	w := t.writer
	if mode != urgent {
		if err := t.acquire(ctx, w.line); err != nil {
			return err
		}
		defer func() { <-w.line }()
	}
	if err := t.acquire(ctx, w.gate); err != nil {
		return err
	}
	defer func() { <-w.gate }()
	return fn()
}

func (t *Transport) writeOnce(ctx context.Context, mode writeMode, fn func(*txn)) error {
	w := t.writer
	if err := t.beginWrite(ctx, mode == durable); err != nil {
		return err
	}
	tx := t.newTxn(w.conn)
	if format := tx.first("format").int(0); format > currentFormat {
		tx.fail(t.newerFormatError(format))
	}
	fn(tx)
	// This comes as late as it can, so that nothing is accepted into a file that was deleted meanwhile.
	if !t.inPlace() {
		_ = w.end(false)
		return errReplaced
	}
	if tx.abandoned {
		return w.end(false)
	}
	changed := tx.saveQueues()
	// A commit that writes nothing syncs nothing, and a durable one must cover the lazy ones before it.
	if t.path != "" && (len(changed) > 0 || mode == durable) {
		tx.addSignal(t.origin, changed)
	}
	if err := w.end(true); err != nil {
		return err
	}
	t.watcher.wake(changed, true)
	if tx.deletedMessages() {
		t.shrinkSoon()
	}
	t.tendLog(ctx)
	return nil
}

func (t *Transport) beginWrite(ctx context.Context, sync bool) error {
	w := t.writer
	if w.conn == nil {
		return errReplaced
	}
	if w.room == nil {
		w.exec("begin_write")
		return w.takeError()
	}
	w.room.giveWay()
	defer w.room.leave()
	return t.whileLocked(ctx, func() error {
		w.setSyncing(sync)
		w.exec("begin_write")
		if w.err != nil && !t.inPlace() {
			w.err = errReplaced
		}
		if isLocked(w.err) {
			w.room.enter()
		}
		return w.takeError()
	})
}

func (w *writer) setSyncing(sync bool) {
	switch {
	case sync == w.syncing:
	case sync:
		w.script("sync_each_commit")
	default:
		w.script("sync_at_checkpoints")
	}
	if w.err == nil {
		w.syncing = sync
	}
}

func (t *Transport) usable(ctx context.Context) error {
	select {
	case <-t.closed:
		return transports.ErrClosed
	default:
		return ctx.Err()
	}
}

// acquire waits its turn for a lock within this process.
func (t *Transport) acquire(ctx context.Context, lock chan<- struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return t.lockError(ctx)
	case <-t.closed:
		return transports.ErrClosed
	}
}
