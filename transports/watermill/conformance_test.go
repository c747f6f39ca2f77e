package watermill_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
	"github.com/onmessage/onmessage/transports/transporttest"
	"github.com/onmessage/onmessage/transports/watermill"
	"github.com/onmessage/onmessage/watermillbridge"
)

func TestConformance(t *testing.T) {
	onEach(t, func(t *testing.T, open opener) {
		transporttest.Run(t, func(_ *testing.T, namespace string) transports.Transport {
			return open(watermill.WithNamespace(namespace))
		})
	}, "rabbitmq", "watermill+redis")
}

// oneLane has a plugged-in Pub/Sub subscribed to once, as Concurrency 1 does.
type oneLane struct{ transports.Transport }

func (o oneLane) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	m.Slots = 1
	return o.Transport.Join(ctx, m)
}

// The suite holds many messages at once and expects them in order. The bridge is a Pub/Sub that can do both.
func TestConformanceOfAPluggedInPubSub(t *testing.T) {
	t.Parallel()
	store, err := sqlite.Open(t.Context(), "sqlite:"+filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	app := newApp(t, store, framework.Config{})
	transporttest.Run(t, func(t *testing.T, namespace string) transports.Transport {
		store, err := watermill.New(watermillbridge.NewPublisher(app), watermill.Groups(func(group string) (wm.Subscriber, error) {
			return watermillbridge.NewSubscriber(app, watermillbridge.SubscriberConfig{ConsumerGroup: group, MaxInFlight: 32, CloseTimeout: time.Second}), nil
		}), watermill.WithNamespace(namespace), watermill.WithLogger(quiet))
		require.NoError(t, err)
		return oneLane{store}
	})
}
