// Package jsonmessage is the form of a message in JSON, which an HTTP batch, an import and an export share. Each embeds
// Headers and Content in a record of its own.
package jsonmessage

import "github.com/onmessage/onmessage/message"

// Headers are what a sender gives a message beside its body.
type Headers struct {
	ContentType   Text                `json:"content_type,omitzero"`
	Type          Text                `json:"type,omitzero"`
	CorrelationID Text                `json:"correlation_id,omitzero"`
	ReplyTo       message.Destination `json:"reply_to,omitzero"`
	Priority      int                 `json:"priority,omitzero"`
	Key           Text                `json:"key,omitzero"`
	DedupKey      Text                `json:"dedup_key,omitzero"`
	UniqueKey     Text                `json:"unique_key,omitzero"`
	ReplaceKey    Text                `json:"replace_key,omitzero"`
	Tenant        string              `json:"tenant,omitzero"`
	NonPersistent bool                `json:"non_persistent,omitzero"`
	DeliverAt     Time                `json:"deliver_at,omitzero"`
	ExpiresAt     Time                `json:"expires_at,omitzero"`
	Properties    Properties          `json:"properties,omitzero"`
}

// HeadersOf gives m's, with times in UTC.
func HeadersOf(m *message.Message) Headers {
	h := Headers{
		ContentType: Text(m.ContentType), Type: Text(m.Type), CorrelationID: Text(m.CorrelationID), ReplyTo: m.ReplyTo,
		Priority: m.Priority, Key: Text(m.Key), DedupKey: Text(m.DedupKey), UniqueKey: Text(m.UniqueKey), ReplaceKey: Text(m.ReplaceKey),
		Tenant: m.Tenant, NonPersistent: m.NonPersistent, DeliverAt: Time{m.DeliverAt.UTC()}, ExpiresAt: Time{m.ExpiresAt.UTC()},
	}
	if len(m.Properties) > 0 {
		h.Properties = make(Properties, len(m.Properties))
		for name, value := range m.Properties {
			h.Properties[name] = Property{value}
		}
	}
	return h
}

// Message has no body.
func (h *Headers) Message() message.Message {
	return message.Message{
		ContentType: string(h.ContentType), Type: string(h.Type), CorrelationID: string(h.CorrelationID), ReplyTo: h.ReplyTo,
		Priority: h.Priority, Key: string(h.Key), DedupKey: string(h.DedupKey), UniqueKey: string(h.UniqueKey), ReplaceKey: string(h.ReplaceKey),
		Tenant: h.Tenant, NonPersistent: h.NonPersistent, DeliverAt: h.DeliverAt.Time, ExpiresAt: h.ExpiresAt.Time, Properties: h.Properties.Values(),
	}
}

// Properties are those of a message.
type Properties map[string]Property

// Values gives them as a message has them, and nil for none.
func (p Properties) Values() map[string]any {
	if len(p) == 0 {
		return nil
	}
	values := make(map[string]any, len(p))
	for name, property := range p {
		values[name] = property.Value
	}
	return values
}
