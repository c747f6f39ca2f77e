package sqlite_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/transports"
)

func woken(c transports.Consumer) bool {
	select {
	case <-c.Wake():
		return true
	default:
		return false
	}
}

// A store in memory has no poller, which may wake a consumer for nothing.
func TestAnAcknowledgementWakesOnlyIfSomethingIsLeft(t *testing.T) {
	tr := open(t, ":memory:")
	c := join(t, tr, orders)
	b := sending(orders, 2, 1)
	b.Appends[0].Entries[0].Key, b.Appends[0].Entries[1].Key = "k", "k"
	commit(t, tr, b)
	require.True(t, woken(c))
	commit(t, tr, settling(orders, transports.Ack, fetch(t, c, 2)))
	assert.True(t, woken(c), "the key's next message is ready")
	commit(t, tr, settling(orders, transports.Ack, fetch(t, c, 2)))
	assert.EqualValues(t, 2, statsOf(t, tr, orders).Acked)
	assert.False(t, woken(c))
}

func TestAConsumerThatHasTakenAllNeedsNoWriteLock(t *testing.T) {
	path := tempPath(t)
	tr := open(t, path)
	c := join(t, tr, orders)
	commit(t, tr, sending(orders, 3, 1))
	require.Len(t, fetch(t, c, 2), 2)
	require.Len(t, fetch(t, c, 2), 1)

	other := openOutsider(t, path)
	other.exec("BEGIN IMMEDIATE")
	defer other.exec("ROLLBACK")
	assert.Empty(t, fetch(t, c, 2))
}
