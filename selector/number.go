package selector

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

// numberSyntax matches a Java numeric literal at the start of a string.
var numberSyntax = regexp.MustCompile(`^(?i:` +
	`0x[0-9a-f]+l?` + `|` +
	`\d+l` + `|` +
	`(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?[fd]?)`)

// parseNumber converts a number token. If it is invalid, expected says what
// would be valid. Only after a minus sign may an integer be 2^63.
func parseNumber(source string, afterMinus bool) (v Value, expected string) {
	if numberSyntax.FindString(source) != source {
		return Value{}, "a number such as 42, 0x2A or 4.2E1"
	}
	source = strings.TrimSuffix(strings.ToLower(source), "l")
	switch {
	case strings.HasPrefix(source, "0x"):
		return parseInteger(source[2:], 16, math.MaxUint64)
	case strings.ContainsAny(source, ".efd"):
		return parseFloat(source)
	case source[0] == '0' && strings.ContainsAny(source, "89"):
		return Value{}, "only octal digits after a leading 0"
	case source[0] == '0':
		return parseInteger(source, 8, math.MaxUint64)
	case afterMinus:
		return parseInteger(source, 10, -math.MinInt64)
	default:
		return parseInteger(source, 10, math.MaxInt64)
	}
}

// parseInteger reads values above MaxInt64 as two's complement, as Java does.
func parseInteger(digits string, base int, limit uint64) (v Value, expected string) {
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil || n > limit {
		return Value{}, "an integer that fits in 64 bits"
	}
	return Int(int64(n)), ""
}

func parseFloat(source string) (v Value, expected string) {
	bitSize := 64
	if strings.HasSuffix(source, "f") {
		bitSize = 32
	}
	f, err := strconv.ParseFloat(strings.TrimRight(source, "fd"), bitSize)
	mantissa, _, _ := strings.Cut(source, "e")
	underflows := f == 0 && strings.ContainsAny(mantissa, "123456789")
	if err != nil || underflows {
		return Value{}, "a number in the range of a " + strconv.Itoa(bitSize) + "-bit float"
	}
	return Float(f), ""
}
