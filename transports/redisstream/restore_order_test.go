package redisstream_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/transports"
)

// carries matches the commit of the message with this head.
func carries(head string) func(context.Context, redis.Cmder) bool {
	return func(ctx context.Context, cmd redis.Cmder) bool {
		return isKeptCommit(ctx, cmd) && slices.ContainsFunc(cmd.Args(), func(arg any) bool {
			return strings.Contains(fmt.Sprintf("%s", arg), head)
		})
	}
}

// sendAside returns once the send is on its way, where it stays until arrive.
func (k *keeper) sendAside(b *transports.Batch) (done <-chan error, arrive func()) {
	held, arrive := k.hold(carries(string(b.Appends[0].Entries[0].Head)))
	done = apptest.Async(func() error { return k.commit(b) })
	apptest.Next(k.t, held)
	return done, arrive
}

func TestASendOnItsWayOvertakesNoPartOfARestore(t *testing.T) {
	k := startKeeper(t)
	k.send("lost first")
	last := k.batch("lost last")
	last.DedupWindow = 1 // so it is restored in a commit of its own
	require.NoError(t, k.commit(last))

	// A send that stores nothing has their token for a moment. So the next takes another, and theirs is free again.
	refused := k.batch("refused")
	refused.Guards = []transports.Guard{{Key: transports.RecordKey{Name: "none"}, Version: "1"}}
	refusal, arriveRefused := k.sendAside(refused)
	sent, arrive := k.sendAside(k.batch("on its way"))
	arriveRefused()
	require.NoError(t, apptest.Next(t, refusal))

	halfRestored, finishRestore := k.hold(carries("lost last"))
	k.crash()
	apptest.Next(t, halfRestored)
	answered, passAnswer := k.holdAt(&k.onReply, carries("on its way"))
	arrive()
	apptest.Next(t, answered)
	passAnswer()
	finishRestore()
	require.NoError(t, apptest.Next(t, sent))
	assert.Equal(t, []string{"lost first", "lost last", "on its way"}, k.stored())
}
