package httpmessage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/message"
)

// object is a message or an event in JSON.
type object map[string]json.RawMessage

func withoutBOM(body []byte) []byte { return bytes.TrimPrefix(body, []byte("\ufeff")) }

func objectOf(body []byte) (fields object, _ error) {
	if err := input.CheckJSON(body); err != nil {
		return nil, fmt.Errorf("the body is %w", err)
	}
	if json.Unmarshal(withoutBOM(body), &fields) != nil {
		return nil, errors.New("the body is not a JSON object")
	}
	return fields, nil
}

func isNull(raw json.RawMessage) bool { return raw == nil || string(raw) == "null" }

// recordFields has the headers by the names that they have in the command's JSON.
var recordFields = func() map[string]input.Header {
	byName := map[string]input.Header{}
	for _, header := range input.AllHeaders() {
		byName[strings.ReplaceAll(header.Name, "-", "_")] = header
	}
	return byName
}()

// readRecord reads one message of a batch.
func readRecord(h *input.Headers, fields object) (body []byte, err error) {
	for name, raw := range fields {
		switch header, known := recordFields[name]; {
		case name == "body" || name == "body_base64":
		case !known && name != "properties":
			err = errors.New("a message has no such field")
		case isNull(raw):
		case !known:
			err = addProperties(h, raw)
		case raw[0] == '{' || raw[0] == '[':
			err = errors.New("it takes a string, a number or a boolean")
		default:
			err = header.Set(h, textOf(raw))
		}
		if err != nil {
			return nil, fmt.Errorf("field %.80q: %w", name, err)
		}
	}
	switch text, encoded := fields["body"], fields["body_base64"]; {
	case !isNull(encoded): // the command prints both, and then this is the exact one
		return bytesOf("body_base64", encoded)
	case isNull(text):
		return nil, nil
	case text[0] != '"':
		h.Fixed.ContentType = cmp.Or(h.Fixed.ContentType, message.ContentTypeJSON)
	}
	return []byte(textOf(fields["body"])), nil
}

// textOf gives the inside of a JSON string, and any other value as it was written.
func textOf(raw json.RawMessage) string {
	var inside string
	if raw[0] == '"' && json.Unmarshal(raw, &inside) == nil {
		return inside
	}
	return string(raw)
}

func bytesOf(field string, raw json.RawMessage) (body []byte, _ error) {
	if raw[0] != '"' || json.Unmarshal(raw, &body) != nil {
		return nil, fmt.Errorf("field %q: it takes a string in base64", field)
	}
	return body, nil
}
