// Package envelope encodes what a store keeps of a message beside its body: the head, which never changes,
// and the state, which deliveries change.
package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const formatVersion = 1

// ErrTooLarge marks a message past a size limit.
var ErrTooLarge = errors.New("message is too large")

// Extras are the parts of a head that are not fields of a Message.
type Extras struct {
	// Parent is the message whose handler sent this one.
	Parent transports.ID
	// GroupHome is set for a part of a group, which is then its Parent. The group is kept beside this destination.
	GroupHome message.Destination
	// Carrier holds the propagated trace context and baggage.
	Carrier map[string]string
	// Request says that a caller of Request waits for this very message's reply.
	Request bool
	// Answers says that Parent is such a message, and this its reply.
	Answers bool
	// Failure marks a reply whose body is the error that dead-lettered its request.
	Failure bool
}

// A head is the version, the destination, and then tagged fields; a field with a zero value is left out.
const (
	tagKnownContentType = iota + 1
	tagContentType
	tagType
	tagCorrelationID
	tagProperties
	tagReplyTo
	tagPriority
	tagDeliverAt
	tagExpiresAt
	tagNonPersistent
	tagKey
	tagDedupKey
	tagParent
	tagCarrier
	tagAnswers
	tagFailure
	tagRequest
	tagTenant
	tagUniqueKey
	tagReplaceKey
	tagGroupHome
)

var knownContentTypes = []string{message.ContentTypeText, message.ContentTypeBytes, message.ContentTypeJSON}

// AppendHead checks m and appends its head to b. The destination to is taken as valid.
func AppendHead(b []byte, to message.Destination, m *message.Message, x Extras) ([]byte, error) {
	if err := check(m); err != nil {
		return nil, err
	}
	b = wire.AppendField(append(b, formatVersion), to.String())
	if known := slices.Index(knownContentTypes, m.ContentType); known >= 0 {
		b = append(b, tagKnownContentType, byte(known))
	} else {
		b = appendText(b, tagContentType, m.ContentType)
	}
	b = appendText(b, tagType, m.Type)
	b = appendText(b, tagCorrelationID, m.CorrelationID)
	b = appendText(b, tagReplyTo, m.ReplyTo.String())
	b = appendText(b, tagKey, m.Key)
	b = appendText(b, tagDedupKey, m.DedupKey)
	b = appendText(b, tagTenant, m.Tenant)
	b = appendText(b, tagUniqueKey, m.UniqueKey)
	b = appendText(b, tagReplaceKey, m.ReplaceKey)
	b = appendTime(b, tagDeliverAt, m.DeliverAt)
	b = appendTime(b, tagExpiresAt, m.ExpiresAt)
	if m.Priority != 0 {
		b = append(b, tagPriority, byte(m.Priority))
	}
	if m.NonPersistent {
		b = append(b, tagNonPersistent)
	}
	if x.Request {
		b = append(b, tagRequest)
	}
	if x.Answers {
		b = append(b, tagAnswers)
	}
	if x.Failure {
		b = append(b, tagFailure)
	}
	if x.Parent != (transports.ID{}) {
		b = append(append(b, tagParent), x.Parent[:]...)
	}
	if x.GroupHome == to && !to.IsZero() {
		b = append(b, tagGroupHome, 0)
	} else if !x.GroupHome.IsZero() {
		b = appendText(b, tagGroupHome, x.GroupHome.String())
	}
	if len(x.Carrier) > 0 {
		b = binary.AppendUvarint(append(b, tagCarrier), uint64(len(x.Carrier)))
		for _, p := range sortedPairs(make([]pair[string], 0, usualPairs), x.Carrier) {
			b = wire.AppendField(wire.AppendField(b, p.name), p.value)
		}
	}
	if len(m.Properties) == 0 {
		return b, nil
	}
	return appendProperties(append(b, tagProperties), m.Properties)
}

