package redisstream_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/transports"
)

func TestAJoinThatIsCancelledAsItMakesItsQueueLeavesNoMember(t *testing.T) {
	k := startKeeper(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	joined := false
	k.onCommand.Store(new(func(ctx context.Context, cmd redis.Cmder) {
		if slices.Contains(cmd.Args(), any("the-owner")) {
			joined = true
		} else if joined && cmd.Name() == "evalsha" {
			cancel()
		}
	}))
	_, err := k.Join(ctx, transports.Member{Queue: orders, Owner: "the-owner", Lease: time.Hour})
	require.ErrorIs(t, err, context.Canceled)

	stats, err := k.Stats(t.Context(), []transports.Queue{orders})
	require.NoError(t, err)
	assert.True(t, stats[0].Exists)
	assert.Empty(t, stats[0].Members)
}
