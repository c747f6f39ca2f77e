package message_test

import (
	"bytes"
	"encoding/json"
	"math"
	"net/netip"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
)

func decoded[T any](t *testing.T, m *message.Message) (v T) {
	t.Helper()
	require.NoError(t, m.Decode(&v))
	return v
}

func TestIntegersInAMapOrStreamComeBackExact(t *testing.T) {
	stream := []any{int64(math.MaxInt64), int64(math.MinInt64), uint64(math.MaxUint64), 1.5, "7", nil, map[string]any{"n": []any{int64(1<<53 + 1)}}}
	m, err := message.JSON(stream)
	require.NoError(t, err)
	assert.Equal(t, stream, decoded[[]any](t, m))
	assert.Equal(t, stream, decoded[any](t, m))
}

func TestNumbersAreResolvedWhereverAnInterfaceHoldsThem(t *testing.T) {
	type inner struct{ Embedded any }
	type outer struct {
		inner
		Pointer *inner
		ByName  map[string]inner
		Array   [1]any
		Kept    json.Number
		At      time.Time
	}
	got := decoded[outer](t, message.Text(`{"Embedded": 1, "Pointer": {"Embedded": 2}, "ByName": {"a": {"Embedded": 3}}, "Array": [4], "Kept": 5}`))
	assert.Equal(t, outer{inner: inner{int64(1)}, Pointer: &inner{int64(2)}, ByName: map[string]inner{"a": {int64(3)}}, Array: [1]any{int64(4)}, Kept: "5"}, got)
}

// family links each child to its parent as it is decoded.
type family struct {
	Value    any
	Children []*family
	Parent   *family `json:"-"`
}

func (f *family) UnmarshalJSON(data []byte) error {
	type plain family
	err := json.Unmarshal(data, (*plain)(f))
	for _, child := range f.Children {
		child.Parent = f
	}
	return err
}

func TestDecodeEndsOnATargetWithCycles(t *testing.T) {
	var root family
	done := make(chan error, 1)
	go func() { done <- message.Text(`{"Children": [{"Value": "a"}, {"Value": "b"}]}`).Decode(&root) }()
	select {
	case err := <-done:
		require.NoError(t, err)
		assert.Same(t, &root, root.Children[1].Parent)
	case <-time.After(10 * time.Second):
		t.Fatal("Decode is still walking three nodes")
	}
}

func TestDecodeGoesByContentType(t *testing.T) {
	typed := func(contentType, body string) *message.Message {
		return &message.Message{ContentType: contentType, Body: []byte(body)}
	}
	assert.Equal(t, `"a"`, decoded[string](t, message.Text(`"a"`)))
	for _, contentType := range []string{"", "Application/JSON; charset=utf-8", "application/cloudevents+json"} {
		assert.Equal(t, "a", decoded[string](t, typed(contentType, "\ufeff\"a\"\r\n")))
	}
	assert.Equal(t, netip.AddrFrom4([4]byte{1, 2, 3, 4}), decoded[netip.Addr](t, message.Bytes([]byte{1, 2, 3, 4})))

	raw := message.Bytes([]byte{1})
	decoded[[]byte](t, raw)[0] = 2
	assert.Equal(t, []byte{1}, raw.Body)

	for want, m := range map[string]*message.Message{
		`content type "application/xml"`: typed("application/xml", "1"), "empty": typed("", " "), "more follows": typed("", "1 2"), "string": typed("", `"1"`),
	} {
		assert.ErrorContains(t, m.Decode(new(int)), want)
	}
	assert.Error(t, typed("", "1").Decode(nil))
	_, err := message.JSON(make(chan int))
	assert.ErrorContains(t, err, "chan int")
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{`{"a": [1, 2.5, 1e999, null]}`, "1 2", "1\f", "", `"x"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var v any
		err := (&message.Message{Body: body}).Decode(&v)
		trimmed := bytes.TrimRightFunc(bytes.TrimPrefix(body, []byte("\ufeff")), unicode.IsSpace)
		require.Equal(t, json.Valid(trimmed), err == nil, "%v", err)
	})
}