func check(m *message.Message) error {
	if m == nil {
		return errors.New("message is nil")
	}
	if len(m.Body) > message.MaxBodyBytes {
		return fmt.Errorf("%w: Body has %d bytes; the limit is %d (16 MiB)", ErrTooLarge, len(m.Body), message.MaxBodyBytes)
	}
	size := len(m.ContentType) + len(m.Type) + len(m.CorrelationID) + len(m.ReplyTo.String()) + len(m.Key) +
		len(m.DedupKey) + len(m.UniqueKey) + len(m.ReplaceKey) + len(m.Tenant) + propertiesSize(m.Properties)
	if size > message.MaxHeaderBytes {
		return fmt.Errorf("%w: headers and Properties have %d bytes together; the limit is %d (64 KiB)",
			ErrTooLarge, size, message.MaxHeaderBytes)
	}
	if m.Priority < message.MinPriority || m.Priority > message.MaxPriority {
		return fmt.Errorf("message Priority is %d; it runs from %d to %d", m.Priority, message.MinPriority, message.MaxPriority)
	}
	if m.UniqueKey != "" && m.ReplaceKey+m.DedupKey != "" || m.ReplaceKey != "" && m.DedupKey != "" {
		return errors.New("message has more than one of DedupKey, UniqueKey and ReplaceKey, which would each decide whether it is stored")
	}
	if t := m.Tenant; t != "" && (len(t) > message.MaxNameBytes || !utf8.ValidString(t) || strings.ContainsFunc(t, unicode.IsControl)) {
		return fmt.Errorf("message Tenant is %.40q; it takes up to %d bytes of UTF-8, with no control characters", t, message.MaxNameBytes)
	}
	if !m.ReplyTo.IsZero() {
		if err := m.ReplyTo.Validate(); err != nil {
			return fmt.Errorf("message ReplyTo: %w", err)
		}
	}
	return nil
}

func appendText(b []byte, tag byte, text string) []byte {
	if text == "" {
		return b
	}
	return wire.AppendField(append(b, tag), text)
}

func appendTime(b []byte, tag byte, t time.Time) []byte {
	if t.IsZero() {
		return b
	}
	return binary.AppendUvarint(binary.AppendVarint(append(b, tag), t.Unix()), uint64(t.Nanosecond()))
}

// DecodeHead fills in m's headers, properties and Destination. likely is the destination that the caller expects,
// which spares parsing it.
func DecodeHead(head []byte, likely message.Destination, m *message.Message) (x Extras, err error) {
	r := wire.NewReader(head)
	if version := r.Byte(); version > formatVersion {
		return x, fmt.Errorf("message head has version %d; this release reads up to %d", version, formatVersion)
	} else if version == 0 {
		r.Fail()
	}
	m.Destination = readDestination(&r, likely)
	for r.More() {
		switch r.Byte() {
		case tagKnownContentType:
			if known := int(r.Byte()); known < len(knownContentTypes) {
				m.ContentType = knownContentTypes[known]
			} else {
				r.Fail()
			}
		case tagContentType:
			m.ContentType = r.Text()
		case tagType:
			m.Type = r.Text()
		case tagCorrelationID:
			m.CorrelationID = r.Text()
		case tagProperties:
			m.Properties = readProperties(&r)
		case tagReplyTo:
			m.ReplyTo = readDestination(&r, message.Destination{})
		case tagPriority:
			m.Priority = int(int8(r.Byte()))
		case tagDeliverAt:
			m.DeliverAt = time.Unix(r.Int(), int64(r.Uint()))
		case tagExpiresAt:
			m.ExpiresAt = time.Unix(r.Int(), int64(r.Uint()))
		case tagNonPersistent:
			m.NonPersistent = true
		case tagKey:
			m.Key = r.Text()
		case tagDedupKey:
			m.DedupKey = r.Text()
		case tagTenant:
			m.Tenant = r.Text()
		case tagUniqueKey:
			m.UniqueKey = r.Text()
		case tagReplaceKey:
			m.ReplaceKey = r.Text()
		case tagParent:
			x.Parent = r.Bytes16()
		case tagGroupHome:
			if text := r.Text(); text == "" {
				x.GroupHome = m.Destination
			} else if x.GroupHome, err = message.ParseDestination(text); err != nil {
				r.Fail()
			}
		case tagCarrier:
			x.Carrier = map[string]string{}
			for range r.Count() {
				key := r.Text()
				x.Carrier[key] = r.Text()
			}
		case tagRequest:
			x.Request = true
		case tagAnswers:
			x.Answers = true
		case tagFailure:
			x.Failure = true
		default:
			r.Fail()
		}
	}
	if m.Priority < message.MinPriority || m.Priority > message.MaxPriority {
		r.Fail()
	}
	if err := r.Err(); err != nil {
		return x, fmt.Errorf("message head: %w", err)
	}
	return x, nil
}

func readDestination(r *wire.Reader, likely message.Destination) message.Destination {
	text := r.Field()
	if len(text) > 0 && string(text) == likely.String() {
		return likely
	}
	d, err := message.ParseDestination(string(text))
	if err != nil {
		r.Fail()
	}
	return d
}
