package watermillbridge_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/redisstream"
	"github.com/onmessage/onmessage/transports/sqlite"
	"github.com/onmessage/onmessage/watermillbridge"
)

const patience = 30 * time.Second

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	// Watermill's own test leaves this goroutine waiting on a channel that it never closes.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/ThreeDotsLabs/watermill/pubsub/tests.TestReconnect.func2"))
}

func newApp(tb testing.TB, store transports.Transport, err error) *framework.App {
	require.NoError(tb, err)
	app := framework.New(store, framework.Config{Logger: quiet})
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(tb, app.Shutdown(ctx))
	})
	return app
}

func onSQLite(tb testing.TB) *framework.App {
	store, err := sqlite.Open(tb.Context(), "sqlite:"+filepath.Join(tb.TempDir(), "store.db"))
	return newApp(tb, store, err)
}

func onRedis(tb testing.TB, url string) *framework.App {
	store, err := redisstream.Open(tb.Context(), url, redisstream.WithLogger(quiet))
	return newApp(tb, store, err)
}

func newSubscriber(tb testing.TB, app *framework.App, cfg watermillbridge.SubscriberConfig) *watermillbridge.Subscriber {
	subscriber := watermillbridge.NewSubscriber(app, cfg)
	tb.Cleanup(func() { require.NoError(tb, subscriber.Close()) })
	return subscriber
}

func subscribe(tb testing.TB, app *framework.App, topic string, cfg watermillbridge.SubscriberConfig) <-chan *wm.Message {
	messages, err := newSubscriber(tb, app, cfg).Subscribe(tb.Context(), topic)
	require.NoError(tb, err)
	return messages
}

func group(name string) watermillbridge.SubscriberConfig {
	return watermillbridge.SubscriberConfig{ConsumerGroup: name}
}

// publish sends messages with these UUIDs.
func publish(tb testing.TB, publisher wm.Publisher, topic string, uuids ...string) {
	var messages []*wm.Message
	for _, uuid := range uuids {
		messages = append(messages, wm.NewMessage(uuid, []byte("payload")))
	}
	require.NoError(tb, publisher.Publish(topic, messages...))
}

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

func next[T any](tb testing.TB, from <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(tb, "nothing came")
	}
	return value
}

// take acknowledges the next messages, which must have these UUIDs.
func take(tb testing.TB, from <-chan *wm.Message, uuids ...string) {
	tb.Helper()
	for _, uuid := range uuids {
		w := next(tb, from)
		w.Ack()
		require.Equal(tb, uuid, w.UUID)
	}
}

func runRouter(tb testing.TB, setup func(*wm.Router)) *wm.Router {
	router, err := wm.NewRouter(wm.RouterConfig{}, nil)
	require.NoError(tb, err)
	setup(router)
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(context.Background()) }()
	tb.Cleanup(func() {
		require.NoError(tb, router.Close())
		require.NoError(tb, <-stopped)
	})
	next(tb, router.Running())
	return router
}
