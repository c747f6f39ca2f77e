package selector

import "strings"

type tokenKind uint8

const (
	tokenEnd tokenKind = iota
	// tokenUnknown is a character outside the language. The parser reports it,
	// because only the parser knows what was expected in its place.
	tokenUnknown
	tokenIdentifier
	tokenString
	tokenNumber

	tokenOpen
	tokenClose
	tokenComma
	tokenPlus
	tokenMinus
	tokenTimes
	tokenDivide
	tokenEqual
	tokenNotEqual
	tokenLess
	tokenLessOrEqual
	tokenGreater
	tokenGreaterOrEqual

	tokenAnd
	tokenBetween
	tokenEscape
	tokenFalse
	tokenIn
	tokenIs
	tokenLike
	tokenNot
	tokenNull
	tokenOr
	tokenTrue
)

type token struct {
	kind   tokenKind
	offset int    // in bytes
	source string // as written, with any quotes
}

type spelling struct {
	text string
	kind tokenKind
}

// symbols lists longer spellings first, so that the longest one wins.
var symbols = []spelling{
	{"<>", tokenNotEqual}, {"<=", tokenLessOrEqual}, {">=", tokenGreaterOrEqual},
	// Not operators, but whole tokens so that an error can suggest the right one.
	{"==", tokenUnknown}, {"!=", tokenUnknown}, {"&&", tokenUnknown}, {"||", tokenUnknown},
	{"=", tokenEqual}, {"<", tokenLess}, {">", tokenGreater},
	{"(", tokenOpen}, {")", tokenClose}, {",", tokenComma},
	{"+", tokenPlus}, {"-", tokenMinus}, {"*", tokenTimes}, {"/", tokenDivide},
}

var keywords = []spelling{
	{"AND", tokenAnd}, {"BETWEEN", tokenBetween}, {"ESCAPE", tokenEscape}, {"FALSE", tokenFalse},
	{"IN", tokenIn}, {"IS", tokenIs}, {"LIKE", tokenLike}, {"NOT", tokenNot},
	{"NULL", tokenNull}, {"OR", tokenOr}, {"TRUE", tokenTrue},
}

// hints covers habits from other languages, by upper-case source text.
var hints = map[string]string{
	"==":   "use =",
	"!=":   "use <>",
	"&&":   "use AND",
	"||":   "use OR",
	"!":    "use NOT",
	`"`:    "strings take single quotes",
	"NULL": "use IS NULL or IS NOT NULL",
}

func wordKind(word string) tokenKind {
	for _, keyword := range keywords {
		// Equal byte lengths keep Unicode folding from reading "iſ" as IS.
		if len(word) == len(keyword.text) && strings.EqualFold(word, keyword.text) {
			return keyword.kind
		}
	}
	return tokenIdentifier
}

// unquoted returns the content of a string token.
func (t token) unquoted() string {
	return strings.ReplaceAll(t.source[1:len(t.source)-1], "''", "'")
}

func (t token) describe() string {
	if t.kind == tokenEnd {
		return endOfSelector
	}
	if hint, ok := hints[strings.ToUpper(t.source)]; ok {
		return excerpt(t.source) + " (" + hint + ")"
	}
	return excerpt(t.source)
}
