package envelope_test

import (
	"fmt"
	"math"
	"math/rand"
	"strings"
	"testing"
	"testing/quick"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

var orders = message.Queue("orders")

// firstFormatHead has every field. Each later release must read these very bytes.
const firstFormatHead = "\x01\x0cqueue:orders\x01\x02\x03\x01T\x04\x01C\x06\x07topic:r\x0b\x01K\x0c\x01D\x08\x02\x05\x09\x04\x00\x07\xfe\x0a\x0f\x10" +
	"\x0d0123456789abcdef\x0e\x01\x01k\x01v\x05\x05\x01s\x01\x01x\x01n\x02\x01y\x03\x01i\x04\x05\x01f\x05\x80\x80\x80\x80\x80\x80\x80\x80\x40"

func TestAHeadInTheFirstFormatIsStillRead(t *testing.T) {
	var m message.Message
	extras, err := envelope.DecodeHead([]byte(firstFormatHead), message.Destination{}, &m)
	require.NoError(t, err)
	assert.Equal(t, message.Message{
		Destination: orders, ContentType: message.ContentTypeJSON, Type: "T", CorrelationID: "C", ReplyTo: message.Topic("r"), Key: "K", DedupKey: "D",
		DeliverAt: time.Unix(1, 5), ExpiresAt: time.Unix(2, 0), Priority: -2, NonPersistent: true,
		Properties: map[string]any{"s": "x", "n": false, "y": true, "i": int64(-3), "f": 2.0},
	}, m)
	assert.Equal(t, envelope.Extras{
		Parent: transports.ID([]byte("0123456789abcdef")), Carrier: map[string]string{"k": "v"}, Answers: true, Failure: true,
	}, extras)
}

func TestEqualMessagesHaveEqualHeads(t *testing.T) {
	m, extras := &message.Message{Properties: map[string]any{}}, envelope.Extras{Carrier: map[string]string{}}
	for i := range 20 {
		m.Properties[fmt.Sprint("p", i)], extras.Carrier[fmt.Sprint("c", i)] = i, "v"
		first, err := envelope.AppendHead(nil, orders, m, extras)
		require.NoError(t, err)
		second, err := envelope.AppendHead(nil, orders, m, extras)
		require.NoError(t, err)
		require.Equal(t, first, second)
	}
}

func TestAHeadThatIsNewerOrMalformedIsRefused(t *testing.T) {
	for head, want := range map[string]string{
		"\x02\x07queue:a": "version 2", "": "malformed", "\x00\x07queue:a": "malformed", "\x01\x03a b": "malformed", "\x01\x07queue:a\x7f": "malformed",
		"\x01\x07queue:a\x07\x06": "malformed", "\x01\x07queue:a\x01\x09": "malformed", firstFormatHead[:len(firstFormatHead)-1]: "malformed",
	} {
		_, err := envelope.DecodeHead([]byte(head), orders, new(message.Message))
		assert.ErrorContains(t, err, want, "%q", head)
	}
}

func TestAnyHeadersComeBackAsTheyWent(t *testing.T) {
	property := func(texts [6]string, i int64, f float64, seconds int32, nanos uint16, priority uint8, flags [3]bool, cause [16]byte) bool {
		want := message.Message{
			Destination: orders, ContentType: texts[0], Type: texts[1], CorrelationID: texts[2], Key: texts[3], DedupKey: texts[4],
			Properties: map[string]any{"s" + texts[5]: texts[5], "i": i, "f": f, "b": flags[0]}, NonPersistent: flags[0],
			DeliverAt: time.Unix(int64(seconds), int64(nanos)), Priority: int(priority%10) + message.MinPriority,
		}
		wantExtras := envelope.Extras{Parent: cause, Answers: flags[1], Failure: flags[2], Carrier: map[string]string{texts[0]: texts[1]}}
		head, err := envelope.AppendHead(nil, orders, &want, wantExtras)
		require.NoError(t, err)
		var got message.Message
		extras, err := envelope.DecodeHead(head, message.Topic("another"), &got)
		return assert.NoError(t, err) && assert.Equal(t, want, got) && assert.Equal(t, wantExtras, extras)
	}
	require.NoError(t, quick.Check(property, &quick.Config{Rand: rand.New(rand.NewSource(1))}))
}

func TestPropertiesOfNamedAndSizedTypesArriveAsPlainOnes(t *testing.T) {
	type color string
	head, err := envelope.AppendHead(nil, orders, &message.Message{Properties: map[string]any{
		"color": color("red"), "duration": time.Second, "byte": byte(255), "max": uint64(math.MaxInt64), "inf": float32(math.Inf(-1)),
	}}, envelope.Extras{})
	require.NoError(t, err)
	var m message.Message
	_, err = envelope.DecodeHead(head, orders, &m)
	require.NoError(t, err)
	assert.Equal(t, map[string]any{"color": "red", "duration": int64(1e9), "byte": int64(255), "max": int64(math.MaxInt64), "inf": math.Inf(-1)}, m.Properties)
}

func TestHeadersMayFillTheirLimitExactly(t *testing.T) {
	m := &message.Message{Type: strings.Repeat("t", message.MaxHeaderBytes-2), Properties: map[string]any{"p": "v"}}
	_, err := envelope.AppendHead(nil, orders, m, envelope.Extras{})
	require.NoError(t, err)
	m.Key = "k"
	_, err = envelope.AppendHead(nil, orders, m, envelope.Extras{})
	require.ErrorIs(t, err, envelope.ErrTooLarge)
}

func FuzzDecodeHead(f *testing.F) {
	f.Add([]byte(firstFormatHead))
	f.Add([]byte("\x01\x07queue:a\x05\xff\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, head []byte) {
		var first, second message.Message
		extras, err := envelope.DecodeHead(head, orders, &first)
		if err != nil {
			return
		}
		require.NoError(t, first.Destination.ValidatePattern())
		// What a sender may send of it survives another round.
		if head, err = envelope.AppendHead(nil, first.Destination, &first, extras); err != nil {
			return
		}
		_, err = envelope.DecodeHead(head, orders, &second)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(first), fmt.Sprint(second)) // as text, since NaN equals nothing
	})
}
