package convert_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/watermill/convert"
)

func ExampleToWatermill() {
	w := convert.ToWatermill(&message.Message{CorrelationID: "c-1", Properties: map[string]any{"count": 2, "region": "eu"}})
	fmt.Println(w.Metadata)
	// Output: map[correlation_id:c-1 count:2 onmessage_types:count=int region:eu]
}

func TestAnyMessageComesBackAsItWas(t *testing.T) {
	names := []string{
		"a", "a=b&c", "\xff", "correlation_id", "onmessage_types", "onmessage_type", "onmessage_reply_to",
		convert.EscapePrefix, convert.EscapePrefix + "a", convert.UUIDProperty, convert.EscapePrefix + convert.UUIDProperty,
	}
	values := []any{"", "1", "true", "\x00é", true, false, int64(math.MinInt64), 1.0, 0.1, math.Inf(-1)}
	texts := []string{"", "x"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		sent := message.Message{
			ID: "id", Body: []byte("body"), Properties: map[string]any{"always": "there"},
			Type: texts[random.IntN(2)], ContentType: texts[random.IntN(2)], CorrelationID: texts[random.IntN(2)],
		}
		if random.IntN(2) == 0 {
			sent.ReplyTo = message.Topic("answers")
		}
		for range random.IntN(6) {
			sent.Properties[names[random.IntN(len(names))]] = values[random.IntN(len(values))]
		}
		got := message.Message{ID: "id"}
		convert.FromWatermill(convert.ToWatermill(&sent), &got)
		require.Equal(t, sent, got)
	}
}

func TestMetadataNamedLikeTheUUIDPropertySurvives(t *testing.T) {
	sent, m := &wm.Message{UUID: "own", Metadata: wm.Metadata{convert.UUIDProperty: "of its cause"}}, message.Message{}
	convert.FromWatermill(sent, &m)
	got := convert.ToWatermill(&m)
	require.Equal(t, []any{sent.UUID, sent.Metadata}, []any{got.UUID, got.Metadata})
}

// Whatever a Watermill program writes must give a message that can be sent on, and that then stays the same.
func FuzzFromWatermill(f *testing.F) {
	f.Add("u", "n", "7", "n=int")
	f.Add("", "n", "seven", "n=float&%zz")
	f.Add("u", "", "x", "")
	f.Add("u", "onmessage_reply_to", "topic:a.*", "")
	f.Fuzz(func(t *testing.T, uuid, key, value, types string) {
		var first, second message.Message
		convert.FromWatermill(&wm.Message{UUID: uuid, Metadata: wm.Metadata{key: value, "onmessage_types": types}}, &first)
		require.NotContains(t, first.Properties, "")
		convert.FromWatermill(convert.ToWatermill(&first), &second)
		require.Equal(t, fmt.Sprintf("%#v", first), fmt.Sprintf("%#v", second))
	})
}
