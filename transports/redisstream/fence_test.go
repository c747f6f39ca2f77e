package redisstream_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
)

// rewinder loses a server's latest writes with no sign on any connection, as a failover behind a proxy does.
type rewinder struct {
	*testing.T
	client   *redis.Client
	store    transports.Transport
	me, peer transports.Consumer
	saved    map[string]string
}

func newRewinder(t *testing.T) *rewinder {
	server := testserver.StartRedis(t, "--rename-command", "INFO", "")
	r := &rewinder{T: t, client: server.Client(), store: opener(server.URL(), redisstream.WithoutPacks())(t, "n")}
	t.Cleanup(func() { assert.NoError(t, r.store.Close()) })
	r.me, r.peer = join(t, r.store, "me"), join(t, r.store, "peer")
	// With the last id ahead of the clock, the next ones do not depend on the time.
	require.NoError(t, r.client.Do(t.Context(), "XSETID", streamKey(t, r.client), time.Now().Add(time.Hour).UnixMilli()).Err())
	return r
}

func join(t *testing.T, store transports.Transport, owner string) transports.Consumer {
	consumer, err := store.Join(t.Context(), transports.Member{Queue: orders, Owner: owner, Lease: time.Minute})
	require.NoError(t, err)
	return consumer
}

func (r *rewinder) save() {
	r.saved = map[string]string{}
	for _, key := range r.client.Keys(r.Context(), "*").Val() {
		r.saved[key] = r.client.Dump(r.Context(), key).Val()
	}
}

func (r *rewinder) rewind() {
	require.NoError(r, r.client.FlushDB(r.Context()).Err())
	for key, dump := range r.saved {
		require.NoError(r, r.client.Restore(r.Context(), key, 0, dump).Err())
	}
}

// send stores a message for each letter, which is also its id.
func (r *rewinder) send(letters string) {
	var entries []transports.Entry
	for _, letter := range []byte(letters) {
		entries = append(entries, transports.Entry{ID: transports.ID{letter}, Body: []byte{letter}})
	}
	_, err := r.store.Commit(r.Context(), &transports.Batch{Appends: []transports.Append{{Shard: orders.Shard(), Queues: []transports.Queue{orders}, Entries: entries}}})
	require.NoError(r, err)
}

func (r *rewinder) fetch(c transports.Consumer, count int) (changes []transports.Change) {
	fetched, err := c.Fetch(r.Context(), transports.FetchRequest{Max: count})
	require.NoError(r, err)
	require.Len(r, fetched.Messages, count)
	for _, m := range fetched.Messages {
		changes = append(changes, transports.Change{Message: &m})
	}
	return changes
}

func (r *rewinder) ack(changes ...transports.Change) (stale []int) {
	result, err := r.store.Commit(r.Context(), &transports.Batch{Settles: []transports.Settle{{Queue: orders, Outcome: transports.Ack, Changes: changes}}})
	require.NoError(r, err)
	return result.Stale
}

func TestAcknowledgementsSettleNoOtherMessagesThatGotTheirStreamIDs(t *testing.T) {
	t.Parallel()
	// Each case follows the loss of "bcd", and of the read that took them with "a". It gives what is held now.
	for name, c := range map[string]struct {
		then  func(*rewinder) []transports.Change
		stale []int
	}{
		"another worker holds others":      {func(r *rewinder) []transports.Change { r.send("xyz"); return r.fetch(r.peer, 4) }, []int{1, 2, 3}},
		"the same worker holds others":     {func(r *rewinder) []transports.Change { r.send("xyz"); return r.fetch(r.me, 4) }, []int{1, 2, 3}},
		"another holds a repeated send":    {func(r *rewinder) []transports.Change { r.send("cbd"); return r.fetch(r.peer, 4) }, []int{1, 2}},
		"the same holds a repeated send":   {func(r *rewinder) []transports.Change { r.send("cbd"); return r.fetch(r.me, 4) }, []int{1, 2}},
		"its own fetch is still under way": {func(r *rewinder) []transports.Change { r.send("xyz"); return r.fetch(join(r.T, r.store, "me"), 4) }, []int{1, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRewinder(t)
			r.send("a")
			r.save()
			r.send("bcd")
			lost := r.fetch(r.me, 4)
			r.rewind()
			fresh := c.then(r)
			require.Equal(t, lost[3].Message.Position, fresh[3].Message.Position, "the test needs the ids to be used again")

			assert.Equal(t, c.stale, r.ack(lost...))
			assert.Empty(t, r.ack(fresh...))
			assert.Zero(t, r.client.XLen(t.Context(), streamKey(t, r.client)).Val())
		})
	}
}

func TestEachFetchAmongAcknowledgementsNeedsItsOwnWitness(t *testing.T) {
	t.Parallel()
	r := newRewinder(t)
	r.send("ab")
	held := r.fetch(r.me, 2)
	r.save()
	r.send("cd")
	held = append(held, r.fetch(r.me, 2)...)
	r.rewind()
	r.send("wxyz")
	r.fetch(r.peer, 2)
	held = append(held, r.fetch(r.me, 2)...)
	assert.Equal(t, []int{2, 3}, r.ack(held...))
}

func TestAScanStartsAgainWhenItsTakeIsUndone(t *testing.T) {
	t.Parallel()
	r := newRewinder(t)
	scan := func() []transports.Stored {
		shown, err := r.me.Scan(t.Context(), message.MinPriority, 10)
		require.NoError(t, err)
		return shown.Messages
	}
	take := func(m transports.Stored) {
		fetched, err := r.me.Fetch(t.Context(), transports.FetchRequest{Max: 1, Only: []*transports.Stored{&m}})
		require.NoError(t, err)
		require.Len(t, fetched.Messages, 1)
	}
	r.send("ab")
	shown := scan()
	require.Len(t, shown, 2)
	r.save()
	take(shown[0])
	require.Empty(t, scan(), "while nothing is lost, nothing is shown twice")

	r.rewind()
	shown = scan()
	require.Len(t, shown, 2)
	r.save()
	take(shown[0])
	r.rewind()
	assert.Len(t, scan(), 2)
}
