package redisstream_test

import (
	"context"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
	"github.com/onmessage/onmessage/transports/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = redisstream.WithLogger(slog.New(slog.DiscardHandler))

func opener(url string, opts ...redisstream.Option) transporttest.Opener {
	return func(t *testing.T, namespace string) transports.Transport {
		store, err := redisstream.Open(t.Context(), url, append(slices.Clip(opts), redisstream.WithNamespace(namespace), quiet)...)
		require.NoError(t, err)
		return store
	}
}

func TestConformanceOnOneServer(t *testing.T) {
	server := testserver.StartRedis(t)
	client := server.Client()
	transporttest.Run(t, func(t *testing.T, namespace string) transports.Transport {
		t.Cleanup(func() { assert.Empty(t, leftovers(client, namespace)) })
		return opener(server.URL())(t, namespace)
	})
}

var keyOfMessages = regexp.MustCompile(`\|(body\|.*|key\|.*|held\|.*|line\|.*|states|ready|lined|blocked|delayed|dead|due|behind|left|expiry2?|partExpiry|unique)$`)

// leftovers gives what is still stored for messages, if the namespace has no message.
func leftovers(client *redis.Client, namespace string) (left []string) {
	ctx := context.Background()
	for _, key := range client.Keys(ctx, namespace+"|*").Val() {
		switch {
		case strings.HasSuffix(key, "|entries"), strings.HasSuffix(key, "|stream") && client.XLen(ctx, key).Val() > 0:
			return nil
		case keyOfMessages.MatchString(key):
			left = append(left, key)
		case strings.HasSuffix(key, "|meta"):
			for _, counter := range []string{"moreReady", "moreHeld"} {
				if n, _ := client.HGet(ctx, key, counter).Int(); n != 0 {
					left = append(left, key+" "+counter)
				}
			}
		}
	}
	return left
}

func TestConformanceWithoutPacks(t *testing.T) {
	transporttest.Run(t, opener(testserver.StartRedis(t).URL(), redisstream.WithoutPacks()))
}

func TestConformanceOnCluster(t *testing.T) {
	transporttest.Run(t, opener(testserver.StartCluster(t, 3, 0).URL()))
}
