package main

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/transports/sqlite"
	"github.com/onmessage/onmessage/watermillbridge"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAnOrderIsBilledAndMailed(t *testing.T) {
	store, err := sqlite.Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	app := framework.New(store, framework.Config{Logger: slog.New(slog.DiscardHandler)})
	printed, out := io.Pipe()
	defer time.AfterFunc(time.Minute, func() { out.CloseWithError(errors.New("nothing was mailed")) }).Stop()
	require.NoError(t, setup(app, out))
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, watermillbridge.NewPublisher(app).Publish("orders", wm.NewMessage("order-7", []byte("two pizzas"))))
	line, err := bufio.NewReader(printed).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "mailed \"invoice for two pizzas\"\n", line)
	assert.NoError(t, app.Shutdown(t.Context()))
}
