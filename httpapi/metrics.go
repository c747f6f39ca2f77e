package httpapi

import (
	"net/http"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/httpapi/internal/scrape"
)

func metrics(app *framework.App) endpoint {
	scraper := scrape.New(app.Admin())
	return func(w http.ResponseWriter, r *http.Request, _ string) *problem {
		reading, err := scraper.Read(r.Context())
		if err != nil {
			return failure(err)
		}
		reading.ServeHTTP(w, r)
		return nil
	}
}
