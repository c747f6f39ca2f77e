package httpmessage_test

import (
	"bufio"
	"bytes"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/httpmessage"
	"github.com/onmessage/onmessage/message"
)

// overTheWire gives the headers as a server reads them. net/http rewrites or refuses those that are not valid.
func overTheWire(t *testing.T, header http.Header) http.Header {
	var wire bytes.Buffer
	request := httptest.NewRequest(http.MethodPost, "/", nil)
	request.Header = header
	require.NoError(t, request.Write(&wire))
	received, err := http.ReadRequest(bufio.NewReader(&wire))
	require.NoError(t, err)
	received.Header.Del("User-Agent")
	received.Header.Del("Content-Length")
	require.Equal(t, header, received.Header)
	return received.Header
}

func FuzzWhatIsWrittenIsReadTheSame(f *testing.F) {
	for i, text := range []string{
		"plain", "", " a ", "\ta", `"a"`, `"a`, `a"`, "100%", "%41", "a\r\nOther: b", "\x00\x7f", "é😀\u2028", "\xff", `\u0041`, "application/json",
		"application/cloudevents+json", "application/cloudevents-batch+json",
	} {
		f.Add(text, int64(1)<<(i*4), math.Pow(10, float64(i*3-9)), i%2 == 0)
		f.Add(text, int64(-i), math.Inf(1), i%2 == 1)
	}
	f.Fuzz(func(t *testing.T, text string, n int64, x float64, event bool) {
		m := &message.Message{
			Body: []byte("1"), ContentType: text, Type: text, CorrelationID: text, Key: text, DedupKey: text, Tenant: text,
			Properties: map[string]any{"p" + text: text, "n": n, "x": x, "b": event},
		}
		if event {
			m.Properties["ce_specversion"], m.Properties["ce_id"], m.Properties["ce_source"] = "1.0", text, text
			m.Properties["ce_count"], m.Properties["ce_"+text+"x"] = n, text
		}
		header := http.Header{}
		httpmessage.Write(header, m, text)
		got, err := httpmessage.Reader{Header: overTheWire(t, header)}.One(m.Body, time.Now())
		require.NoError(t, err)
		if text != "" && utf8.ValidString(text) && !math.IsInf(x, 0) && !math.IsNaN(x) {
			assert.Equal(t, m, got)
		}
	})
}

func FuzzAnyBodyIsReadOrRefused(f *testing.F) {
	const event = `{"specversion": "1.0", "id": "1", "source": "/s", "type": "t", "n": 1e3, "data": null}`
	for _, body := range []string{event, "[" + event + "]", `[{"body": [1], "ttl": "1s", "properties": {"a": -0.5}}, {"properties": null}]`, "\ufeff[ ]", "null", ""} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, contentType := range []string{"application/json", "application/cloudevents+json", "application/cloudevents-batch+json"} {
			reader := httpmessage.Reader{Header: http.Header{"Content-Type": {contentType}}, Dedup: true}
			ms, _ := reader.Batch(body, time.Now())
			if m, err := reader.One(body, time.Now()); err == nil {
				ms = append(ms, m)
			}
			for _, m := range ms {
				require.NotEmpty(t, m.ContentType)
				header := http.Header{}
				httpmessage.Write(header, m, "")
				overTheWire(t, header)
			}
		}
	})
}
