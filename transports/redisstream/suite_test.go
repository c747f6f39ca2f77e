package redisstream_test

import (
	"log/slog"
	"slices"
	"testing"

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
	transporttest.Run(t, opener(testserver.StartRedis(t).URL()))
}

func TestConformanceWithoutPacks(t *testing.T) {
	transporttest.Run(t, opener(testserver.StartRedis(t).URL(), redisstream.WithoutPacks()))
}

func TestConformanceOnCluster(t *testing.T) {
	transporttest.Run(t, opener(testserver.StartCluster(t, 3, 0).URL()))
}
