package console_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/console"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

// slowToBrowse is a store that takes a second for each page of messages.
type slowToBrowse struct{ *sqlite.Transport }

func (s slowToBrowse) Browse(ctx context.Context, q transports.Queue, status transports.Status, after *transports.Stored, limit int) ([]transports.Stored, error) {
	time.Sleep(time.Second)
	return s.Transport.Browse(ctx, q, status, after, limit)
}

func TestASlowReadingDoesNotFreezeAListOfMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := appOn(t, slowToBrowse{memoryStore(t)})
		c, err := console.New(app, console.Config{Auth: console.LoopbackOnly()})
		require.NoError(t, err)
		defer c.Close()
		for _, text := range []string{"first-body", "second-body"} {
			_, err := app.Send(t.Context(), orders, message.Text(text))
			require.NoError(t, err)
			var page *httptest.ResponseRecorder
			for range 15 {
				time.Sleep(2 * time.Second)
				refresh := httptest.NewRequest(http.MethodGet, "http://127.0.0.1/queue?q=orders", nil)
				refresh.RemoteAddr, page = "127.0.0.1:1", httptest.NewRecorder()
				refresh.Header.Set("Console-Refresh", "1")
				c.ServeHTTP(page, refresh)
			}
			assert.Contains(t, page.Body.String(), text)
		}
	})
}
