package transfer

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/onmessage/onmessage/message"
)

// maxExactInt is the largest integer that survives a tool which reads numbers as floats.
const maxExactInt = 1 << 53

// spelled is a value that plain JSON would not keep exactly. One of its fields is set.
type spelled struct {
	Base64 []byte `json:"base64,omitzero"`
	Int    string `json:"int,omitzero"`
	Float  string `json:"float,omitzero"`
}

// text is a string that need not be UTF-8.
type text string

func (t text) MarshalJSONTo(enc *jsontext.Encoder) error {
	if !utf8.ValidString(string(t)) {
		return json.MarshalEncode(enc, spelled{Base64: []byte(t)})
	}
	return enc.WriteToken(jsontext.String(string(t)))
}

func (t *text) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() == '"' {
		token, err := dec.ReadToken()
		if err == nil {
			*t = text(token.String())
		}
		return err
	}
	value, err := readScalar(dec)
	s, isString := value.(string)
	if *t = text(s); err == nil && !isString && value != nil {
		return fmt.Errorf("it is %v, and must be text in quotes", value)
	}
	return err
}

// property holds a string, bool, int64 or float64.
type property struct{ value any }

func (p property) MarshalJSONTo(enc *jsontext.Encoder) error {
	switch v := p.value.(type) {
	case string:
		return text(v).MarshalJSONTo(enc)
	case int64:
		if v > maxExactInt || v < -maxExactInt {
			return json.MarshalEncode(enc, spelled{Int: strconv.FormatInt(v, 10)})
		}
	case float64:
		if v == math.Trunc(v) || math.IsNaN(v) { // the infinities too
			return json.MarshalEncode(enc, spelled{Float: strconv.FormatFloat(v, 'g', -1, 64)})
		}
	}
	return json.MarshalEncode(enc, p.value)
}

func (p *property) UnmarshalJSONFrom(dec *jsontext.Decoder) (err error) {
	if p.value, err = readScalar(dec); err == nil && p.value == nil {
		return errors.New("it is null; a property is text, a number, true or false")
	}
	return err
}

// readScalar gives a string, bool, int64, float64 or nil.
func readScalar(dec *jsontext.Decoder) (any, error) {
	if dec.PeekKind() == '{' {
		var s spelled
		err := json.UnmarshalDecode(dec, &s)
		switch _, wrongShape := errors.AsType[*json.SemanticError](err); {
		case err != nil && !wrongShape:
			return nil, err
		case err != nil:
		case s.Base64 != nil && s.Int+s.Float == "":
			return string(s.Base64), nil
		case s.Base64 == nil && s.Int != "" && s.Float == "":
			return strconv.ParseInt(s.Int, 10, 64)
		case s.Base64 == nil && s.Int == "" && s.Float != "":
			return strconv.ParseFloat(s.Float, 64)
		}
		return nil, errors.New(`an object here must be one of {"base64": "…"}, {"int": "…"} and {"float": "…"}`)
	}
	token, err := dec.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case 'n':
		return nil, nil
	case 't', 'f':
		return token.Bool(), nil
	case '"':
		return token.String(), nil
	case '0':
		if number := token.String(); !strings.ContainsAny(number, ".eE") {
			return strconv.ParseInt(number, 10, 64)
		}
		return strconv.ParseFloat(token.String(), 64)
	}
	return nil, errors.New("it cannot be an array")
}

// timeLayouts are RFC 3339, and what databases and strftime make of it. Each has a zone, so none is a guess.
var timeLayouts = []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z0700"}

// instant is a time that is written in RFC 3339, and read in any of timeLayouts.
type instant struct{ time.Time }

func (t *instant) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	var written text
	if err := written.UnmarshalJSONFrom(dec); err != nil || written == "" {
		return err
	}
	for _, layout := range timeLayouts {
		if parsed, err := time.Parse(layout, string(written)); err == nil {
			t.Time = parsed
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a time with a zone, such as 2030-01-31T09:00:00Z", written)
}

// body is text. A person may also write any other JSON value but null, which stands for itself.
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

// isText is false of a foreign entry that is larger than any body, which must not grow sixfold by escapes.
func isText(b []byte) bool {
	return len(b) <= message.MaxBodyBytes && utf8.Valid(b) && bytes.IndexByte(b, 0) < 0
}

func (l *line) setBody(b []byte) {
	if isText(b) {
		l.Body = body{bytes: b, set: true}
	} else {
		l.BodyBase64 = b
	}
}

// body prefers the exact bytes, where a command has printed them beside their likeness in text.
func (l *line) body() ([]byte, error) {
	switch {
	case l.BodyBase64 != nil && l.Body.set && !bytes.Equal(l.Body.bytes, bytes.ToValidUTF8(l.BodyBase64, []byte(string(utf8.RuneError)))):
		return nil, errors.New(`"body" and "body_base64" differ; give only one`)
	case l.BodyBase64 != nil:
		return l.BodyBase64, nil
	case !l.Body.set:
		return nil, errors.New(`it has no "body"; write "" for an empty one`)
	}
	return l.Body.bytes, nil
}
