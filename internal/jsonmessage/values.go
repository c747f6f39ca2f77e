package jsonmessage

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxExactInt is the largest integer that survives a tool which reads numbers as floats.
const maxExactInt = 1 << 53

// spelled is a value that plain JSON would not keep exactly. One of its fields is set.
type spelled struct {
	Base64 []byte `json:"base64,omitzero"`
	Int    string `json:"int,omitzero"`
	Float  string `json:"float,omitzero"`
}

// Text is a string that need not be UTF-8.
type Text string

// MarshalJSONTo implements json.MarshalerTo.
func (t Text) MarshalJSONTo(enc *jsontext.Encoder) error {
	if !utf8.ValidString(string(t)) {
		return json.MarshalEncode(enc, spelled{Base64: []byte(t)})
	}
	return enc.WriteToken(jsontext.String(string(t)))
}

// UnmarshalJSONFrom leaves t as it is for null.
func (t *Text) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() == '"' {
		token, err := dec.ReadToken()
		if err == nil {
			*t = Text(token.String())
		}
		return err
	}
	value, err := readScalar(dec)
	if s, isString := value.(string); err == nil && isString {
		*t = Text(s)
	} else if err == nil && value != nil {
		return fmt.Errorf("it is %v, and must be text in quotes", value)
	}
	return err
}

// Property holds a string, bool, int64 or float64.
type Property struct{ Value any }

// MarshalJSONTo implements json.MarshalerTo.
func (p Property) MarshalJSONTo(enc *jsontext.Encoder) error {
	switch v := p.Value.(type) {
	case string:
		return Text(v).MarshalJSONTo(enc)
	case int64:
		if v > maxExactInt || v < -maxExactInt {
			return json.MarshalEncode(enc, spelled{Int: strconv.FormatInt(v, 10)})
		}
	case float64:
		if v == math.Trunc(v) || math.IsNaN(v) { // the infinities too
			return json.MarshalEncode(enc, spelled{Float: strconv.FormatFloat(v, 'g', -1, 64)})
		}
	}
	return json.MarshalEncode(enc, p.Value)
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (p *Property) UnmarshalJSONFrom(dec *jsontext.Decoder) (err error) {
	if p.Value, err = readScalar(dec); err == nil && p.Value == nil {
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
