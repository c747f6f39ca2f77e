package httpmessage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/message"
)

const (
	// MaxJSONBytes bounds a body that holds messages as JSON. The largest message fits, in base64.
	MaxJSONBytes = 4 * message.MaxBodyBytes
	// MaxBatch bounds a batch's messages, each of which gets its own copy of the request's headers.
	MaxBatch = 10_000
)

// Reader makes messages of one request.
type Reader struct {
	Header http.Header
	// Dedup says that the store can drop repeats. An event's source and id are then its DedupKey, unless it has a key.
	Dedup bool
}

func mediaTypeOf(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func (r Reader) hasMediaType(want string) bool {
	return mediaTypeOf(r.Header.Get("Content-Type")) == want
}

// MaxBytes gives the most that the body can have, if it is one message.
func (r Reader) MaxBytes() int64 {
	if r.hasMediaType(structuredEvent) {
		return MaxJSONBytes
	}
	return message.MaxBodyBytes
}

// One reads a plain message, or a CloudEvent in binary or structured mode.
func (r Reader) One(body []byte, now time.Time) (*message.Message, error) {
	var h input.Headers
	err := readHeaders(&h, r.Header)
	contentType := r.Header.Get("Content-Type")
	switch media := mediaTypeOf(contentType); {
	case err != nil:
	case h.Fixed.ContentType != "" || !strings.HasPrefix(media, eventFormats):
		h.Fixed.ContentType = cmp.Or(h.Fixed.ContentType, contentType)
		err = r.readBinaryEvent(&h)
	case media == eventBatch:
		err = errors.New("a batch of events goes to /v1/batches/queues/NAME or /v1/batches/topics/NAME")
	case media == structuredEvent:
		var dec *jsontext.Decoder
		if dec, err = decoderOf(body, '{', "the body is not a JSON object"); err == nil {
			body, err = r.readStructuredEvent(&h, dec)
		}
	default:
		err = errors.New("a structured CloudEvent is read only in JSON, as " + structuredEvent)
	}
	if err != nil {
		return nil, err
	}
	return messageOf(&h, body, now)
}

// decoderOf takes a body that is one JSON value of the wanted kind.
func decoderOf(body []byte, want jsontext.Kind, otherwise string) (*jsontext.Decoder, error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(bytes.TrimPrefix(body, []byte("\ufeff"))))
	kind, err := dec.PeekKind(), input.CheckJSON(body)
	if kind != want && (err == nil || kind == '{') { // JSON Lines are better told the form than where they stop being JSON
		return nil, errors.New(otherwise)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("the body is %w, at byte %d", err, syntax.Offset)
	} else if err != nil {
		return nil, fmt.Errorf("the body is %w", err)
	}
	return dec, nil
}

func messageOf(h *input.Headers, body []byte, now time.Time) (*message.Message, error) {
	if _, err := input.ContentType(h.Fixed.ContentType, body); err != nil && (len(body) > 0 || !isEvent(&h.Fixed)) { // an event needs no data
		return nil, fmt.Errorf("the body is %w", err)
	}
	if err := h.Check(now); err != nil {
		return nil, err
	}
	return h.Become(body, now), nil
}

// Batch reads a JSON array of messages or of CloudEvents. The request's headers are the defaults of each.
func (r Reader) Batch(body []byte, now time.Time) (ms []*message.Message, err error) {
	var shared input.Headers
	if err := readHeaders(&shared, r.Header); err != nil {
		return nil, err
	}
	dec, err := decoderOf(body, '[', `a batch is a JSON array, such as [{"body": "hello"}]`)
	if err != nil {
		return nil, err
	}
	_, _ = dec.ReadToken() // the bracket
	read := readRecord
	if r.hasMediaType(eventBatch) {
		read = r.readStructuredEvent
	}
	batchKey := shared.Fixed.DedupKey
	shared.Fixed.DedupKey = ""
	for i := 0; dec.PeekKind() != ']'; i++ {
		if i == MaxBatch {
			return nil, fmt.Errorf("%w: a batch holds up to %d messages", envelope.ErrTooLarge, MaxBatch)
		}
		if dec.PeekKind() != '{' {
			return nil, fmt.Errorf(`message %d is not a JSON object, such as {"body": "hello"}`, i)
		}
		h := shared
		body, err := read(&h, dec)
		if batchKey != "" && !hasIdentity(&h.Fixed) {
			h.Fixed.DedupKey = batchKey + "/" + strconv.Itoa(i)
		}
		m, unfit := messageOf(&h, body, now)
		if err := cmp.Or(err, unfit); err != nil {
			return nil, fmt.Errorf("message %d: %w", i, err)
		}
		ms = append(ms, m)
	}
	return ms, nil
}

// hasIdentity reports whether m has one of the keys that decide whether it is stored. It may have only one.
func hasIdentity(m *message.Message) bool {
	return m.DedupKey != "" || m.UniqueKey != "" || m.ReplaceKey != ""
}
