package selector_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// JMS implementations disagree on these, with each other or with the
// specification. The answers follow the specification; where it leaves a
// choice ("open"), they follow docs/selectors.md.
func TestDisputedPoints(t *testing.T) {
	for _, c := range []struct {
		text    string
		message fields
		want    outcome
	}{
		// Precedence of NOT
		{"NOT a = 1", fields{"a": 2}, match},
		{"NOT a > 5", fields{"a": 2}, match},
		{"NOT s LIKE 'a%'", fields{"s": "b"}, match},
		{"NOT a IS NULL", fields{"a": 2}, match},
		{"NOT NOT p", fields{"p": true}, match},

		// Missing values
		{"gone <> 'x'", nil, noMatch},
		{"NOT (gone = 1)", nil, noMatch},
		{"s <> gone", fields{"s": "b"}, noMatch},
		{"gone = other", nil, noMatch},
		{"NOT (gone AND q)", fields{"q": false}, match},
		{"NOT (gone OR q)", fields{"q": false}, noMatch},
		{"gone NOT BETWEEN 1 AND 9", nil, noMatch},
		{"NOT (gone IN ('a'))", nil, noMatch},
		{"NOT (gone LIKE 'x')", nil, noMatch},
		{"a = NULL", fields{"a": 2}, invalid},

		// Unlike types
		{"a <> 'x'", fields{"a": 2}, noMatch},
		{"NOT (v = 5)", fields{"v": "5"}, match},
		{"v = 5 OR v = '5'", fields{"v": "5"}, match},
		{"v * 2 = 10", fields{"v": "5"}, noMatch},
		{"v IN ('true')", fields{"v": true}, noMatch},
		{"a NOT IN ('x')", fields{"a": 2}, noMatch}, // open
		{"a NOT LIKE 'x'", fields{"a": 2}, noMatch}, // open
		{"NOT a", fields{"a": 2}, noMatch},          // open
		{"s > t", fields{"s": "b", "t": "a"}, noMatch},
		{"s > 'a'", fields{"s": "b"}, invalid}, // open
		{"1 = 'x'", nil, noMatch},              // open

		// Arithmetic
		{"7 / 2 = 3", nil, match},
		{"7 / 2 = 3.5", nil, noMatch},
		{"a / 0 > 1", fields{"a": 2}, noMatch}, // open
		{"2147483647 + 1 > 0", nil, match},     // open
		{"0.0 = -0.0", nil, match},
		{"0.0 / 0.0 > 1", nil, noMatch},
		{"- -a = 2", fields{"a": 2}, match},

		// Literals and identifiers
		{"a > 0L", fields{"a": 2}, match},
		{"a = 0x2L", fields{"a": 2}, match},
		{"a = 2.0F", fields{"a": 2}, match},
		{"a = 2D", fields{"a": 2}, match},
		{"r = 1.5E+3", fields{"r": 1500.0}, match},
		{"a < 1_000", fields{"a": 2}, invalid},      // open
		{"a > 0xFFFFFFFF", fields{"a": 2}, noMatch}, // open
		{"a = 9223372036854775808", fields{"a": 2}, invalid},
		{"a < 1E999", fields{"a": 2}, invalid},
		{"größe = 1", fields{"größe": 1}, match},
		{"xpath = 1", fields{"xpath": 1}, match},

		// LIKE
		{"s LIKE ''", fields{"s": ""}, match},
		{"w LIKE 'a!!b' ESCAPE '!'", fields{"w": "a!b"}, match},  // open
		{"w LIKE 'a!b' ESCAPE '!'", fields{"w": "a!b"}, invalid}, // open
		{"w LIKE 'a!' ESCAPE '!'", fields{"w": "a!"}, invalid},   // open
		{"w LIKE '_'", fields{"w": "🚀"}, match},                  // open
		{"s LIKE 'x' ESCAPE '!!'", fields{"s": "x"}, invalid},

		// Syntax
		{"", nil, match},
		{" ", nil, invalid}, // open
		{"a % 2 = 0", fields{"a": 2}, invalid},
		{"s + 'c' = 'bc'", fields{"s": "b"}, invalid},
		{"a = 2 /* note */", fields{"a": 2}, invalid},
		{"\"a\" = 2", fields{"a": 2}, invalid},
		{"a + 1 IS NULL", fields{"a": 2}, invalid},
		{"'b' LIKE 'b'", nil, invalid},
		{"a = 2 = TRUE", fields{"a": 2}, invalid}, // open
		{"s IN ()", fields{"s": "x"}, invalid},
		{"s IN ('x',)", fields{"s": "x"}, invalid},
		{"s LIKE", fields{"s": "x"}, invalid},
		{"a + 1", fields{"a": 2}, invalid},
		{"a = 1 AND 5", fields{"a": 1}, invalid},
	} {
		assert.Equal(t, c.want, outcomeOf(c.text, c.message), "%q on %v", c.text, c.message)
	}
}
