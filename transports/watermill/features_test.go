package watermill_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testserver"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
	"github.com/onmessage/onmessage/transports/sqlite"
)

func TestTheDocumentedFeaturesAreTheDeclaredOnes(t *testing.T) {
	t.Parallel()
	onRedis, err := redisstream.Open(t.Context(), testserver.StartRedis(t).URL(), redisstream.WithLogger(quiet))
	require.NoError(t, err)
	inMemory, err := sqlite.Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	stores := []transports.Transport{onRedis, inMemory, onRabbitMQ(t)(), onStreams(t)(), onGoChannel(t)()}

	table := "| Feature | Redis | SQLite | RabbitMQ | `watermill+redis` | Other Pub/Sub |\n|---|---|---|---|---|---|\n"
	for i, name := range transports.AllFeatures.Names() {
		cells := []string{name}
		for _, store := range stores {
			cells = append(cells, map[bool]string{true: "yes", false: "no"}[store.Describe().Features.Has(1<<i)])
		}
		table += "| " + strings.Join(cells, " | ") + " |\n"
	}
	page, err := os.ReadFile("../../docs/transports.md")
	require.NoError(t, err)
	assert.Contains(t, string(page), table+"\n")
	for _, store := range stores {
		assert.NoError(t, store.Close())
	}
}
