package sqlite_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onmessage/onmessage/transports/sqlite"
)

// Give the transport to framework.New. With "sqlite:onmessage.db" its messages outlive the process.
func ExampleOpen() {
	store, err := sqlite.Open(context.Background(), "sqlite::memory:", sqlite.WithNamespace("shop"))
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	fmt.Println(store.Describe().Address, store.Describe().Namespace)
	// Output: sqlite::memory: shop
}
