// Package health answers the probes of a process manager, for workers and for the HTTP API.
package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/onmessage/onmessage/framework"
)

// readyTimeout is under the second that Kubernetes gives a probe by default.
const readyTimeout = 900 * time.Millisecond

// Answer is 200, or 503 with the problem.
func Answer(w http.ResponseWriter, problem error) {
	w.Header().Set("Cache-Control", "no-store")
	if problem != nil {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// Ready keeps the store's address and its errors from whoever can reach the port. The log has them.
func Ready(ctx context.Context, app *framework.App) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	switch err := app.Ready(ctx); {
	case errors.Is(err, framework.ErrClosed):
		return errors.New("draining")
	case err != nil:
		return errors.New("the store is unreachable")
	}
	return nil
}
