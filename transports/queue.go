package transports

import (
	"encoding/hex"
	"hash/fnv"
	"strings"

	"github.com/onmessage/onmessage/message"
)

// Queue is a stored queue: a plain one, or one subscription of a topic or topic pattern.
type Queue struct {
	Destination message.Destination
	// Subscription is empty for a plain queue. The framework's own queues have one that begins with "$" or "~".
	Subscription string
}

// ReplyPrefix begins the name of every temporary reply queue.
const ReplyPrefix = "onmessage.reply."

// String gives "queue:orders" or "topic:orders.*@billing". Queues that differ never give the same text.
func (q Queue) String() string {
	if q.Subscription == "" {
		return q.Destination.String()
	}
	return q.Destination.String() + "@" + q.Subscription
}

// ParseQueue reads what String wrote.
func ParseQueue(s string) (Queue, error) {
	destination, subscription, _ := strings.Cut(s, "@")
	d, err := message.ParseDestination(destination)
	return Queue{d, subscription}, err
}

// Temporary reports whether q lives only as long as its owner: a reply queue or a non-durable subscription.
// An append never creates such a queue; what is appended to one that does not exist is dropped.
func (q Queue) Temporary() bool {
	return strings.HasPrefix(q.Subscription, "~") || q.Subscription == "" && isReplyQueue(q.Destination)
}

// Shard gives the shard of q's destination.
func (q Queue) Shard() Shard { return ShardOf(q.Destination) }

// Shard is a 24-bit hash that groups what must change together: a queue, or all topics with one first segment,
// with their records and journal. Unrelated destinations may share one.
type Shard uint32

// ShardOf gives the shard of a destination or topic pattern.
func ShardOf(d message.Destination) Shard {
	name := d.String()
	switch {
	case d.IsTopic():
		name, _, _ = strings.Cut(name, ".")
	case isReplyQueue(d):
		name = ReplyPrefix // so that they share a journal
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name))
	sum := hash.Sum32()
	return Shard(sum>>24 ^ sum&0xffffff)
}

// String gives six hexadecimal digits.
func (s Shard) String() string {
	return hex.EncodeToString([]byte{byte(s >> 16), byte(s >> 8), byte(s)})
}

func isReplyQueue(d message.Destination) bool {
	return d.IsQueue() && strings.HasPrefix(d.Name(), ReplyPrefix)
}
