package main

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	main()
	// Output:
	// On a topic, each subscription gets what matches:
	//   orders.# where "": tractor, piano, atlas, comic
	//   orders.eu.* where "total >= 1000": piano
	//   orders.# where "sku LIKE 'BOOK-%' AND total BETWEEN 10 AND 100": atlas
	//   orders.# where "JMSPriority > 4 OR coupon IS NOT NULL": tractor, comic
	//
	// On a queue, a consumer takes what matches:
	//   tickets where "language IN ('fr', 'fr-CA')": bonjour
	//   left for others, in order: hello, hallo, hola
	//
	// A mistake is refused at once:
	//   binding "tickets": its Selector: invalid selector at position 10: expected an operator or the end of the selector, found "!=" (use <>)
}
