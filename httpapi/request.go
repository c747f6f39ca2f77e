package httpapi

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/httpmessage"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
)

const (
	defaultReplyTimeout = 30 * time.Second
	// longestWait bounds how long one request holds its connection.
	longestWait = time.Hour
)

func readWait(text string) (time.Duration, error) {
	d, err := input.Duration(text)
	if d > longestWait {
		return 0, errors.New("it takes 1h at most")
	}
	return d, err
}

func (a *API) request(w http.ResponseWriter, r *http.Request, to message.Destination) *problem {
	timeout, p := queryValue(r, "timeout", defaultReplyTimeout, input.Positive(readWait))
	if p != nil {
		return p
	}
	m, p := a.readMessage(new(bytes.Buffer), w, r)
	if p != nil {
		return p
	} else if !m.ReplyTo.IsZero() {
		return refuse(http.StatusBadRequest, "a request takes no Message-Reply-To, since its reply is the answer")
	} else if time.Until(m.DeliverAt) >= timeout {
		return refuse(http.StatusBadRequest, "the request would expire at its timeout of %v, before it is delivered; give a longer ?timeout=", timeout)
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	stopping, forget := wait.PastEnd(a.stopping, replyDrain, 0)
	defer forget()
	defer context.AfterFunc(stopping, cancel)()

	ms := []*message.Message{m}
	reply, err := a.app.Request(sendContext(ctx, r, ms), to, m)
	switch _, dead := errors.AsType[*framework.ReplyError](err); {
	case err == nil:
		httpmessage.Write(w.Header(), reply, "")
		w.Header().Set("Content-Security-Policy", "sandbox") // a reply that is HTML is no page of this site
		write(w, http.StatusOK, reply.Body)
		return nil
	case dead:
		p = refuse(http.StatusBadGateway, "%v", err)
		p.Stored = wasStored
		return p
	case err == context.DeadlineExceeded: //nolint:errorlint // bare, it is from the wait; wrapped, from the send
		p = refuse(http.StatusGatewayTimeout, "no reply came within %v", timeout)
	case err == context.Canceled: //nolint:errorlint // as above
		p = refuse(http.StatusServiceUnavailable, "the server stopped before a reply came")
	default:
		if p = a.sendFailure(err, to, ms); errors.Is(err, framework.ErrClosed) { // before the send or after it
			p.Stored = maybeStored
		}
		return p
	}
	if p.Stored = wasStored; to.IsTopic() { // no subscription may have matched
		p.Stored = maybeStored
	}
	return p
}
