// Package report has the JSON that both the command and the HTTP API give.
package report

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/onmessage/onmessage/message"
)

// Body gives a body as text, and its bytes too if that text is not exact.
func Body(m *message.Message) (text string, exact []byte) {
	if utf8.Valid(m.Body) {
		return m.Text(), nil
	}
	return strings.ToValidUTF8(m.Text(), string(utf8.RuneError)), m.Body
}

// firstWithExponent is where encoding/json begins to write one.
const firstWithExponent = 1e21

// Properties is never nil. It spells out the numbers that JSON lacks, and gives a whole float a fraction, so that it is
// read as a float again.
func Properties(m *message.Message) map[string]any {
	properties := make(map[string]any, len(m.Properties))
	for name, value := range m.Properties {
		if f, ok := value.(float64); ok && (math.IsNaN(f) || math.IsInf(f, 0)) {
			value = fmt.Sprint(f)
		} else if ok && f == math.Trunc(f) && math.Abs(f) < firstWithExponent {
			value = json.Number(strconv.FormatFloat(f, 'f', 1, 64))
		}
		properties[name] = value
	}
	return properties
}
