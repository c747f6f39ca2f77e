package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/onmessage/onmessage/internal/httpguard"
	"github.com/onmessage/onmessage/message"
)

// largestKept is the largest buffer that is used again. A send makes its own copy of a body that small.
const largestKept = 64 << 10

// mostDiscarded is how large a body can be for its sender to be sure of hearing why it was refused.
const mostDiscarded = 256 << 20

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newBuffer() *bytes.Buffer { return buffers.Get().(*bytes.Buffer) }

func recycle(b *bytes.Buffer) {
	if b.Cap() <= largestKept {
		b.Reset()
		buffers.Put(b)
	}
}

// readBody takes memory for the bytes that come, and not for those that Content-Length announces.
func readBody(into *bytes.Buffer, w http.ResponseWriter, r *http.Request, limit int64) *problem {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return refuse(http.StatusUnsupportedMediaType, "a message keeps no Content-Encoding; send its body as it is to be read")
	}
	var err error
	if r.ContentLength <= limit {
		if _, err = into.ReadFrom(httpguard.LimitBody(w, r, limit)); err == nil {
			return nil
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || r.ContentLength > limit {
		return refuse(http.StatusRequestEntityTooLarge, "the body is too large: the limit is %d bytes (%d MiB)", limit, limit>>20)
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return refuse(http.StatusRequestTimeout, "the body came too slowly")
	}
	return refuse(http.StatusBadRequest, "the body was cut short: %v", err)
}

// These values are shared by all answers, and never changed.
var (
	jsonType = []string{message.ContentTypeJSON}
	noSniff  = []string{"nosniff"}
	noStore  = []string{"no-store"}
)

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	b := newBuffer()
	defer recycle(b)
	encoder := json.NewEncoder(b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // an answer has only text, integers and booleans
	if h := w.Header(); status < http.StatusBadRequest {
		h["Content-Type"] = jsonType
	}
	write(w, status, b.Bytes())
}

func write(w http.ResponseWriter, status int, body []byte) {
	if h := w.Header(); status != http.StatusCreated { // which has no text of a user's, and which no cache keeps
		h["X-Content-Type-Options"], h["Cache-Control"] = noSniff, noStore
		h.Set("Content-Length", strconv.Itoa(len(body)))
	}
	httpguard.LimitAnswer(w, len(body))
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
