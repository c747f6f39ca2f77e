package relay_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/relay"
)

func TestOneRedisDatabaseIsOneStoreHoweverItsNumberIsWritten(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t).URL()
	for from, into := range map[string]string{"": "/0", "/2": "?db=2"} {
		err := relay.Run(apptest.Context(t), apptest.At(t, server+from).App().App, apptest.At(t, server+into).App().App, jobsRoute)
		require.ErrorContains(t, err, "back to their source", into)
	}
}

func TestTwoDatabasesOfOneRedisAreRelayedIntoAThird(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t).URL()
	into := apptest.At(t, server).App()
	into.PutTexts(jobs, "own")
	for _, database := range []string{"?db=1", "?db=2"} {
		from := apptest.At(t, server+database).App()
		from.PutTexts(jobs, database)
		start(t, from.App, into.App, jobsRoute)
	}
	into.AwaitCounts(jobsQueue, apptest.Counts{Waiting: 3})
}
