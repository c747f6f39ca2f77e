package watermillbridge_test

import (
	"io"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testserver"
	"github.com/onmessage/onmessage/watermillbridge"
)

func constructors(app *framework.App, maxInFlight int) (tests.PubSubConstructor, tests.ConsumerGroupPubSubConstructor) {
	inGroup := func(t *testing.T, group string) (wm.Publisher, wm.Subscriber) {
		return watermillbridge.NewPublisher(app), newSubscriber(t, app, watermillbridge.SubscriberConfig{
			ConsumerGroup: group, MaxInFlight: maxInFlight, CloseTimeout: 200 * time.Millisecond,
		})
	}
	return func(t *testing.T) (wm.Publisher, wm.Subscriber) { return inGroup(t, "test") }, inGroup
}

// ONMESSAGE_TEST_FULL=1 runs Watermill's suite with its full numbers of messages.
func TestWatermillsOwnSuite(t *testing.T) {
	t.Parallel()
	for name, maxInFlight := range map[string]int{"one in flight": 1, "many in flight": 64} {
		features := tests.Features{
			ConsumerGroups: true, Persistent: true, ForceShort: os.Getenv("ONMESSAGE_TEST_FULL") == "",
			GuaranteedOrder: maxInFlight == 1, GuaranteedOrderWithSingleSubscriber: true,
		}
		t.Run("sqlite/"+name, func(t *testing.T) {
			t.Parallel()
			plain, inGroup := constructors(onSQLite(t), maxInFlight)
			tests.TestPubSub(t, features, plain, inGroup)
		})
		t.Run("redis/"+name, func(t *testing.T) {
			t.Parallel()
			server, features := testserver.StartRedis(t, "--appendonly", "yes"), features
			// Watermill's restart test races on its own list of messages when the subscriber keeps up with the publisher.
			if maxInFlight == 1 || !underRaceDetector() {
				features.RestartServiceCommand = restartCommand(t, server)
			}
			plain, inGroup := constructors(onRedis(t, server.URL()), maxInFlight)
			tests.TestPubSub(t, features, plain, inGroup)
		})
	}
}

func underRaceDetector() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// restartCommand gives a command that has this process kill and restart the server, and waits until it has.
func restartCommand(t *testing.T, server *testserver.Redis) []string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server.Restart()
			_, _ = io.WriteString(conn, "\n")
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return []string{"bash", "-c", "read < /dev/tcp/127.0.0.1/" + port}
}
