package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/internal/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const afternoon = `Afternoon. Management, HR and accounting subscribe to topic:resignations.
Accounting goes offline.
Pat sends one resignation.
  management reads "I resign, to keep bees. Pat"
  HR reads "I resign, to keep bees. Pat"
Accounting comes back, and catches up.
  accounting reads "I resign, to keep bees. Pat"
Everyone knows. The day is over.
`

func requireStory(t *testing.T) {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	morning, rest, _ := strings.Cut(out.String(), "\n\n")
	require.Equal(t, afternoon, rest)
	require.Equal(t, len(letters), strings.Count(morning, " answers "), morning)
	for _, text := range letters {
		require.Contains(t, morning, fmt.Sprintf("answers %q", text))
	}
	for _, name := range clerks {
		require.Contains(t, morning, name+" answers")
	}
	require.True(t, strings.HasSuffix(morning, "All 12 letters are answered."), morning)
}

func TestWithNoServerItLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("TMPDIR", dir)
	t.Setenv("ONMESSAGE_URL", "")
	requireStory(t)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestOnRedisItRunsAgainDespiteOldMail(t *testing.T) {
	t.Setenv("ONMESSAGE_URL", testserver.StartRedis(t).URL())
	requireStory(t)

	app, err := worker.Open(t.Context())
	require.NoError(t, err)
	for _, to := range []message.Destination{message.Queue("marketing"), message.Topic("resignations")} {
		_, err = app.Send(t.Context(), to, message.Text("left by a run that was interrupted"))
		require.NoError(t, err)
	}
	require.NoError(t, app.Shutdown(t.Context()))
	requireStory(t)
}

func TestOnRabbitMQ(t *testing.T) {
	t.Setenv("ONMESSAGE_URL", testserver.StartRabbitMQ(t).URL())
	requireStory(t)
}
