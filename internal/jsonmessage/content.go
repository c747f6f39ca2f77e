package jsonmessage

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/onmessage/onmessage/message"
)

// Content has the two fields that can hold a body.
type Content struct {
	Body       body   `json:"body,omitzero"`
	BodyBase64 []byte `json:"body_base64,omitzero"`
}

// IsText is false of a foreign entry that is larger than any body, which must not grow sixfold by escapes.
func IsText(b []byte) bool {
	return len(b) <= message.MaxBodyBytes && utf8.Valid(b) && bytes.IndexByte(b, 0) < 0
}

// ContentOf uses base64 for all that is not IsText.
func ContentOf(b []byte) Content {
	if IsText(b) {
		return Content{Body: body{bytes: b, set: true}}
	}
	return Content{BodyBase64: b}
}

// Emptied gives a Content with no body, which reads its next one into c's memory.
func (c *Content) Emptied() Content { return Content{Body: body{bytes: c.Body.bytes[:0]}} }

// HasBody is true of an empty body too.
func (c *Content) HasBody() bool { return c.Body.set || c.BodyBase64 != nil }

// IsJSON is true of a body that was written as a JSON value other than a string.
func (c *Content) IsJSON() bool { return c.Body.isJSON && c.BodyBase64 == nil }

// Bytes prefers the exact bytes, where a command has printed them beside their likeness in text.
func (c *Content) Bytes() ([]byte, error) {
	if c.BodyBase64 == nil {
		return c.Body.bytes, nil
	} else if c.Body.set && !bytes.Equal(c.Body.bytes, bytes.ToValidUTF8(c.BodyBase64, []byte(string(utf8.RuneError)))) {
		return nil, errors.New(`"body" and "body_base64" differ; give only one`)
	}
	return c.BodyBase64, nil
}

// body is text. A person may also write any other JSON value but null, which stands for itself, less its spacing.
type body struct {
	bytes       []byte
	set, isJSON bool
}

func (b *body) IsZero() bool { return !b.set }

func (b *body) MarshalJSONTo(enc *jsontext.Encoder) error {
	return enc.WriteToken(jsontext.String(string(b.bytes)))
}

func (b *body) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	raw, err := dec.ReadValue()
	switch {
	case err != nil || raw.Kind() == 'n':
	case raw.Kind() != '"':
		compact := raw.Clone()
		err = compact.Compact()
		*b = body{compact, true, true}
	case bytes.IndexByte(raw, '\\') < 0: // the decoder has checked it, so this spares a second pass
		*b = body{bytes: append(b.bytes[:0], raw[1:len(raw)-1]...), set: true}
	default:
		b.bytes, err = jsontext.AppendUnquote(b.bytes[:0], raw)
		b.set = true
	}
	return err
}
