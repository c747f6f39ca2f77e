package transfer

import (
	"slices"
	"strings"

	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Scope is what to export.
type Scope struct {
	All bool
	// Queues are users' queues and subscriptions. Topics were named whole, so what is retained for them goes too.
	Queues []transports.Queue
	Topics []message.Destination
}

// hasQueue is true of a queue that may hold something in scope.
func (s *Scope) hasQueue(q transports.Queue) bool {
	switch {
	case q.Temporary():
		return false
	case s.All || q.Subscription == role.OutboxName:
		return true
	case q.Subscription == routing.RetainedName:
		return slices.ContainsFunc(s.Topics, func(topic message.Destination) bool { return routing.RetainedQueue(topic) == q })
	case q.Subscription == role.GroupsName:
		return s.hasShard(q.Shard())
	}
	return slices.ContainsFunc(s.Queues, func(named transports.Queue) bool { return q == named || q == role.NoticesOf(named) })
}

// hasShard decides on groups and results, which are kept by shard.
func (s *Scope) hasShard(shard transports.Shard) bool {
	return s.All || slices.ContainsFunc(s.Queues, func(q transports.Queue) bool { return q.Shard() == shard })
}

// retains is true of a topic or pattern whose retention is in scope.
func (s *Scope) retains(topic message.Destination) bool {
	return s.All || slices.ContainsFunc(s.Topics, func(named message.Destination) bool { return named == topic || named.Matches(topic) })
}

// receives is true if a send to this destination may reach something in scope.
func (s *Scope) receives(to message.Destination) bool {
	return s.retains(to) || slices.ContainsFunc(s.Queues, func(q transports.Queue) bool { return q.Destination == to || q.Destination.Matches(to) })
}

// hasRecord leaves out what belongs to one store or its processes: routing tables, which go as declarations, and
// the marks of outboxes, forwarders and imports.
func (s *Scope) hasRecord(key transports.RecordKey) bool {
	switch kind, _, _ := strings.Cut(key.Name, "/"); kind {
	case "group", "group-layout", "group-steps", "group-results", "result":
		return s.hasShard(key.Shard)
	case "schedule", "schedules", "schedules-clock":
		return s.All
	}
	return false
}

// everything tells what an import may hold.
var everything = Scope{All: true}

// ownerOfDedupKey reads what commit.DedupKeyOf put before the key.
func ownerOfDedupKey(name string) (transports.Queue, error) {
	owner, _, _ := strings.Cut(name, "|")
	return transports.ParseQueue(owner)
}
