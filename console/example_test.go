package console_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/onmessage/onmessage/console"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/transports/sqlite"
)

func Example() {
	ctx := context.Background()
	store, err := sqlite.Open(ctx, "sqlite::memory:")
	if err != nil {
		log.Fatal(err)
	}
	app := framework.New(store, framework.Config{})
	defer func() { _ = app.Shutdown(ctx) }()

	pages, err := console.New(app, console.Config{Auth: console.Password("sesame")})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()
	mux := http.NewServeMux()
	mux.Handle("/admin/queues/", pages)

	for _, password := range []string{"guess", "sesame"} {
		request, response := httptest.NewRequest(http.MethodGet, "/admin/queues/", nil), httptest.NewRecorder()
		request.SetBasicAuth("ada", password)
		mux.ServeHTTP(response, request)
		fmt.Println(response.Code)
	}
	// Output:
	// 401
	// 200
}
