package redisstream_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
)

var keptQueue = transports.Queue{Destination: message.Queue("kept")}

// keeper is a sender on a client of its own. Its server comes back from a crash with what it had at the start.
type keeper struct {
	*redisstream.Transport
	t      *testing.T
	server *testserver.Redis
	ids    transports.IDSource
	// onCommand, if set, runs before each command is sent, and onReply once it has its answer.
	onCommand, onReply commandHook
}

type commandHook = atomic.Pointer[func(context.Context, redis.Cmder)]

func startKeeper(t *testing.T, serverArgs ...string) *keeper {
	t.Parallel()
	k := &keeper{t: t, server: testserver.StartRedis(t, serverArgs...)}
	client := redis.NewClient(&redis.Options{Addr: k.server.Addr, ContextTimeoutEnabled: true})
	client.AddHook(k)
	var err error
	k.Transport, err = redisstream.New(t.Context(), client, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = k.Close(), client.Close() })
	require.NoError(t, k.Declare(t.Context(), keptQueue))
	require.NoError(t, k.server.Client().Save(t.Context()).Err())
	return k
}

func (k *keeper) DialHook(next redis.DialHook) redis.DialHook { return next }

func (k *keeper) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		show(ctx, &k.onCommand, cmd)
		defer show(ctx, &k.onReply, cmd)
		return next(ctx, cmd)
	}
}

func (k *keeper) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		show(ctx, &k.onCommand, cmds...)
		defer show(ctx, &k.onReply, cmds...)
		return next(ctx, cmds)
	}
}

func show(ctx context.Context, hook *commandHook, cmds ...redis.Cmder) {
	if fn := hook.Load(); fn != nil {
		for _, cmd := range cmds {
			(*fn)(ctx, cmd)
		}
	}
}

// hold keeps back the first command that matches, until release.
func (k *keeper) hold(matches func(context.Context, redis.Cmder) bool) (held <-chan struct{}, release func()) {
	return k.holdAt(&k.onCommand, matches)
}

func (k *keeper) holdAt(hook *commandHook, matches func(context.Context, redis.Cmder) bool) (held <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	hook.Store(new(func(ctx context.Context, cmd redis.Cmder) {
		if matches(ctx, cmd) && !taken.Swap(true) {
			close(arrived)
			<-released
		}
	}))
	release = sync.OnceFunc(func() { close(released) })
	k.t.Cleanup(release)
	return arrived, release
}

func isKeptCommit(_ context.Context, cmd redis.Cmder) bool {
	return cmd.Name() == "evalsha" && strings.Contains(fmt.Sprint(cmd.Args()[4]), ".kept")
}

func (k *keeper) batch(head string) *transports.Batch {
	entry := transports.Entry{ID: k.ids.Next(time.Now(), keptQueue.Shard()), Head: []byte(head)}
	return &transports.Batch{Durable: true, RestoredState: []byte("again"), Appends: []transports.Append{
		{Shard: keptQueue.Shard(), Queues: []transports.Queue{keptQueue}, Entries: []transports.Entry{entry}},
	}}
}

func (k *keeper) commit(b *transports.Batch) error {
	_, err := k.Commit(apptest.Context(k.t), b)
	return err
}

func (k *keeper) send(head string) { require.NoError(k.t, k.commit(k.batch(head))) }

func (k *keeper) crash() {
	k.server.Kill()
	k.server.Restart()
}

// stored closes the sender, and gives what another transport then finds.
func (k *keeper) stored() (heads []string) {
	require.NoError(k.t, k.Close())
	reader, err := redisstream.Open(k.t.Context(), k.server.URL(), quiet)
	require.NoError(k.t, err)
	defer reader.Close()
	messages, err := reader.Browse(k.t.Context(), keptQueue, transports.Ready, nil, 1000)
	require.NoError(k.t, err)
	for _, m := range messages {
		heads = append(heads, string(m.Head))
	}
	return heads
}

func TestNoSendOvertakesALostOneWhicheverTokenItHas(t *testing.T) {
	k := startKeeper(t)
	k.send("lost")
	held, release := k.hold(isKeptCommit)
	slow := apptest.Async(func() error { return k.commit(k.batch("slow")) })
	apptest.Next(t, held)
	k.crash()
	k.send("newer")
	release()
	require.NoError(t, apptest.Next(t, slow))
	assert.Equal(t, []string{"lost", "newer", "slow"}, k.stored())
}

func TestASendAsTheTailEndsKeepsItsTokenThroughALongOutage(t *testing.T) {
	k := startKeeper(t)
	held, release := k.hold(func(_ context.Context, cmd redis.Cmder) bool { return cmd.Name() == "pexpire" })
	refused := k.batch("refused")
	refused.Guards = []transports.Guard{{Key: transports.RecordKey{Name: "none"}, Version: "1"}}
	require.NoError(t, k.commit(refused))
	apptest.Next(t, held)
	k.send("kept")
	release()
	client := k.server.Client()
	var ages []time.Duration
	apptest.Until(t, "the ended tail's token has a short life", func() bool {
		ages = nil
		for _, token := range client.Keys(t.Context(), "*.kept*").Val() {
			ages = append(ages, client.PTTL(t.Context(), token).Val())
		}
		return slices.Min(ages) < time.Hour
	})
	assert.Greater(t, slices.Max(ages), time.Hour, "or the send would be taken for lost, and stored twice")
}

