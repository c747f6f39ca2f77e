package sqlite

import (
	"context"
	"errors"
	"fmt"

	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/onmessage/onmessage/transports"
)

// resultCode gives SQLite's extended code for err, or 0. Its low byte is the primary code.
func resultCode(err error) int {
	if e, ok := errors.AsType[*modernc.Error](err); ok {
		return e.Code()
	}
	return 0
}

func isLocked(err error) bool {
	code := resultCode(err) & 0xff
	return code == sqlite3.SQLITE_BUSY || code == sqlite3.SQLITE_PROTOCOL
}

func isFull(err error) bool {
	code := resultCode(err)
	return code == sqlite3.SQLITE_FULL || code == sqlite3.SQLITE_IOERR_SHMSIZE || errors.Is(err, errNoRoom)
}

// explain names the file in an error from SQLite, and says what it means.
func (t *Transport) explain(err error) error {
	switch code := resultCode(err) & 0xff; {
	case isFull(err):
		return fmt.Errorf("%s is %w: there is no space left for it to grow", t.address, transports.ErrFull)
	case code == 0:
		return err
	case code == sqlite3.SQLITE_NOTADB:
		return t.notADatabaseError()
	}
	return fmt.Errorf("%s: %w", t.address, err)
}

func (t *Transport) lockError(ctx context.Context) error {
	return fmt.Errorf("%w: gave up waiting for the lock on %s, which another writer holds: %w",
		transports.ErrUnreachable, t.address, ctx.Err())
}

func (t *Transport) newerFormatError(format int64) error {
	return fmt.Errorf("%w: %s has format %d, and this release reads up to %d",
		transports.ErrNewerFormat, t.address, format, currentFormat)
}

func (t *Transport) notADatabaseError() error {
	return fmt.Errorf("%s is not a SQLite database", t.address)
}
