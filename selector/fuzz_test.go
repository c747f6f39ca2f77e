package selector_test

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/selector"
)

func FuzzCompile(f *testing.F) {
	for _, c := range conformanceCases(f) {
		f.Add(c.Selector, "a_c")
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		s, err := selector.Compile(text)
		if err != nil {
			var syntax *selector.SyntaxError
			require.ErrorAs(t, err, &syntax)
			require.Positive(t, syntax.Position)
			require.LessOrEqual(t, syntax.Position, utf8.RuneCountInString(text)+1)
			require.NotEmpty(t, syntax.Expected)
			return
		}
		require.Equal(t, text, s.String())
		message := fields{"a": 2, "n": 0, "rate": 2.5, "p": true, "s": value, "w": value}
		matches := s.Matches(message)
		// Anything this short stays within the limits when it is wrapped.
		if text != "" && len(text) < 90 {
			require.Equal(t, matches, compile(t, "NOT NOT ("+text+")").Matches(message))
		}
	})
}
