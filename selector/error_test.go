package selector_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/onmessage/onmessage/selector"
)

func TestSyntaxErrors(t *testing.T) {
	const (
		end      = "the end of the selector"
		operand  = `an identifier, a literal or "("`
		operator = "an operator or " + end
		number   = "a number such as 42, 0x2A or 4.2E1"
		integer  = "an integer that fits in 64 bits"
	)
	for _, c := range []struct {
		text            string
		position        int
		expected, found string
	}{
		{" ", 2, operand, end},
		{"größe = ", 9, operand, end},
		{"a != 1", 3, operator, `"!=" (use <>)`},
		{"a = null", 5, operand, `"null" (use IS NULL or IS NOT NULL)`},
		{`a = "x"`, 5, operand, `"\"" (strings take single quotes)`},
		{"a\x00 = 1", 2, operator, `"\x00"`},
		{"a = '\xff'", 6, "valid UTF-8", `"\xff"`},
		{"a = 'x''", 5, "a closing quote for this string", end},
		{"(a = 1", 7, `an operator or ")"`, end},
		{"a = 1 = b", 7, "AND or OR, as comparisons do not chain", `"="`},
		{"a = 12px", 5, number, `"12px"`},
		{"a = 0b10", 5, number, `"0b10"`},
		{"a = 0x1p3", 5, number, `"0x1p3"`},
		{"a = 1.5L", 5, number, `"1.5L"`},
		{"a = 09", 5, "only octal digits after a leading 0", `"09"`},
		{"a - 9223372036854775808 = 0", 5, integer, `"9223372036854775808"`},
		{"a = -9223372036854775809", 6, integer, `"9223372036854775809"`},
		{"a = 1E39F", 5, "a number in the range of a 32-bit float", `"1E39F"`},
		{"a = 1E-999", 5, "a number in the range of a 64-bit float", `"1E-999"`},
		{"p AND (a + 1)", 7, "a condition", "a number"},
		{"NOT 'x'", 5, "a condition", "a string"},
		{"a > 'x'", 5, "a number", "a string"},
		{"TRUE > a", 1, "a number", "a condition"},
		{"'x' * 2 = a", 1, "a number", "a string"},
		{"-'x' = a", 2, "a number", "a string"},
		{"'x' BETWEEN 1 AND 2", 1, "a number", "a string"},
		{"a BETWEEN 1 AND TRUE", 17, "a number", "a condition"},
		{"a BETWEEN 1 OR 2", 13, "AND", `"OR"`},
		{"a NOT = 1", 7, "BETWEEN, IN or LIKE", `"="`},
		{"+a IN ('x')", 1, "an identifier before IN", "a number"},
		{"a IN ('x', 1)", 12, "a string literal", `"1"`},
		{"a IN ('x' 'y')", 11, `"," or ")"`, `"'y'"`},
		{"a IS TRUE", 6, "NULL", `"TRUE"`},
		{"a LIKE 'x' ESCAPE ''", 19, "a string of one character", `"''"`},
		{"a LIKE 'x!' ESCAPE '!'", 8, "%, _ or the escape character after each escape character", `"'x!'"`},
		{"a " + strings.Repeat("é", 99), 3, operator, `"` + strings.Repeat("é", 40) + `"...`},
	} {
		want := &selector.SyntaxError{Position: c.position, Expected: c.expected, Found: c.found}
		assert.Equal(t, want, compileError(t, c.text), "%q", c.text)
	}
}
