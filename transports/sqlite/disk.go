package sqlite

import (
	"errors"
	"os"
	"path/filepath"
)

const (
	// reservedBytes is the disk space that sends leave alone. Deleting a message is a write too, so a store that
	// had filled its disk could never be drained.
	reservedBytes = 1 << 20
	// amplyFree covers what the log may still owe the file.
	amplyFree = 2 * maxWALBytes
)

var errNoRoom = errors.New("the disk's last free space is kept for draining")

// checkRoom fails a transaction whose appends, already made, would leave the disk too full to drain the store.
func (t *Transport) checkRoom(tx *txn) {
	if t.path == "" || tx.appendedBytes == 0 {
		return
	}
	free, known := t.freeSpace(filepath.Dir(t.path))
	if !known || free > amplyFree+2*tx.appendedBytes {
		return
	}
	info, err := os.Stat(t.path)
	if err != nil {
		return
	}
	tx.shortOfRoom = true
	need := tx.appendedBytes + reservedBytes/2
	// Only half the reserve is asked of a send that reuses the file's pages, so that a drain always makes room.
	if growth := tx.first("space").int(0) - info.Size(); growth > 0 {
		need += growth + reservedBytes/2
	}
	if free < need {
		tx.fail(errNoRoom)
	}
}
