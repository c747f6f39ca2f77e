package report

import (
	"fmt"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

// Sent is a message that was sent.
type Sent struct {
	ID          string              `json:"id"`
	Destination message.Destination `json:"destination"`
	Line        int                 `json:"line,omitempty"`
	Duplicate   bool                `json:"duplicate"`
	Unrouted    bool                `json:"unrouted"`
}

// SentOf takes 0 for a message that came from no line.
func SentOf(sent framework.Sent, to message.Destination, line int) Sent {
	return Sent{sent.ID, to, line, sent.Duplicate, sent.Unrouted}
}

// Result is what a handler left. Text is null if there is none, and exact unless there is a Base64.
type Result struct {
	Text        *string `json:"result"`
	Base64      []byte  `json:"result_base64,omitempty"`
	ContentType string  `json:"result_content_type,omitempty"`
}

// ResultOf takes nil for no result.
func ResultOf(m *message.Message) Result {
	if m == nil {
		return Result{}
	}
	text, exact := Body(m)
	return Result{&text, exact, m.ContentType}
}

// Status is how a message or a group is doing.
type Status struct {
	ID    string `json:"id"`
	State string `json:"state"`
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
	Result
	Error        string `json:"error"`
	Group        bool   `json:"group"`
	Failed       int64  `json:"failed"`
	Destination  string `json:"destination,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	Worker       string `json:"worker,omitempty"`
}

// StatusOf gives the JSON of s.
func StatusOf(s framework.Status) Status {
	return Status{
		ID: s.ID, State: s.State.String(), Done: s.Done, Total: s.Total, Result: ResultOf(s.Result), Error: s.Error,
		Group: s.Group, Failed: s.Failed, Destination: s.Queue.Destination.String(), Subscription: s.Queue.Subscription, Worker: s.Worker,
	}
}

// Cancellation is what became of each copy of a message that was cancelled.
type Cancellation struct {
	Action  string   `json:"action"`
	ID      string   `json:"id"`
	Removed []string `json:"removed"`
	Running []string `json:"running"`
	Dead    []string `json:"dead"`
	// Aborted counts the copies or parts that were taken from their workers, and Waiting those that had not started.
	Aborted int `json:"aborted"`
	Waiting int `json:"waiting"`
}

// CancellationOf gives the JSON of copies.
func CancellationOf(id string, copies framework.Cancellation) Cancellation {
	return Cancellation{"cancel", id, targetNames(copies.Removed), targetNames(copies.Running), targetNames(copies.Dead), copies.Aborted, copies.Waiting}
}

func targetNames(targets []framework.Target) []string {
	names := make([]string, len(targets))
	for i, t := range targets {
		names[i] = t.String()
	}
	return names
}

// UnknownID is the error for an id whose state is unknown.
func UnknownID(id string) error {
	return fmt.Errorf("%s is unknown: it was never sent in this namespace, or ended too long ago", id)
}
