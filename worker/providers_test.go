package worker

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

func TestEachOfManyBindingsHasItsDepth(t *testing.T) {
	const bindings = 510
	var endpoints Endpoints
	app, err := Open(t.Context(), WithURL("sqlite::memory:"), WithEndpoints(&endpoints))
	require.NoError(t, err)
	defer func() { assert.NoError(t, app.Shutdown(t.Context())) }()
	for i := range bindings {
		app.OnMessage(framework.Binding{Queue: fmt.Sprint("q", i), Concurrency: 1}, func(context.Context, *message.Message) error { return nil })
	}
	require.NoError(t, app.Start(t.Context()))

	page := httptest.NewRecorder()
	endpoints.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	assert.Equal(t, 4*bindings, strings.Count(page.Body.String(), "\nonmessage_queue_depth{"))
}
