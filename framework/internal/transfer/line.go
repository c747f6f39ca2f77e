// Package transfer writes what a store holds as JSON Lines, and stores what such lines describe. docs/moving.md has
// the format.
package transfer

import (
	"errors"
	"reflect"
	"time"

	"github.com/onmessage/onmessage/internal/jsonmessage"
	"github.com/onmessage/onmessage/message"
)

// formatVersion is that of the lines, and has nothing to do with a store's format.
const formatVersion = 1

// The kinds of line. One with no kind is a message.
const (
	kindExport    = "export"
	kindQueue     = "queue"
	kindRetention = "retention"
	kindRecord    = "record"
	kindDedup     = "dedup"
	kindMessage   = "message"
	kindEnd       = "end"
)

type (
	text    = jsonmessage.Text
	instant = jsonmessage.Time
)

// line has the fields of every kind.
type line struct {
	common
	standing
	frame
	settings
	memoFields
	shown
}

// common is all that most messages have. It is much quicker to write than a whole line.
type common struct {
	Kind string `json:"kind,omitzero"`
	ID   string `json:"id,omitzero"`
	// Queue is what a queue line declares, or where a message is if its destination does not tell.
	Queue       string `json:"queue,omitzero"`
	Destination string `json:"destination,omitzero"`
	jsonmessage.Headers
	Trace map[string]string `json:"trace,omitzero"`
	jsonmessage.Content
}

// body must be given, since jq makes null of a mistyped name.
func (l *line) body() ([]byte, error) {
	if !l.HasBody() {
		return nil, errors.New(`it has no "body"; write "" for an empty one`)
	}
	return l.Bytes()
}

// standing is what only a message that has been stored can have.
type standing struct {
	Subscription string `json:"subscription,omitzero"`
	State        string `json:"state,omitzero"`
	// Due takes the place of DeliverAt. The start of 1970 is none.
	Due           instant   `json:"due,omitzero"`
	RetainedUntil instant   `json:"retained_until,omitzero"`
	Attempts      uint32    `json:"attempts,omitzero"`
	Crashes       uint32    `json:"crashes,omitzero"`
	Deferrals     uint32    `json:"deferrals,omitzero"`
	Redelivered   bool      `json:"redelivered,omitzero"`
	Suspect       bool      `json:"suspect,omitzero"`
	Aborted       bool      `json:"aborted,omitzero"`
	FailingSince  instant   `json:"failing_since,omitzero"`
	Failures      []failure `json:"failures,omitzero"`

	CausedBy  string              `json:"caused_by,omitzero"`
	GroupHome message.Destination `json:"group_home,omitzero"`
	Request   bool                `json:"request,omitzero"`
	Answers   bool                `json:"answers,omitzero"`
	Failure   bool                `json:"failure,omitzero"`
	// HeadBase64 stands in for headers that cannot be spelled out, as those of the framework's own messages.
	HeadBase64 []byte `json:"head_base64,omitzero"`
}

// isNew is true of a message that has only what a sender gives it.
func (s *standing) isNew() bool { return reflect.ValueOf(s).Elem().IsZero() }

type failure struct {
	At      instant `json:"at"`
	Attempt int     `json:"attempt"`
	Worker  text    `json:"worker"`
	Error   text    `json:"error"`
	Stack   text    `json:"stack,omitzero"`
}

// frame is for the first and the last line of an export.
type frame struct {
	Version int `json:"version,omitzero"`
	// Records counts the lines between the two.
	Records int `json:"records,omitzero"`
	// Changing says that some queue was in use while it was read.
	Changing bool `json:"changing,omitzero"`
}

// settings are for a queue or a retention.
type settings struct {
	Selector string `json:"selector,omitzero"`
	// Unrouted marks a subscription that has a backlog, and gets nothing new.
	Unrouted bool                `json:"unrouted,omitzero"`
	Paused   bool                `json:"paused,omitzero"`
	MaxDepth int64               `json:"max_depth,omitzero"`
	Topic    message.Destination `json:"topic,omitzero"`
	Retain   string              `json:"retain,omitzero"`
}

// memoFields are for a record, whose value is its body, or a dedup key.
type memoFields struct {
	Name     text    `json:"name,omitzero"`
	Shard    string  `json:"shard,omitzero"`
	Revision string  `json:"revision,omitzero"`
	Until    instant `json:"until,omitzero"`
}

// shown is what the commands print of a message and that follows from the rest. It is read and ignored.
type shown struct {
	SentAt  string `json:"sent_at,omitzero"`
	Attempt int    `json:"attempt,omitzero"`
	Error   string `json:"error,omitzero"`
	Worker  string `json:"worker,omitzero"`
	TraceID string `json:"trace_id,omitzero"`
}

// timeOf gives the zero time for 0.
func timeOf(millis int64) instant {
	if millis == 0 {
		return instant{}
	}
	return instant{Time: time.UnixMilli(millis).UTC()}
}
