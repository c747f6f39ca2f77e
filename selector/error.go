package selector

import (
	"fmt"
	"strconv"
	"unicode/utf8"
)

// SyntaxError says where and why a selector does not compile.
type SyntaxError struct {
	// Position counts characters, not bytes, from 1. It is one past the last
	// character when the selector ends too soon.
	Position int
	// Expected describes what would be valid at Position.
	Expected string
	// Found describes what is there instead.
	Found string
}

// Error returns the position, what was expected and what was found, on one line.
func (e *SyntaxError) Error() string {
	return fmt.Sprintf("invalid selector at position %d: expected %s, found %s", e.Position, e.Expected, e.Found)
}

const endOfSelector = "the end of the selector"

func syntaxError(text string, offset int, expected, found string) error {
	return &SyntaxError{Position: utf8.RuneCountInString(text[:offset]) + 1, Expected: expected, Found: found}
}

// excerpt quotes source text, cut short so that an error fits on a line.
func excerpt(source string) string {
	const maxCharacters = 40
	if utf8.RuneCountInString(source) > maxCharacters {
		return fmt.Sprintf("%.*q...", maxCharacters, source)
	}
	return strconv.Quote(source)
}
