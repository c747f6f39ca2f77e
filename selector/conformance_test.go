package selector_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type conformanceCase struct {
	Selector   string
	Properties fields
	Headers    fields
	Want       outcome
}

func conformanceCases(t testing.TB) []conformanceCase {
	t.Helper()
	data, err := os.ReadFile("testdata/selectors.jsonl")
	require.NoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	var cases []conformanceCase
	for decoder.More() {
		var c conformanceCase
		require.NoError(t, decoder.Decode(&c))
		cases = append(cases, c)
	}
	return cases
}

func (c conformanceCase) message(t testing.TB) fields {
	t.Helper()
	all := fields{}
	maps.Copy(all, c.Properties)
	maps.Copy(all, c.Headers)
	for name, v := range all {
		number, ok := v.(json.Number)
		if !ok {
			continue
		}
		var err error
		if strings.ContainsAny(number.String(), ".eE") {
			all[name], err = number.Float64()
		} else {
			all[name], err = number.Int64()
		}
		require.NoError(t, err)
	}
	return all
}

func TestConformance(t *testing.T) {
	cases := conformanceCases(t)
	require.Len(t, cases, 650)
	for i, c := range cases {
		message := c.message(t)
		assert.Equal(t, c.Want, outcomeOf(c.Selector, message), "line %d: %q on %v", i+1, c.Selector, message)
	}
}
