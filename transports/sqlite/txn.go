package sqlite

import (
	"context"
	"errors"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// txn is one transaction. It reads each queue's row once, and writes it back at the end.
type txn struct {
	*conn
	namespace string
	now       int64
	queues    map[transports.Queue]*queue
	// abandoned has the transaction rolled back, with no error.
	abandoned bool
	// appendedBytes is how much was written for new messages.
	appendedBytes int64
}

func (t *Transport) newTxn(c *conn) *txn {
	return &txn{conn: c, namespace: t.namespace, now: time.Now().UnixMilli(), queues: map[transports.Queue]*queue{}}
}

// end commits or rolls back, and gives the transaction's first error.
func (c *conn) end(commit bool) error {
	if commit {
		c.exec("commit")
	}
	err := c.takeError()
	if err != nil || !commit {
		c.exec("rollback")
		_ = c.takeError() // after some errors SQLite has already rolled back
	}
	return err
}

// read runs fn on one snapshot, and waits for no writer. fn may be run again, so it must start from scratch.
func (t *Transport) read(ctx context.Context, fn func(*txn)) error {
	if err := t.usable(ctx); err != nil {
		return err
	}
	if t.path == "" { // a store in memory has one connection
		return t.write(ctx, lazy, func(tx *txn) {
			fn(tx)
			tx.abandoned = true
		})
	}
	for {
		if err := t.readOnce(ctx, fn); !errors.Is(err, errReplaced) {
			return err
		}
		if err := t.followFile(ctx); err != nil {
			return err
		}
	}
}

func (t *Transport) readOnce(ctx context.Context, fn func(*txn)) error {
	var c *conn
	select {
	case c = <-t.readers:
	case <-ctx.Done():
		return t.lockError(ctx)
	case <-t.closed:
		return transports.ErrClosed
	}
	defer func() { t.readers <- c }()
	err := t.whileLocked(ctx, func() (err error) {
		if !t.inPlace() {
			return errReplaced
		}
		if c == nil {
			if c, err = t.connectReader(); err != nil {
				return err
			}
		}
		c.exec("begin_read")
		fn(t.newTxn(c))
		return c.end(true)
	})
	if resultCode(err) != 0 && !t.inPlace() { // it went between the look above and the read
		return errReplaced
	}
	return t.explain(err)
}

func (t *Transport) connectReader() (*conn, error) {
	f := t.files.Load()
	if f == nil {
		return nil, errReplaced
	}
	c, err := connect(f.dsn())
	if !t.inPlace() { // it may have opened another file, but has not yet touched the log
		if err == nil {
			_ = c.close()
		}
		return nil, errReplaced
	}
	if err != nil {
		return nil, err
	}
	if c.script("set_up_reader"); c.err != nil {
		_ = c.close()
		return nil, c.err
	}
	return c, nil
}

// millis rounds up, so that nothing ends early.
func millis(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}
