package selector_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/selector"
)

type fields map[string]any

func (f fields) Field(name string) selector.Value { return selector.Of(f[name]) }

type outcome string

const (
	match   outcome = "match"
	noMatch outcome = "no-match"
	invalid outcome = "invalid"
)

func outcomeOf(text string, f fields) outcome {
	s, err := selector.Compile(text)
	switch {
	case err != nil:
		return invalid
	case s.Matches(f):
		return match
	default:
		return noMatch
	}
}

func compile(t testing.TB, text string) *selector.Selector {
	t.Helper()
	s, err := selector.Compile(text)
	require.NoError(t, err)
	return s
}

func compileError(t testing.TB, text string) *selector.SyntaxError {
	t.Helper()
	s, err := selector.Compile(text)
	var syntax *selector.SyntaxError
	require.ErrorAs(t, err, &syntax)
	require.Nil(t, s)
	return syntax
}
