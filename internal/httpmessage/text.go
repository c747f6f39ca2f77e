package httpmessage

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

func isPrintableASCII(r rune) bool { return ' ' <= r && r <= '~' }

// isPlain reports whether text is a header's value as it stands, which every server and client then reads alike.
func isPlain(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !isPrintableASCII(r) }) &&
		strings.TrimSpace(text) == text && !strings.HasPrefix(text, `"`)
}

// quote leaves plain text alone, and makes a JSON string of any other.
func quote(text string) string {
	if isPlain(text) {
		return text
	}
	return asciiJSON(text)
}

// unquote reads what quote wrote, and raw UTF-8 too.
func unquote(value string) (string, error) {
	if !utf8.ValidString(value) {
		return "", errors.New(`it is not UTF-8; any text can be written as a JSON string, such as "caf\u00e9"`)
	}
	if strings.HasPrefix(value, `"`) {
		var inside string
		if json.Unmarshal([]byte(value), &inside) == nil {
			return inside, nil
		}
	}
	return value, nil
}

// asciiJSON escapes all that a header cannot hold.
func asciiJSON[T string | map[string]any](value T) string {
	var encoded, ascii strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // text, and properties as a store gives them, always encode
	for _, r := range strings.TrimSuffix(encoded.String(), "\n") {
		if isPrintableASCII(r) {
			ascii.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		}
	}
	return ascii.String()
}
