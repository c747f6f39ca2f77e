// Package role tells from a queue's name what it is for: a user's messages, copies of them, or the framework's own work.
package role

import (
	"cmp"
	"strings"

	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// The subscription names of the framework's own queues.
const (
	OutboxName    = "$outbox"
	GroupsName    = "$groups"
	NoticesPrefix = "$dead."
)

// StoredSchedules and DeclaredSchedules hold a message for each schedule, which is due at its next tick. Any App takes
// from the first. From the second, an App takes those that its program declares.
var (
	StoredSchedules   = transports.Queue{Destination: message.Queue("onmessage-schedules"), Subscription: "$stored"}
	DeclaredSchedules = transports.Queue{Destination: StoredSchedules.Destination, Subscription: "$declared"}
)

// IsOwn is true of a queue that only the framework takes from.
func IsOwn(q transports.Queue) bool { return strings.HasPrefix(q.Subscription, "$") }

// IsForAnyApp is true of those of them that any App can serve, whatever its handlers.
func IsForAnyApp(q transports.Queue) bool {
	return q.Subscription == OutboxName || q.Subscription == GroupsName
}

// IsCopy reports whether q gets records of messages, and not the messages themselves.
func IsCopy(q transports.Queue) bool {
	return q.Subscription == routing.RetainedName || strings.HasPrefix(q.Subscription, routing.TapPrefix)
}

// IsListed is false for the framework's own queues.
func IsListed(q transports.Queue) bool {
	return !IsOwn(q) && !IsCopy(q) && (q.Subscription != "" || !q.Temporary())
}

// Compare orders queues by name.
func Compare(x, y transports.Queue) int {
	return cmp.Or(cmp.Compare(x.Destination.String(), y.Destination.String()), cmp.Compare(x.Subscription, y.Subscription))
}

// OutboxOf gives the outbox in which sends wait that were committed beside home.
func OutboxOf(home message.Destination) transports.Queue {
	if (transports.Queue{Destination: home}).Temporary() {
		home = message.Queue(transports.ReplyPrefix)
	}
	return transports.Queue{Destination: home, Subscription: OutboxName}
}

// NoticesOf gives the queue of notices about q's dead letters.
func NoticesOf(q transports.Queue) transports.Queue {
	return transports.Queue{Destination: q.Destination, Subscription: NoticesPrefix + q.Subscription}
}

// GroupsOf gives the queue of notices about the parts of the groups that are kept beside home.
func GroupsOf(home message.Destination) transports.Queue {
	return transports.Queue{Destination: home, Subscription: GroupsName}
}
