package selector

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const whitespace = " \t\f\r\n"

// tokenize splits text into tokens, of which the last is tokenEnd.
func tokenize(text string) ([]token, error) {
	if err := checkEncoding(text); err != nil {
		return nil, err
	}
	var tokens []token
	for rest := strings.TrimLeft(text, whitespace); rest != ""; {
		offset := len(text) - len(rest)
		kind, length := scanToken(rest)
		if length == 0 {
			return nil, syntaxError(text, offset, "a closing quote for this string", endOfSelector)
		}
		tokens = append(tokens, token{kind: kind, offset: offset, source: rest[:length]})
		rest = strings.TrimLeft(rest[length:], whitespace)
	}
	return append(tokens, token{kind: tokenEnd, offset: len(text)}), nil
}

func checkEncoding(text string) error {
	for offset, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[offset:], string(utf8.RuneError)) {
			return syntaxError(text, offset, "valid UTF-8", excerpt(text[offset:offset+1]))
		}
	}
	return nil
}

// scanToken measures the token that starts s. The length is 0 only for a
// string that is never closed.
func scanToken(s string) (kind tokenKind, length int) {
	first, size := utf8.DecodeRuneInString(s)
	switch {
	case first == '\'':
		return tokenString, stringLength(s)
	case startsNumber(s):
		return tokenNumber, numberLength(s)
	case isIdentifierStart(first):
		word := leadingWord(s)
		return wordKind(word), len(word)
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(s, symbol.text) {
			return symbol.kind, len(symbol.text)
		}
	}
	return tokenUnknown, size
}

func stringLength(s string) int {
	for i := 1; i < len(s); i++ {
		if s[i] != '\'' {
			continue
		}
		i++
		if i == len(s) || s[i] != '\'' {
			return i
		}
	}
	return 0
}

// numberLength includes any letters stuck to the number, so that "12px" is
// reported as one malformed number. A keyword is left alone, as in "1AND".
func numberLength(s string) int {
	length := len(numberSyntax.FindString(s))
	if word := leadingWord(s[length:]); wordKind(word) == tokenIdentifier {
		length += len(word)
	}
	return length
}

func startsNumber(s string) bool {
	s = strings.TrimPrefix(s, ".")
	return s != "" && '0' <= s[0] && s[0] <= '9'
}

func leadingWord(s string) string {
	return s[:len(s)-len(strings.TrimLeftFunc(s, isIdentifierPart))]
}

// isIdentifierStart follows Java's Character.isJavaIdentifierStart.
func isIdentifierStart(r rune) bool {
	return unicode.IsLetter(r) || unicode.In(r, unicode.Nl, unicode.Sc, unicode.Pc)
}

// isIdentifierPart follows Java's Character.isJavaIdentifierPart, except that
// it refuses control characters.
func isIdentifierPart(r rune) bool {
	return isIdentifierStart(r) || unicode.In(r, unicode.Nd, unicode.Mc, unicode.Mn, unicode.Cf)
}
