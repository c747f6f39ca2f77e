// Package selector compiles and evaluates JMS message selectors, the SQL-like
// conditions of Jakarta Messaging 3.1, section 3.8.1:
//
//	region IN ('eu', 'uk') AND total > 100 AND coupon NOT LIKE 'TEST%'
//
// [Compile] a selector once, then call [Selector.Matches] for each message.
// The package knows nothing of messages: it reads every identifier, header or
// property, through [Fields].
//
// Logic is three-valued, as in SQL. A missing field is NULL, a comparison with
// NULL is unknown, and a message matches only if the selector is true. Values
// of unlike types are never converted: comparing them is false.
//
// A selector may be up to 64 KiB long and nest up to 100 levels deep.
package selector

import "fmt"

const (
	maxLength = 64 << 10
	maxDepth  = 100
)

// Fields gives a selector the headers and properties of one message.
type Fields interface {
	// Field returns the header or property with this case-sensitive name, or
	// the zero Value if there is none. One evaluation may ask for a name
	// several times, or not at all.
	Field(name string) Value
}

// Selector is a compiled message selector. It is safe for concurrent use.
type Selector struct {
	text string
	root condition // nil matches everything
}

// Compile parses a selector. The empty string gives one that matches
// everything. Any error is a [*SyntaxError].
func Compile(text string) (*Selector, error) {
	if text == "" {
		return &Selector{}, nil
	}
	if len(text) > maxLength {
		return nil, syntaxError(text, maxLength,
			fmt.Sprintf("a selector of at most %d KiB", maxLength>>10), fmt.Sprintf("%d bytes", len(text)))
	}
	root, err := parse(text)
	if err != nil {
		return nil, err
	}
	return &Selector{text: text, root: root}, nil
}

// Matches reports whether the selector is true for f; false and unknown do not
// match. A nil Selector matches everything. Matches does not allocate.
func (s *Selector) Matches(f Fields) bool {
	return s == nil || s.root == nil || s.root.test(f) == isTrue
}

// String returns the text that the selector was compiled from.
func (s *Selector) String() string {
	if s == nil {
		return ""
	}
	return s.text
}
