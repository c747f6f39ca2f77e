package redisstream_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
)

// userWith makes a user who may do everything, and then applies rules. It gives that user's URL.
func userWith(t *testing.T, server *testserver.Redis, name string, rules ...any) string {
	require.NoError(t, server.Client().Do(t.Context(), append([]any{"ACL", "SETUSER", name, "on", ">pw", "~*", "&*", "+@all"}, rules...)...).Err())
	return "redis://" + name + ":pw@" + server.Addr
}

// handle starts a worker on orders, and gives the bodies that it handles.
func handle(t *testing.T, app *framework.App) <-chan string {
	bodies := make(chan string, 1000)
	app.OnMessage(framework.Binding{Queue: "orders", Concurrency: 8}, func(_ context.Context, m *message.Message) error {
		bodies <- m.Text()
		return nil
	})
	require.NoError(t, app.Start(t.Context()))
	return bodies
}

func await(t *testing.T, bodies <-chan string, count int) {
	t.Helper()
	for range count {
		select {
		case <-bodies:
		case <-time.After(patience):
			require.FailNow(t, "a message was not handled")
		}
	}
}

func TestSendsAndWorkersDoWithoutInfoOrWait(t *testing.T) {
	t.Parallel()
	master, _ := testserver.StartReplicated(t)
	for i, rule := range []string{"-info", "-wait"} {
		url := userWith(t, master, fmt.Sprint("u", i), rule)
		app := newApp(t, url, 0)
		sendNumbers(t, app, 100, 1)
		sendNumbers(t, app, 100, 1)
		await(t, handle(t, app), 200)
		require.NoError(t, app.Shutdown(t.Context()))
		assert.Zero(t, master.Client().XLen(t.Context(), streamKey(t, master.Client())).Val(), rule)
	}
}

func TestReplicasThatAreRequiredNeedWaitButNotInfo(t *testing.T) {
	t.Parallel()
	master, replica := testserver.StartReplicated(t)
	_, err := redisstream.Open(t.Context(), userWith(t, master, "hasty", "-wait")+"?replicas=1", quiet)
	require.ErrorContains(t, err, "needs WAIT")
	assert.NotErrorIs(t, err, transports.ErrUnreachable)

	url := userWith(t, master, "blind", "-info") + "?replicas=1"
	app := newApp(t, url, 0)
	sendNumbers(t, app, 1, 1)
	assert.EqualValues(t, 1, replica.Client().XLen(t.Context(), streamKey(t, master.Client())).Val())

	// If WAIT goes later, the send that finds out is stored, and the next is refused before it writes.
	userWith(t, master, "blind", "-wait")
	sendNumbers(t, app, 1, 1)
	_, err = app.Send(t.Context(), orders.Destination, message.Text("refused"))
	require.ErrorContains(t, err, "needs WAIT")
	assert.EqualValues(t, 2, master.Client().XLen(t.Context(), streamKey(t, master.Client())).Val())
}

func TestAnIdleWorkerGetsMessagesWithoutChannels(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client, url := server.Client(), userWith(t, server, "new", "resetchannels")
	app := newApp(t, url, time.Hour) // no heartbeat comes to its aid
	bodies := handle(t, app)
	meta := strings.TrimSuffix(streamKey(t, client), "stream") + "meta"
	for range 2 {
		require.Eventually(t, func() bool { return client.HExists(t.Context(), meta, "asleep").Val() }, patience, time.Millisecond)
		sendNumbers(t, app, 1, 1)
		await(t, bodies, 1)
	}
}

func TestAWorkerPollsOnceASenderCouldNotWakeIt(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	store := opener(server.URL())(t, "n")
	defer store.Close()
	consumer := join(t, store, "me")
	sleepsFor := func() time.Duration {
		_, err := store.Heartbeat(t.Context(), []transports.Beat{{Consumer: consumer}})
		require.NoError(t, err)
		fetched, err := consumer.Fetch(t.Context(), transports.FetchRequest{Max: 1})
		require.NoError(t, err)
		return fetched.RetryIn
	}
	require.Zero(t, sleepsFor())
	sendNumbers(t, newApp(t, userWith(t, server, "mute", "resetchannels"), 0), 1, 1)
	assert.Positive(t, sleepsFor())
}

