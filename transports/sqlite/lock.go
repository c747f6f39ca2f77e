package sqlite

import (
	"context"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/onmessage/onmessage/transports"
)

const (
	// lockPoll is the longest pause between tries for a lock. It does not grow, or the newest waiter would win.
	lockPoll = time.Millisecond
	// turn is how long a process may write before it looks for others that wait.
	turn = 5 * time.Millisecond
)

// whileLocked calls try until it gives something other than a lock.
func (t *Transport) whileLocked(ctx context.Context, try func() error) error {
	for {
		if err := try(); !isLocked(err) {
			return err
		}
		select {
		case <-time.After(lockPoll/4 + rand.N(lockPoll*3/4)):
		case <-ctx.Done():
			return t.lockError(ctx)
		case <-t.closed:
			return transports.ErrClosed
		}
	}
}

// waitingRoom shares the write lock fairly among processes. SQLite keeps no line, so a busy process would take the
// lock again before any other had looked. Those that wait hold a shared lock on an empty file beside the store,
// and a writer that sees this stands back after its turn.
//
// It is only a courtesy: nothing is at risk if it fails, and a frozen waiter blocks nobody.
type waitingRoom struct {
	seat, door *flock.Flock
	turnEnds   time.Time
}

func newWaitingRoom(storePath string) *waitingRoom {
	path := storePath + "-wait"
	return &waitingRoom{
		seat: flock.New(path, flock.SetPermissions(ownerOnly)),
		door: flock.New(path, flock.SetFlag(os.O_RDONLY)),
	}
}

func (w *waitingRoom) enter() { _, _ = w.seat.TryRLock() }

// leave starts a turn if the caller had to wait.
func (w *waitingRoom) leave() {
	if w.seat.RLocked() {
		_ = w.seat.Unlock()
		w.turnEnds = time.Now().Add(turn)
	}
}

func (w *waitingRoom) giveWay() {
	if time.Now().Before(w.turnEnds) {
		return
	}
	if free, err := w.door.TryLock(); free {
		_ = w.door.Unlock()
	} else if err == nil {
		time.Sleep(lockPoll * 3 / 2)
	}
	w.turnEnds = time.Now().Add(turn)
}
