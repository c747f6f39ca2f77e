package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// request is what a page is built from.
type request struct {
	ctx context.Context
	// name is the page's address without its query.
	name     string
	params   url.Values
	snapshot *snapshot
	deadline time.Time
	// refresh says that the script asks, and not a person.
	refresh bool
}

func newRequest(ctx context.Context, r *http.Request) (*request, error) {
	_, name := path.Split(r.URL.Path)
	err := r.ParseForm()
	return &request{ctx: ctx, name: name, params: r.Form, deadline: time.Now().Add(patience), refresh: r.Header.Get("Console-Refresh") != ""}, err
}

func (r *request) param(key string) string { return strings.TrimSpace(r.params.Get(key)) }

// patience gives the time that is left to wait for readings.
func (r *request) patience() time.Duration { return time.Until(r.deadline) }

// With gives this page's address with some parameters replaced.
func (r *request) With(pairs ...any) string {
	params := url.Values{}
	for key, values := range r.params {
		if key != "done" {
			params[key] = values
		}
	}
	return address(r.name, params, pairs)
}

// link gives the relative address of a page, from names and values in turn. Empty values are left out.
func link(name string, pairs ...any) string { return address(name, url.Values{}, pairs) }

func address(name string, params url.Values, pairs []any) string {
	for i := 0; i+1 < len(pairs); i += 2 {
		key, value := fmt.Sprint(pairs[i]), fmt.Sprint(pairs[i+1])
		if params.Del(key); value != "" {
			params.Set(key, value)
		}
	}
	if len(params) == 0 {
		return "./" + name
	}
	return "./" + name + "?" + params.Encode()
}

// target reads the parameter q, such as "queue:orders" or "topic:orders@billing".
func (r *request) target() (framework.Target, error) {
	t, err := transports.ParseQueue(r.param("q"))
	return t, badInput(err)
}

// destination reads a parameter such as "orders" or "topic:orders".
func (r *request) destination(key string) (message.Destination, error) {
	return message.ParseDestination(r.param(key))
}

// refusal is an error with the status and heading of its page.
type refusal struct {
	Status      int
	Title, Text string
}

func (e *refusal) Error() string { return e.Text }

func badInput(err error) error {
	if err == nil {
		return nil
	}
	return &refusal{http.StatusBadRequest, "That will not work", err.Error()}
}

func storeAway(err error) *refusal {
	return &refusal{http.StatusServiceUnavailable, "The store is away", err.Error()}
}

func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	switch {
	case errors.Is(err, framework.ErrNotFound):
		return &refusal{http.StatusNotFound, "Not found", err.Error()}
	case errors.Is(err, framework.ErrFull):
		return &refusal{http.StatusConflict, "There is no room", err.Error()}
	case errors.Is(err, transports.ErrUnreachable), errors.Is(err, context.DeadlineExceeded):
		return storeAway(err)
	}
	return &refusal{http.StatusUnprocessableEntity, "That did not work", err.Error()}
}
