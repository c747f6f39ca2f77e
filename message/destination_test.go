package message_test

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
)

func TestParseDestinationReadsWhatStringWrites(t *testing.T) {
	for text, want := range map[string]message.Destination{
		"orders": message.Queue("orders"), "queue:orders": message.Queue("orders"), "queue:topic:a": message.Queue("topic:a"),
		"topic:orders.eu": message.Topic("orders.eu"), "topic:a.*.#": message.Topic("a.*.#"), "queue:注文/é_1-2": message.Queue("注文/é_1-2"),
	} {
		got, err := message.ParseDestination(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	assert.NotEqual(t, message.Queue("a"), message.Topic("a"))
	assert.Empty(t, message.Destination{}.Name())
}

func TestParseDestinationSaysWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty", "queue:": "empty", "Queue:a": "must begin with", "a b": "holds ' '", "queue:a.*": "holds '*'", "a@b": "holds '@'",
		"a\x1b[0m": `holds '\x1b'`, "\xff": "holds", "topic:#": "first segment", "topic:a.b*": "whole segment", "topic:a.*.b c": "holds ' '",
		strings.Repeat("é", 101): "202 bytes; the limit is 200", "topic:a.#." + strings.Repeat("x", 200): "the limit is 200",
	} {
		_, err := message.ParseDestination(text)
		assert.ErrorContains(t, err, want, "%q", text)
	}
	assert.Error(t, message.Topic("a.*").Validate(), "nothing is sent to a pattern")
}

func TestADestinationIsTextInJSON(t *testing.T) {
	want := []message.Destination{message.Topic("a.#"), {}}
	encoded, err := json.Marshal(want)
	require.NoError(t, err)
	assert.JSONEq(t, `["topic:a.#", ""]`, string(encoded))
	var got []message.Destination
	require.NoError(t, json.Unmarshal(encoded, &got))
	assert.Equal(t, want, got)
	assert.Error(t, json.Unmarshal([]byte(`["a b"]`), &got))
}

// matchesByDefinition tries every way to match.
func matchesByDefinition(pattern, topic []string) bool {
	switch {
	case len(pattern) == 0:
		return len(topic) == 0
	case pattern[0] == "#":
		return matchesByDefinition(pattern[1:], topic) || len(topic) > 0 && matchesByDefinition(pattern, topic[1:])
	}
	return len(topic) > 0 && (pattern[0] == "*" || pattern[0] == topic[0]) && matchesByDefinition(pattern[1:], topic[1:])
}

func TestMatchesAgreesWithTheDefinitionOfWildcards(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	segments := func(choices ...string) []string {
		all := []string{"a"}
		for range random.IntN(6) {
			all = append(all, choices[random.IntN(len(choices))])
		}
		return all
	}
	for range 5000 {
		pattern, topic := segments("a", "b", "", "*", "#"), segments("a", "b", "")
		got := message.Topic(strings.Join(pattern, ".")).Matches(message.Topic(strings.Join(topic, ".")))
		require.Equal(t, matchesByDefinition(pattern, topic), got, "%q on %q", pattern, topic)
	}
	assert.False(t, message.Topic("a.#").Matches(message.Queue("a")))
	assert.False(t, message.Topic("a"+strings.Repeat(".#.a", 45)+".b").Matches(message.Topic("a"+strings.Repeat(".a", 99))), "and in good time")
}

func FuzzParseDestination(f *testing.F) {
	for _, seed := range []string{"a", "queue:a:b", "topic:a.*.#", "topic:", ":", "topic:.#", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := message.ParseDestination(text)
		if err != nil {
			require.Zero(t, d)
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		again, err := message.ParseDestination(d.String())
		require.NoError(t, err)
		require.Equal(t, d, again)
		require.NotEqual(t, d.IsQueue(), d.IsTopic())
		require.LessOrEqual(t, len(d.Name()), message.MaxNameBytes)
		require.True(t, utf8.ValidString(d.Name()) && d.Matches(d))
	})
}
