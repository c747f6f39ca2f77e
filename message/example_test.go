package message_test

import (
	"fmt"

	"github.com/onmessage/onmessage/message"
)

func Example() {
	m, err := message.JSON(map[string]any{"order": 9007199254740993})
	if err != nil {
		panic(err)
	}
	m.Key = "customer-17" // handled in order with this customer's other messages

	var body map[string]any
	if err := m.Decode(&body); err != nil {
		panic(err)
	}
	fmt.Printf("%s %T %[2]v\n", m.ContentType, body["order"])
	// Output: application/json int64 9007199254740993
}

func ExampleParseDestination() {
	for _, text := range []string{"orders", "topic:orders.eu", "exchange:orders"} {
		if d, err := message.ParseDestination(text); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println(d)
		}
	}
	// Output:
	// queue:orders
	// topic:orders.eu
	// destination "exchange:orders" must begin with "queue:" or "topic:"
}

func ExampleDestination_Matches() {
	paid := message.Topic("orders.eu.paid")
	fmt.Println(message.Topic("orders.*").Matches(paid), message.Topic("orders.#").Matches(paid))
	// Output: false true
}
