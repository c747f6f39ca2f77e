// Package endpoint makes a handler of an HTTP endpoint, for `onmessage run --post`.
package endpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/httpmessage"
	"github.com/onmessage/onmessage/message"
)

// maxAnswerHeaderBytes fits the largest properties, with every character escaped.
const maxAnswerHeaderBytes = 8 * message.MaxHeaderBytes

// Handler posts each message to one URL.
type Handler struct {
	address
	subscription string
	// transport is used with no http.Client, and so follows no redirect.
	transport *http.Transport
}

// New takes a bearer token, which may be empty. Its error names nothing of the URL.
func New(url, token, subscription string) (*Handler, error) {
	address, err := parseAddress(url, token)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.Proxy, transport.MaxResponseHeaderBytes = proxyFor, maxAnswerHeaderBytes
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, math.MaxInt // the binding's concurrency bounds them
	return &Handler{address, subscription, transport}, nil
}

// String gives the URL with no user and no query.
func (h *Handler) String() string { return h.shown }

// Close ends the connections that were kept alive.
func (h *Handler) Close() { h.transport.CloseIdleConnections() }

// OnMessage implements handlers.Handler.
func (h *Handler) OnMessage(ctx context.Context, m *message.Message) error {
	if err := h.post(ctx, m); err != nil {
		return fmt.Errorf("POST %s: %w", h.shown, err)
	}
	return nil
}

func (h *Handler) post(ctx context.Context, m *message.Message) error {
	exchange, hangUp := context.WithCancel(ctx)
	defer hangUp()
	request, err := http.NewRequestWithContext(exchange, http.MethodPost, h.url, bytes.NewReader(m.Body))
	if err != nil {
		return h.failure(ctx, err)
	}
	httpmessage.Write(request.Header, m, h.subscription)
	httpmessage.WriteTrace(ctx, request.Header)
	request.Header.Set("User-Agent", "onmessage")
	if h.authorization != "" {
		request.Header.Set("Authorization", h.authorization)
	}
	response, err := h.transport.RoundTrip(request)
	if err != nil {
		return h.failure(ctx, err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		defer time.AfterFunc(refusalPatience, hangUp).Stop()
		return h.refusal(response)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, message.MaxBodyBytes+1))
	if err != nil {
		return fmt.Errorf("the answer was cut short: %w", h.failure(ctx, err))
	}
	return answer(ctx, m, response.Header, body)
}

// failure is an error of net/http's, which can quote the URL or the answer.
func (h *Handler) failure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the endpoint closed the connection with no answer (EOF)")
	}
	return errors.New(h.hideSecrets(err.Error()))
}

// answer makes the reply, if one was asked for, or else the result.
func answer(ctx context.Context, m *message.Message, header http.Header, body []byte) error {
	if len(body) > message.MaxBodyBytes {
		return handlers.Permanent(fmt.Errorf("the answer is too large: the limit is %d bytes (16 MiB)", message.MaxBodyBytes))
	}
	keep := handlers.Reply
	if m.ReplyTo.IsZero() {
		if keep = handlers.SetResult; len(body) == 0 {
			return nil
		}
	}
	answered, err := httpmessage.ReadAnswer(header, body)
	if err == nil {
		err = keep(ctx, answered)
	}
	if err == nil || m.ReplyTo.IsZero() && errors.Is(err, errors.ErrUnsupported) { // a broker keeps no results
		return nil
	}
	// The work is done, and doing it again would give the same answer.
	return handlers.Permanent(fmt.Errorf("the answer cannot be kept: %w", err))
}
