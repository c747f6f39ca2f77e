// Package codec turns stored entries into messages, and the headers of messages into entries.
package codec

import (
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/selector"
	"github.com/onmessage/onmessage/transports"
)

// Decode reads a stored entry into m. likely is the destination that it was probably sent to.
func Decode(m *message.Message, entry *transports.Entry, likely message.Destination) (envelope.Extras, error) {
	m.ID, m.SentAt, m.Body, m.Attempt = entry.ID.String(), time.UnixMilli(entry.ID.Millis()), entry.Body, 1
	extras, err := envelope.DecodeHead(entry.Head, likely, m)
	if entry.Expires == 0 {
		m.ExpiresAt = time.Time{} // a dead letter that was retried has lost it
	}
	return extras, err
}

// JMSFields shows a message to a selector.
type JMSFields message.Message

func (m *JMSFields) Field(name string) selector.Value {
	text := ""
	switch name {
	case "JMSMessageID":
		text = "ID:" + m.ID
	case "JMSTimestamp":
		return selector.Int(m.SentAt.UnixMilli())
	case "JMSPriority":
		return selector.Int(int64(m.Priority - message.MinPriority))
	case "JMSCorrelationID":
		text = m.CorrelationID
	case "JMSType":
		text = m.Type
	case "JMSXGroupID":
		text = m.Key
	case "Tenant":
		text = m.Tenant
	case "JMSDeliveryMode":
		if text = "PERSISTENT"; m.NonPersistent {
			text = "NON_PERSISTENT"
		}
	}
	if text == "" {
		return selector.Of(m.Properties[name])
	}
	return selector.String(text)
}

// EntryOf gives the headers of m that a store acts on.
func EntryOf(m *message.Message) transports.Entry {
	e := transports.Entry{Key: m.Key, Tenant: m.Tenant, Priority: int8(m.Priority), Due: StoreMillis(m.DeliverAt), Expires: StoreMillis(m.ExpiresAt)}
	// The two kinds of key share one index, and must not meet in it.
	if m.UniqueKey != "" {
		e.UniqueKey, e.Conflict = "u"+m.UniqueKey, transports.KeepOld
	} else if m.ReplaceKey != "" {
		e.UniqueKey, e.Conflict = replacePrefix+m.ReplaceKey, transports.KeepNew
	}
	return e
}

const replacePrefix = "r"

// HasReplaceKey tells from what a store keeps whether a later send could take e's place.
func HasReplaceKey(e *transports.Entry) bool { return strings.HasPrefix(e.UniqueKey, replacePrefix) }

// lastMillis is the end of the year 9999. Later times mean "never", and would lose digits in a script.
const lastMillis = 253402300799999

// StoreMillis rounds up, so that nothing is due early.
func StoreMillis(t time.Time) int64 {
	switch {
	case t.IsZero():
		return 0
	case t.Unix() >= lastMillis/1000:
		return lastMillis
	case t.Unix() <= 0:
		return 1
	}
	return t.Add(time.Millisecond - 1).UnixMilli()
}

// DetailsOf gives what a journal event must tell of where m came from, or nil if its queue says it all.
func DetailsOf(m *message.Message, extras envelope.Extras, traceID [16]byte, q transports.Queue) *journal.Details {
	if m.Destination == q.Destination && extras.Carrier == nil && extras.Parent == (transports.ID{}) {
		return nil
	}
	details := &journal.Details{Parent: extras.Parent, TraceID: traceID}
	if m.Destination != q.Destination {
		details.Destination = m.Destination.String()
	}
	return details
}

// OriginOf is DetailsOf for an entry that has not been decoded.
func OriginOf(t *telemetry.Telemetry, entry *transports.Entry, q transports.Queue) *journal.Details {
	var m message.Message
	extras, err := envelope.DecodeHead(entry.Head, q.Destination, &m)
	if err != nil {
		return nil
	}
	return DetailsOf(&m, extras, t.Origin(extras.Carrier).TraceID(), q)
}
