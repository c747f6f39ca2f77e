package selector_test

import (
	"fmt"
	"log"

	"github.com/onmessage/onmessage/selector"
)

type properties map[string]any

func (p properties) Field(name string) selector.Value { return selector.Of(p[name]) }

func Example() {
	s, err := selector.Compile("region IN ('eu', 'uk') AND total > 100")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(s.Matches(properties{"region": "eu", "total": 249.9}))
	fmt.Println(s.Matches(properties{"region": "eu", "total": "249.9"})) // strings are never converted
	fmt.Println(s.Matches(properties{"region": "eu"}))                   // a missing total is NULL
	// Output:
	// true
	// false
	// false
}

func ExampleSyntaxError() {
	_, err := selector.Compile("region != 'eu'")
	fmt.Println(err)
	// Output:
	// invalid selector at position 8: expected an operator or the end of the selector, found "!=" (use <>)
}