func TestAFailoverByDNSIsFollowedAtOnce(t *testing.T) {
	t.Parallel()
	old, successor := testserver.StartReplicated(t)
	name := testserver.StartProxy(t, old.Addr)
	// With this lease, no heartbeat finds the new master for them.
	sender, worker := newApp(t, "redis://"+name.Addr+"?replicas=1", time.Hour), newApp(t, "redis://"+name.Addr, time.Hour)
	// The worker is kept busy, since only a heartbeat would wake one that fell asleep on the old master.
	gate, small, large := apptest.NewGate(t), make(chan string, 10), make(chan string, 10)
	worker.OnMessage(framework.Binding{Queue: "orders", Concurrency: 1}, func(ctx context.Context, m *message.Message) error {
		if len(m.Body) > 1000 {
			large <- m.Text()
			return nil
		}
		small <- m.Text()
		return gate.Wait(ctx)
	})
	require.NoError(t, worker.Start(t.Context()))
	sendNumbers(t, sender, 1, 1)
	await(t, small, 1)

	successor.Promote()
	name.SetTarget(successor.Addr)
	old.Follow(successor)
	sendNumbers(t, sender, 3, 9000)
	gate.Open()
	await(t, large, 3)
}

func TestASenderThatWaitsForReplicasLeavesADemotedMaster(t *testing.T) {
	t.Parallel()
	old, successor := testserver.StartReplicated(t)
	successor.Promote()
	name := testserver.StartProxy(t, old.Addr)
	store := opener("redis://"+name.Addr+"?replicas=1")(t, "n")
	defer store.Close()
	name.SetTarget(successor.Addr)
	old.Follow(successor)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := store.Commit(ctx, &transports.Batch{Durable: true, Puts: []transports.Put{{Key: transports.RecordKey{Name: "r"}, Record: transports.Record{Version: "1"}}}})
	require.NoError(t, err)
}

// longestRequest records the most arguments that a client has sent in one command.
type longestRequest struct{ atomic.Int64 }

func (*longestRequest) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *longestRequest) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		l.note(cmd)
		return next(ctx, cmd)
	}
}

func (l *longestRequest) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			l.note(cmd)
		}
		return next(ctx, cmds)
	}
}

func (l *longestRequest) note(cmd redis.Cmder) {
	for old, n := l.Load(), int64(len(cmd.Args())); n > old && !l.CompareAndSwap(old, n); {
		old = l.Load()
	}
}

func TestNoRequestHasMoreThan3999Arguments(t *testing.T) {
	t.Parallel()
	r, longest := &rewinder{T: t, client: testserver.StartRedis(t).Client()}, new(longestRequest)
	r.client.AddHook(longest)
	var err error
	r.store, err = redisstream.New(t.Context(), r.client, quiet, redisstream.WithoutPacks())
	require.NoError(t, err)
	defer r.store.Close()
	consumer := join(t, r.store, "me")

	for _, count := range []int{3985, 3992, 9000} {
		letters := strings.Repeat("\x00a\xff", count)[:count]
		r.send(letters)
		held := r.fetch(consumer, count)
		listed, err := r.store.Held(t.Context(), orders, "me", count, nil)
		require.NoError(t, err)
		var bodies []byte
		for _, m := range listed {
			bodies = append(bodies, m.Body...)
		}
		require.Equal(t, letters, string(bodies))

		require.Empty(t, r.ack(held[count-1]))
		require.Equal(t, []int{count - 1}, r.ack(held...), "all or none")
		require.Empty(t, r.ack(held[:count-1]...))
	}
	assert.Zero(t, r.client.XLen(t.Context(), streamKey(t, r.client)).Val())
	assert.InDelta(t, 3990, longest.Load(), 9)
}

func TestDoctorTriesWhatSendersAndWorkersNeed(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	levels := func(rule string) (work, wakeups transports.Level) {
		store := opener(userWith(t, server, "u", rule))(t, "n")
		defer store.Close()
		return findingOf(t, store, "trial").Level, findingOf(t, store, "wake-ups").Level
	}
	work, wakeups := levels("-info")
	assert.Equal(t, []transports.Level{transports.OK, transports.OK}, []transports.Level{work, wakeups})
	assert.Empty(t, server.Client().Keys(t.Context(), "*doctor*").Val(), "it leaves nothing")
	assert.Empty(t, server.Client().SMembers(t.Context(), "n|{000000}|queues").Val())

	for _, rule := range []string{"resetchannels", "-publish", "-subscribe"} {
		work, wakeups := levels(rule)
		assert.Equal(t, []transports.Level{transports.OK, transports.Warning}, []transports.Level{work, wakeups}, rule)
	}
	// Connecting needs the first of these, and waking the next. The last are for administration, repairs and speed.
	const untried = " get time info wait select ping publish subscribe unsubscribe hkeys scan xclaim xsetid pexpiretime getrange zlexcount xrevrange "
	for _, word := range documentedACL(t) {
		if command, allowed := strings.CutPrefix(word, "+"); allowed && !strings.Contains(untried, " "+command+" ") {
			require.NoError(t, server.Client().ScriptFlush(t.Context()).Err())
			store := opener(userWith(t, server, "u", "-"+command))(t, "n")
			assert.Equal(t, transports.Problem, findingOf(t, store, "trial").Level, command)
			require.NoError(t, store.Close())
		}
	}
}
