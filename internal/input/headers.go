package input

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/onmessage/onmessage/message"
)

// Headers describe a message apart from its body.
type Headers struct {
	Fixed message.Message
	// Delay and TTL count from the send.
	Delay, TTL time.Duration
	// Zone is that of a time which names none. It defaults to UTC.
	Zone *time.Location
}

// Header is one field of a message as text.
type Header struct {
	// Name is that of the command's flag. An HTTP header and a JSON field are named after it.
	Name string
	Set  func(h *Headers, text string) error
	// Text gives what Set reads, and "" if m does not have it.
	Text func(m *message.Message) string
}

// AllHeaders gives every header that a sender can set, but the properties.
func AllHeaders() []Header {
	return []Header{
		textHeader("content-type", func(m *message.Message) *string { return &m.ContentType }),
		textHeader("type", func(m *message.Message) *string { return &m.Type }),
		textHeader("correlation-id", func(m *message.Message) *string { return &m.CorrelationID }),
		textHeader("key", func(m *message.Message) *string { return &m.Key }),
		textHeader("dedup-key", func(m *message.Message) *string { return &m.DedupKey }),
		textHeader("unique-key", func(m *message.Message) *string { return &m.UniqueKey }),
		textHeader("replace-key", func(m *message.Message) *string { return &m.ReplaceKey }),
		textHeader("tenant", func(m *message.Message) *string { return &m.Tenant }),
		fieldHeader("reply-to", func(m *message.Message) *message.Destination { return &m.ReplyTo }, Destination),
		fieldHeader("priority", func(m *message.Message) *int { return &m.Priority }, Priority),
		fieldHeader("non-persistent", func(m *message.Message) *bool { return &m.NonPersistent }, Bool),
		timeHeader("deliver-at", func(m *message.Message) *time.Time { return &m.DeliverAt }),
		timeHeader("expires-at", func(m *message.Message) *time.Time { return &m.ExpiresAt }),
		durationHeader("delay", func(h *Headers) *time.Duration { return &h.Delay }, Duration),
		durationHeader("ttl", func(h *Headers) *time.Duration { return &h.TTL }, Positive(Duration)),
	}
}

func textHeader(name string, field func(*message.Message) *string) Header {
	return fieldHeader(name, field, func(text string) (string, error) { return text, nil })
}

func fieldHeader[T comparable](name string, field func(*message.Message) *T, read func(string) (T, error)) Header {
	return Header{name, func(h *Headers, text string) (err error) {
		*field(&h.Fixed), err = read(text)
		return err
	}, func(m *message.Message) string {
		if *field(m) == *new(T) {
			return ""
		}
		return fmt.Sprint(*field(m))
	}}
}

func timeHeader(name string, field func(*message.Message) *time.Time) Header {
	return Header{name, func(h *Headers, text string) (err error) {
		*field(&h.Fixed), err = Time(text, cmp.Or(h.Zone, time.UTC))
		return err
	}, func(m *message.Message) string { return Timestamp(*field(m)) }}
}

// durationHeader is one that a message does not keep: it becomes a time.
func durationHeader(name string, field func(*Headers) *time.Duration, read func(string) (time.Duration, error)) Header {
	return Header{name, func(h *Headers, text string) (err error) {
		*field(h), err = read(text)
		return err
	}, func(*message.Message) string { return "" }}
}

// Bool reads true or false.
func Bool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("it takes true or false")
	}
	return value, nil
}

// Check refuses times that contradict each other, or with which no handler could ever get a message that is sent at now.
func (h *Headers) Check(now time.Time) error {
	switch deliverAt, expiresAt := h.times(now); {
	case h.Delay > 0 && !h.Fixed.DeliverAt.IsZero():
		return errors.New("a message takes a delay or a time of delivery, not both")
	case h.TTL > 0 && !h.Fixed.ExpiresAt.IsZero():
		return errors.New("a message takes a TTL or a time of expiry, not both")
	case expiresAt.IsZero():
	case !expiresAt.After(now):
		return fmt.Errorf("the time of expiry, %s, has passed, so no handler would get the message", expiresAt.Format(time.RFC3339))
	case !expiresAt.After(deliverAt):
		return errors.New("the message would expire before it is delivered; a TTL counts from the send, so it must be longer than the delay")
	}
	return nil
}

func (h *Headers) times(now time.Time) (deliverAt, expiresAt time.Time) {
	if deliverAt = h.Fixed.DeliverAt; h.Delay > 0 {
		deliverAt = now.Add(h.Delay)
	}
	if expiresAt = h.Fixed.ExpiresAt; h.TTL > 0 {
		expiresAt = now.Add(h.TTL)
	}
	return deliverAt, expiresAt
}

// Message makes the message of a body that is sent at now.
func (h *Headers) Message(body []byte, now time.Time) *message.Message {
	return new(*h).Become(body, now)
}

// Become is Message for headers that serve only once, and spares their copy.
func (h *Headers) Become(body []byte, now time.Time) *message.Message {
	m := &h.Fixed
	if m.Body = body; m.ContentType == "" {
		m.ContentType = DefaultContentType(body)
	}
	m.DeliverAt, m.ExpiresAt = h.times(now)
	return m
}
