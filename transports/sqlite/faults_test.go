package sqlite_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/transports"
)

func TestALockIsRiddenOutUntilTheContextEnds(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr := open(t, path)
	c := join(t, tr, orders)
	other := openOutsider(t, path)
	other.exec("BEGIN IMMEDIATE")

	waiting := make(chan error, 1)
	go func() {
		_, err := tr.Commit(t.Context(), sending(orders, 1, 1))
		waiting <- err
	}()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := tr.Commit(ctx, sending(orders, 5, 1))
	require.ErrorIs(t, err, transports.ErrUnreachable)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "lock on sqlite:"+path)
	require.NotContains(t, err.Error(), "database is locked")

	require.Empty(t, fetch(t, c, 1), "an empty fetch needs no lock")
	require.True(t, statsOf(t, open(t, path), orders).Exists, "nor do opening and reading")
	other.exec("ROLLBACK")
	require.NoError(t, <-waiting)
	require.EqualValues(t, 1, statsOf(t, tr, orders).Ready)
}

func TestCloseEndsAWaitForALock(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr := open(t, path)
	openOutsider(t, path).exec("BEGIN IMMEDIATE")
	waiting := make(chan error, 1)
	go func() { waiting <- tr.Declare(t.Context(), orders) }()
	require.Eventually(t, func() bool { return len(filesIn(t, filepath.Dir(path))) == 4 }, patience, time.Millisecond, "it never waited")
	require.NoError(t, tr.Close())
	require.ErrorIs(t, <-waiting, transports.ErrClosed)
}

func TestAFullFileRefusesSendsAndStillDrains(t *testing.T) {
	t.Parallel()
	tr := open(t, tempPath(t))
	require.NoError(t, tr.ExecOnWriter("PRAGMA max_page_count = 100"))
	sent := 0
	for ; ; sent += 10 {
		if _, err := tr.Commit(t.Context(), sending(orders, 10, 2000)); err != nil {
			require.ErrorIs(t, err, transports.ErrFull)
			break
		}
		require.Less(t, sent, 1000)
	}
	require.Positive(t, sent)
	require.Equal(t, sent, drain(t, tr, join(t, tr, orders), 16))
	commit(t, tr, sending(orders, 10, 2000))
}

func TestSendsLeaveRoomOnTheDiskToDrain(t *testing.T) {
	t.Parallel()
	const disk = 3 << 20
	path := tempPath(t)
	tr := open(t, path)
	free := func() int64 { return disk - sizeOf(t, path) - sizeOf(t, path+"-wal") }
	tr.SetFreeSpace(free)
	sent := 0
	for ; ; sent++ {
		if _, err := tr.Commit(t.Context(), sending(orders, 1, 100<<10)); err != nil {
			require.ErrorIs(t, err, transports.ErrFull)
			break
		}
		require.Greater(t, free(), int64(512<<10))
	}
	require.Greater(t, sent, 10)
	onward := sending(orders, 1, 100<<10)
	onward.Admit = false
	commit(t, tr, onward)

	worker := open(t, path)
	worker.SetFreeSpace(free)
	require.Equal(t, sent+1, drain(t, worker, join(t, worker, orders), 1))
	require.Greater(t, free(), int64(512<<10), "the log ate the reserve")
	commit(t, tr, sending(orders, 1, 100<<10))
}

func TestDamagedRowsCanBeBuriedAndFreeTheirKey(t *testing.T) {
	t.Parallel()
	for damage, raw := range map[string]string{"UPDATE messages SET data = 'scribble'": "scribble", "DELETE FROM messages": ""} {
		path := tempPath(t)
		tr, other := open(t, path), openOutsider(t, path)
		b := sending(orders, 2, 10)
		entries := b.Appends[0].Entries
		entries[0].Key, entries[0].Expires, entries[1].Key = "k", 1, "k"
		commit(t, tr, b)
		other.exec(fmt.Sprint(damage, " WHERE seq = (SELECT min(seq) FROM messages)"))

		c := join(t, tr, orders)
		got := fetch(t, c, 10)
		require.Len(t, got, 1)
		require.True(t, got[0].Damaged)
		require.Equal(t, raw, string(got[0].Body))
		require.Equal(t, orders.Shard(), got[0].ID.Shard())
		bury := settling(orders, transports.Bury, got)
		bury.Settles[0].Changes[0].State = []byte("damaged")
		commit(t, tr, bury)

		dead, err := tr.Find(t.Context(), orders, got[0].ID, time.Now())
		require.NoError(t, err)
		require.NotNil(t, dead)
		require.Equal(t, transports.Dead, dead.Status)
		require.Equal(t, "damaged", string(dead.State))
		require.Equal(t, entries[1].ID, fetch(t, c, 10)[0].ID)
		require.Zero(t, other.rows("expiries"))
	}
}

func TestABadBatchIsRefusedWhole(t *testing.T) {
	t.Parallel()
	tr := open(t, ":memory:")
	b := sending(orders, 2, 1)
	b.Appends[0].Entries[1].Priority = 6
	_, err := tr.Commit(t.Context(), b)
	require.ErrorContains(t, err, "priority 6 is outside -4 to 5")
	require.False(t, statsOf(t, tr, orders).Exists)
}
