package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/httpguard"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// stored says whether a request that failed has left its messages in the store.
type stored string

const (
	notStored   stored = "no"
	maybeStored stored = "maybe"
	wasStored   stored = "yes"
)

// problem is a failure in the form of RFC 9457.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Stored stored `json:"stored"`
	// ID, or IDs for a batch, are what the messages are called if they were stored.
	ID  string   `json:"id,omitempty"`
	IDs []string `json:"ids,omitempty"`
	// State is that of an id which is unknown, and Cancellation what a cancel did before it failed.
	State        framework.Phase      `json:"state,omitempty"`
	Cancellation *report.Cancellation `json:"cancellation,omitempty"`
}

func refuse(status int, format string, args ...any) *problem {
	return &problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...), Stored: notStored}
}

func (p *problem) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.Status == http.StatusTooManyRequests || p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/problem+json")
	writeJSON(w, p.Status, p)
	httpguard.DiscardBody(w, r, mostDiscarded)
}

// badInput is the problem of what the caller sent.
func badInput(err error) *problem {
	if errors.Is(err, framework.ErrTooLarge) {
		return refuse(http.StatusRequestEntityTooLarge, "%v", err)
	}
	return refuse(http.StatusBadRequest, "%v", err)
}

// failures gives the status of each kind of error from an App. The first that matches counts.
var failures = []struct {
	kind   error
	status int
}{
	{framework.ErrUnconfirmed, http.StatusServiceUnavailable},
	{framework.ErrTooLarge, http.StatusRequestEntityTooLarge},
	{wait.ErrNeverFits, http.StatusRequestEntityTooLarge},
	{framework.ErrFull, http.StatusTooManyRequests},
	{framework.ErrRunning, http.StatusConflict},
	{framework.ErrRepeatedRequest, http.StatusConflict},
	{framework.ErrNotFound, http.StatusNotFound},
	{errors.ErrUnsupported, http.StatusNotImplemented},
	{framework.ErrInUse, http.StatusServiceUnavailable},
	{framework.ErrClosed, http.StatusServiceUnavailable},
	{transports.ErrUnreachable, http.StatusServiceUnavailable},
	{context.DeadlineExceeded, http.StatusServiceUnavailable},
	{context.Canceled, http.StatusServiceUnavailable},
}

// failure is the problem of an error from the App.
func failure(err error) *problem {
	for _, f := range failures {
		if errors.Is(err, f.kind) {
			return refuse(f.status, "%v", err)
		}
	}
	return refuse(http.StatusInternalServerError, "%v", err)
}
