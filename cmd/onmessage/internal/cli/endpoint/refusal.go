package endpoint

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/onmessage/onmessage/handlers"
)

const (
	// An error's body is read up to longestRead, which keeps its connection, and shown up to longestShown.
	longestRead  = 64 << 10
	longestShown = 1 << 10
	// refusalPatience is how long that body is waited for. One that never ends would keep its slot for good.
	refusalPatience = time.Second
	// longestRetryAfter keeps one wrong header from parking a message for years.
	longestRetryAfter = 24 * time.Hour
)

// refusal gives the outcome of an answer that is not 2xx.
func (h *Handler) refusal(response *http.Response) error {
	status := response.StatusCode
	text := strings.TrimSpace(strconv.Itoa(status) + " " + http.StatusText(status))
	if status/100 == 3 {
		text += ", and no redirect is followed"
	} else if status >= http.StatusOK { // after 101 the body is the connection, which ignores the context
		body, _ := io.ReadAll(io.LimitReader(response.Body, longestRead)) // the status says enough
		if said := strings.TrimSpace(h.hideSecrets(string(body))); said != "" {
			text += ": " + strings.ToValidUTF8(said[:min(len(said), longestShown)], "\ufffd")
		}
	}
	err := errors.New(text)
	if blamesMessage(status) {
		return handlers.Permanent(err)
	}
	if delay := retryAfter(response.Header, time.Now()); delay > 0 {
		return handlers.RetryAfter(delay, err)
	}
	return err
}

// blamesMessage is false for the statuses that pass with time, or that a bad deploy gives to every message.
func blamesMessage(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return false
	}
	return status/100 == 4
}

// retryAfter gives 0 or less for the usual backoff. That holds for "at once" too, which would spend every attempt in a moment.
func retryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, longestRetryAfter)
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil { // the endpoint's clock may differ
		now = theirs
	}
	return min(at.Sub(now), longestRetryAfter)
}
