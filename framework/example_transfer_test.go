package framework_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/onmessage/onmessage/framework"
)

// This moves a namespace to another store. The second import finds that there is nothing left to do.
func ExampleAdmin_move() {
	ctx := context.Background()
	from, to := newApp(ctx), newApp(ctx)
	defer func() { check(from.Shutdown(ctx)); check(to.Shutdown(ctx)) }()
	_, err := from.Admin().Import(ctx, strings.NewReader(`
		{"destination": "orders", "body": {"id": 7}, "key": "customer-1"}
		{"destination": "emails", "body": "welcome"}`), framework.ImportOptions{})
	check(err)

	var file bytes.Buffer
	exported, err := from.Admin().Export(ctx, &file, framework.ExportOptions{All: true})
	check(err)
	fmt.Println("exported:", exported.Messages, "in use:", len(exported.Changing))
	for range 2 {
		imported, err := to.Admin().Import(ctx, bytes.NewReader(file.Bytes()), framework.ImportOptions{})
		check(err)
		fmt.Println("stored:", imported.Messages, "skipped:", imported.Skipped)
	}
	// Output:
	// exported: 2 in use: 0
	// stored: 2 skipped: 0
	// stored: 0 skipped: 2
}
