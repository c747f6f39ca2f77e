// Package httpmessage is the form of a message in HTTP, the same on its way in and on its way out: its body is the
// body, and each of its headers is an HTTP header that begins with "Message-".
package httpmessage

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/message"
)

const (
	prefix           = "Message-"
	typeHeader       = prefix + "Type"
	propertiesHeader = prefix + "Properties"
	// exactContentType is for a content type that Content-Type cannot hold.
	exactContentType = prefix + "Content-Type"
	dedupKeyHeader   = "Idempotency-Key"
)

// settable has the headers that a sender sets, by their names in HTTP.
var settable = func() map[string]input.Header {
	byName := map[string]input.Header{}
	for _, header := range input.AllHeaders() {
		if header.Name == "dedup-key" {
			byName[dedupKeyHeader] = header
		} else {
			byName[http.CanonicalHeaderKey(prefix+header.Name)] = header
		}
	}
	return byName
}()

// delivered has the headers that tell of a delivery. A send ignores them, so that what was delivered can be passed on.
var delivered = map[string]func(m *message.Message, subscription string) string{
	prefix + "Id":           func(m *message.Message, _ string) string { return m.ID },
	prefix + "Destination":  func(m *message.Message, _ string) string { return m.Destination.String() },
	prefix + "Subscription": func(_ *message.Message, subscription string) string { return subscription },
	prefix + "Sent-At":      func(m *message.Message, _ string) string { return input.Timestamp(m.SentAt) },
	prefix + "Attempt":      func(m *message.Message, _ string) string { return strconv.Itoa(m.Attempt) },
	prefix + "Redelivered":  func(m *message.Message, _ string) string { return strconv.FormatBool(m.Redelivered) },
}

// Names lists the headers that a sender can set beside Content-Type, in order.
func Names() []string {
	names := []string{propertiesHeader}
	for name := range settable {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// readHeaders refuses a header with the prefix that it does not know, or a mistyped delay would be no delay.
func readHeaders(h *input.Headers, from http.Header) error {
	for name, values := range from {
		ours := name == dedupKeyHeader || strings.HasPrefix(name, prefix) || strings.HasPrefix(name, "Message_")
		if !ours || delivered[name] != nil {
			continue
		}
		if err := readHeader(h, name, values); err != nil {
			return fmt.Errorf("header %.80s: %w", name, err)
		}
	}
	return nil
}

func readHeader(h *input.Headers, name string, values []string) (err error) {
	header, known := settable[name]
	switch {
	case len(values) != 1:
		return errors.New("it is given twice")
	case name == propertiesHeader:
		h.Fixed.Properties, err = readProperties([]byte(values[0]))
		return err
	case !known:
		return fmt.Errorf("there is no such header; there are %s", strings.Join(Names(), ", "))
	}
	text, err := unquote(values[0])
	if err != nil {
		return err
	}
	return header.Set(h, text)
}

// Write sets the headers of a message that was delivered. Whatever m holds, they are valid in HTTP.
func Write(to http.Header, m *message.Message, subscription string) {
	set := func(name, text string) {
		if text != "" {
			to.Set(name, quote(text))
		}
	}
	for name, header := range settable {
		set(name, header.Text(m))
	}
	for name, text := range delivered {
		set(name, text(m, subscription))
	}
	if len(m.Properties) > 0 {
		to.Set(propertiesHeader, asciiJSON(report.Properties(m)))
	}
	if isPlain(m.ContentType) {
		to.Set("Content-Type", cmp.Or(m.ContentType, input.DefaultContentType(m.Body)))
	} else {
		to.Set("Content-Type", message.ContentTypeBytes)
	}
	// One of an event's formats stays in both, so that the API passes its body on as it is.
	if to.Get("Content-Type") == m.ContentType && !strings.HasPrefix(mediaTypeOf(m.ContentType), eventFormats) {
		to.Del(exactContentType)
	}
	writeEvent(to, m)
}

// ReadAnswer makes a reply or a result of an endpoint's answer. It takes only the headers that describe the body, so
// that an endpoint which echoes its request does not delay or drop its own reply.
func ReadAnswer(from http.Header, body []byte) (*message.Message, error) {
	var h input.Headers
	describing := http.Header{}
	for _, name := range []string{typeHeader, propertiesHeader, exactContentType} {
		if values := from[name]; values != nil {
			describing[name] = values
		}
	}
	if err := readHeaders(&h, describing); err != nil {
		return nil, err
	}
	m := h.Fixed
	m.Body, m.ContentType = body, cmp.Or(m.ContentType, from.Get("Content-Type"), input.DefaultContentType(body))
	return &m, nil
}
