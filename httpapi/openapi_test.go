package httpapi_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/httpmessage"
	"github.com/onmessage/onmessage/internal/input"
)

func parametersIn(place string, path *openapi3.PathItem, operation *openapi3.Operation) (names []string) {
	for _, parameter := range slices.Concat(path.Parameters, operation.Parameters) {
		if parameter.Value.In == place {
			names = append(names, parameter.Value.Name)
		}
	}
	return names
}

func TestTheDescriptionHasEveryRouteAndNoOther(t *testing.T) {
	described, err := description()
	require.NoError(t, err)
	require.NoError(t, described.Validate(t.Context()))
	operations := map[string][]string{}
	for name, path := range described.Paths.Map() {
		for method, operation := range path.Operations() {
			operations[method+" "+name] = parametersIn("query", path, operation)
		}
	}
	s := newSite(t, inMemory(t))
	assert.Equal(t, s.api.Operations(), operations)

	file, err := os.ReadFile("openapi.yaml")
	require.NoError(t, err)
	assert.Equal(t, string(file), s.expect(http.StatusOK, get, "/openapi.yaml", "").body)
}

func TestTheDescriptionHasEveryHeader(t *testing.T) {
	described, err := description()
	require.NoError(t, err)
	for name, path := range described.Paths.Map() {
		want := append(httpmessage.Names(), "traceparent")
		if strings.HasPrefix(name, "/v1/requests/") {
			want = slices.DeleteFunc(want, func(header string) bool { return header == "Message-Reply-To" })
		}
		if path.Post != nil {
			assert.ElementsMatch(t, want, parametersIn("header", path, path.Post), name)
		}
	}
	fields := []string{"body", "body_base64", "properties"}
	for _, header := range input.AllHeaders() {
		fields = append(fields, strings.ReplaceAll(header.Name, "-", "_"))
	}
	assert.ElementsMatch(t, fields, slices.Collect(maps.Keys(described.Components.Schemas["Message"].Value.Properties)))
}

func TestTheValidatorTellsGoodFromBad(t *testing.T) {
	const sent = `{"id": "` + someID + `", "destination": "queue:q", "duplicate": false, "unrouted": false}`
	const full = `{"title": "", "status": 429, "detail": "", "stored": "no"}`
	for _, c := range []struct {
		path, priority string
		status         int
		contentType    string
		answer, fault  string
	}{
		{toOrders, "5", 201, "application/json", sent, ""},
		{toOrders, "6", 201, "application/json", sent, "Message-Priority"},
		{toOrders, "5", 201, "application/json", `{"id": "` + someID + `"}`, "destination"},
		{toOrders, "5", 200, "application/json", sent, "Content-Type"},
		{toOrders, "5", 429, "application/problem+json", full, "Retry-After"},
		{"/v1/other", "5", 201, "application/json", sent, "no matching operation"},
	} {
		r := httptest.NewRequest(post, c.path, nil)
		r.Header.Set("Message-Priority", c.priority)
		if err := disagreement(r, nil, c.status, http.Header{"Content-Type": {c.contentType}}, []byte(c.answer)); c.fault == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.fault)
		}
	}
}