var withoutInfo = []string{"--user", "default", "on", "nopass", "~*", "&*", "+@all", "-info"}

func TestAFlushIsNoLossWhereInfoIsRefused(t *testing.T) {
	k := startKeeper(t, withoutInfo...)
	k.send("flushed")
	require.NoError(t, k.server.Client().FlushAll(t.Context()).Err())
	k.send("after the flush")
	assert.Equal(t, []string{"after the flush"}, k.stored())
}

func TestACrashThatFailsNoCallIsALossWhereInfoIsRefused(t *testing.T) {
	k := startKeeper(t, withoutInfo...)
	k.send("lost")
	checking, release := k.hold(func(_ context.Context, cmd redis.Cmder) bool { return cmd.Name() == "get" })
	apptest.Next(t, checking)
	k.crash()
	other := opener(k.server.URL())(t, "other")
	defer other.Close()
	_, err := other.Records(t.Context(), transports.RecordKey{Name: "loads the script that the check uses"})
	require.NoError(t, err)
	release()
	k.send("newer")
	assert.Equal(t, []string{"lost", "newer"}, k.stored())
}

func TestAFlushSoonAfterARestartIsNoLoss(t *testing.T) {
	k := startKeeper(t, "--appendonly", "yes", "--appendfsync", "always")
	k.send("flushed")
	k.crash()
	var checks atomic.Int32
	k.onCommand.Store(new(func(_ context.Context, cmd redis.Cmder) {
		if cmd.Name() == "get" {
			checks.Add(1)
		}
	}))
	apptest.Until(t, "the sender has seen that its send survived", func() bool { return checks.Load() > 3 })
	require.NoError(t, k.server.Client().FlushAll(t.Context()).Err())
	k.send("after the flush")
	assert.Equal(t, []string{"after the flush"}, k.stored())
}

func TestManyLostSendsAreStoredAgainTogether(t *testing.T) {
	k := startKeeper(t)
	var want []string
	for i := range 500 {
		want = append(want, strconv.Itoa(i))
		k.send(want[i])
	}
	var commits atomic.Int32
	k.onCommand.Store(new(func(ctx context.Context, cmd redis.Cmder) {
		if isKeptCommit(ctx, cmd) {
			commits.Add(1)
		}
	}))
	k.crash()
	k.send("newer")
	assert.Equal(t, append(want, "newer"), k.stored())
	assert.Less(t, commits.Load(), int32(20), "every new send waits for them")
}

func TestAFullTailStillHasItsLatestSends(t *testing.T) {
	k := startKeeper(t)
	var want []string
	for i := range 90 {
		if i == 80 {
			require.NoError(t, k.server.Client().Save(t.Context()).Err())
		}
		want = append(want, strings.Repeat(string(rune('!'+i)), 900<<10+i%3*100<<10))
		k.send(want[i])
	}
	k.crash()
	k.send("newer")
	assert.True(t, slices.Equal(append(want, "newer"), k.stored()))
}

func TestCloseLetsARestoreFinishUnlessItIsCalledAgain(t *testing.T) {
	for name, again := range map[string]bool{"once": false, "again": true} {
		t.Run(name, func(t *testing.T) {
			k := startKeeper(t)
			k.send("lost")
			restoring, release := k.hold(isKeptCommit)
			k.crash()
			apptest.Next(t, restoring)
			closed := apptest.Async(k.Close)
			if again {
				require.NoError(t, k.Close())
				require.NoError(t, apptest.Next(t, closed))
				return
			}
			select {
			case <-closed:
				t.Fatal("Close gave up a message that Redis was about to get")
			case <-time.After(600 * time.Millisecond):
			}
			release()
			require.NoError(t, apptest.Next(t, closed)) // stored closes it again, which would cut the restore short
			assert.Equal(t, []string{"lost"}, k.stored())
		})
	}
}

// An outbox's target records how far it has got. If that stayed lost, the same messages would be forwarded again.
func TestARecordIsStoredAgainWithItsMessagesUnlessItHasChanged(t *testing.T) {
	for name, want := range map[string]string{"unchanged": "second", "changed": "another's"} {
		t.Run(name, func(t *testing.T) {
			k := startKeeper(t)
			mark, version := transports.RecordKey{Shard: keptQueue.Shard(), Name: "mark"}, ""
			for _, text := range []string{"first", "second"} {
				b := k.batch(text)
				b.Replace(mark, version, []byte(text), time.Hour)
				version = b.Puts[0].Version
				require.NoError(t, k.commit(b))
			}
			restoring, release := k.hold(isKeptCommit)
			k.crash()
			apptest.Next(t, restoring)
			if name == "changed" {
				b := new(transports.Batch)
				b.Replace(mark, "", []byte(want), time.Hour)
				require.NoError(t, k.commit(b))
			}
			release()
			k.send("newer")
			records, err := k.Records(t.Context(), mark)
			require.NoError(t, err)
			assert.Equal(t, want, string(records[0].Value))
			assert.Equal(t, []string{"first", "second", "newer"}, k.stored())
		})
	}
}
