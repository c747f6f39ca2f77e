package redisstream_test

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/apptest"
)

func isTailCheck(_ context.Context, cmd redis.Cmder) bool { return cmd.Name() == "get" }

func TestWhatWasSentDuringACheckIsRestoredAfterWhatCameBefore(t *testing.T) {
	k := startKeeper(t)
	k.send("before the check")
	checking, release := k.hold(isTailCheck)
	apptest.Next(t, checking)
	k.send("during the check")
	k.crash()
	release()
	k.send("newer")
	assert.Equal(t, []string{"before the check", "during the check", "newer"}, k.stored())
}

func TestNoSendOvertakesALostOneWhoseAnswerOvertookAnother(t *testing.T) {
	k := startKeeper(t)
	k.send("first")
	stored, passAnswer := k.holdAt(&k.onReply, carries("answered late"))
	late := apptest.Async(func() error { return k.commit(k.batch("answered late")) })
	apptest.Next(t, stored)
	require.NoError(t, k.server.Client().Save(t.Context()).Err())
	k.send("lost")
	passAnswer()
	require.NoError(t, apptest.Next(t, late))

	checking, check := k.hold(isTailCheck)
	apptest.Next(t, checking)
	k.crash()
	answered, passAnswer := k.holdAt(&k.onReply, func(ctx context.Context, cmd redis.Cmder) bool {
		return carries("newer")(ctx, cmd) && !redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT")
	})
	sent := apptest.Async(func() error { return k.commit(k.batch("newer")) })
	apptest.Next(t, answered)
	passAnswer()
	check()
	require.NoError(t, apptest.Next(t, sent))
	assert.Equal(t, []string{"first", "answered late", "lost", "newer"}, k.stored())
}
