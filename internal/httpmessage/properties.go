package httpmessage

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/message"
)

// addProperties reads a JSON object. It leaves alone the map that h had, which the messages of a batch share.
func addProperties(h *input.Headers, object []byte) error {
	var fields map[string]json.RawMessage
	if input.CheckJSON(object) != nil || json.Unmarshal(object, &fields) != nil {
		return errors.New(`it takes a JSON object, such as {"amount": 120}`)
	}
	properties := make(map[string]any, len(h.Fixed.Properties)+len(fields))
	maps.Copy(properties, h.Fixed.Properties)
	for name, raw := range fields {
		value, err := scalarOf(raw)
		if err != nil {
			return fmt.Errorf("property %.80q: %w", name, err)
		}
		properties[name] = value
	}
	h.Fixed.Properties = properties
	return nil
}

// scalarOf gives the string, bool, int64 or float64 of one valid JSON value.
func scalarOf(raw json.RawMessage) (value any, err error) {
	switch text := string(raw); {
	case text[0] == '"' || text == "true" || text == "false":
		err = json.Unmarshal(raw, &value)
		return value, err
	case text[0] == '{' || text[0] == '[' || text == "null":
		return nil, errors.New("it takes a string, a number or a boolean")
	case strings.ContainsAny(text, ".eE"):
		value, err = strconv.ParseFloat(text, 64)
	default:
		value, err = strconv.ParseInt(text, 10, 64)
	}
	if err != nil {
		return nil, errors.New("the number does not fit in 64 bits; send it as a string")
	}
	return value, nil
}

// propertiesText gives a whole float a fraction, so that it is read as a float again.
func propertiesText(m *message.Message) string {
	properties := report.Properties(m)
	for name, value := range properties {
		if f, isFloat := value.(float64); isFloat && f == math.Trunc(f) {
			properties[name] = json.Number(strconv.FormatFloat(f, 'f', 1, 64))
		}
	}
	return asciiJSON(properties)
}
