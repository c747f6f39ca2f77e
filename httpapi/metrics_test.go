package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/onmessage/onmessage/httpapi"
)

func TestMetricsAreBehindTheGuard(t *testing.T) {
	const token = "a-token-that-is-long-enough"
	s := guardedSite(t, inMemory(t), httpapi.Token(token))
	s.PutTexts(orders.Destination, "a", "b")
	assert.NotContains(t, s.expect(http.StatusUnauthorized, get, "/metrics", "").body, "orders")
	assert.Regexp(t, `onmessage_queue_depth\{messaging_destination_name="orders",.*state="waiting"\} 2\n`,
		s.expect(http.StatusOK, get, "/metrics", "", "Authorization: Bearer "+token).body)
}
