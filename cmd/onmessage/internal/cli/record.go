package cli

import (
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/message"
)

// messageRecord is a message as JSON.
type messageRecord struct {
	ID           string `json:"id"`
	Destination  string `json:"destination"`
	Subscription string `json:"subscription,omitempty"`
	// Body is exact unless there is a BodyBase64.
	Body          string         `json:"body"`
	BodyBase64    []byte         `json:"body_base64,omitempty"`
	Properties    map[string]any `json:"properties"`
	ContentType   string         `json:"content_type,omitempty"`
	Type          string         `json:"type,omitempty"`
	CorrelationID string         `json:"correlation_id,omitempty"`
	ReplyTo       string         `json:"reply_to,omitempty"`
	Priority      int            `json:"priority"`
	Key           string         `json:"key,omitempty"`
	DedupKey      string         `json:"dedup_key,omitempty"`
	UniqueKey     string         `json:"unique_key,omitempty"`
	ReplaceKey    string         `json:"replace_key,omitempty"`
	Tenant        string         `json:"tenant,omitempty"`
	NonPersistent bool           `json:"non_persistent,omitempty"`
	SentAt        string         `json:"sent_at"`
	DeliverAt     string         `json:"deliver_at,omitempty"`
	ExpiresAt     string         `json:"expires_at,omitempty"`
	Attempt       int            `json:"attempt"`
	Redelivered   bool           `json:"redelivered"`
}

// storedRecord is a message that is still in the store, as JSON.
type storedRecord struct {
	messageRecord
	State    framework.State     `json:"state"`
	Attempts int                 `json:"attempts"`
	Error    string              `json:"error"`
	Failures []framework.Failure `json:"failures,omitempty"`
	Due      string              `json:"due,omitempty"`
	Worker   string              `json:"worker,omitempty"`
	TraceID  string              `json:"trace_id,omitempty"`
	CausedBy string              `json:"caused_by,omitempty"`
	Damaged  bool                `json:"damaged,omitempty"`
}

func recordOf(m *message.Message, subscription string) messageRecord {
	r := messageRecord{
		ID: m.ID, Destination: m.Destination.String(), Subscription: subscription, Properties: report.Properties(m),
		ContentType: m.ContentType, Type: m.Type, CorrelationID: m.CorrelationID, ReplyTo: m.ReplyTo.String(),
		Priority: m.Priority, Key: m.Key, DedupKey: m.DedupKey, UniqueKey: m.UniqueKey, ReplaceKey: m.ReplaceKey, Tenant: m.Tenant, NonPersistent: m.NonPersistent,
		SentAt: input.Timestamp(m.SentAt), DeliverAt: input.Timestamp(m.DeliverAt), ExpiresAt: input.Timestamp(m.ExpiresAt),
		Attempt: m.Attempt, Redelivered: m.Redelivered,
	}
	r.Body, r.BodyBase64 = report.Body(m)
	return r
}

func storedRecordOf(m *framework.StoredMessage) storedRecord {
	return storedRecord{
		messageRecord: recordOf(m.Message, m.Target.Subscription),
		State:         m.State, Attempts: m.Attempts, Error: m.LastError(), Failures: m.Failures, Due: input.Timestamp(m.Due),
		Worker: m.Worker, TraceID: m.TraceID, CausedBy: m.Cause, Damaged: m.Damaged,
	}
}
