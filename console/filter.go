package console

import (
	"strings"

	"github.com/onmessage/onmessage/message"
)

// matches reports whether name holds the filter, in either letter case.
func matches(name, filter string) bool {
	return filter == "" || strings.Contains(strings.ToLower(name), strings.ToLower(filter))
}

// covers reports whether the filter names a topic that reaches a pattern, as "orders.paid" does "topic:orders.*".
func covers(pattern message.Destination, filter string) bool {
	return pattern.Matches(message.Topic(strings.TrimPrefix(filter, "topic:")))
}
