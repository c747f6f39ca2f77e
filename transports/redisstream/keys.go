package redisstream

import (
	"strings"

	"github.com/onmessage/onmessage/transports"
)

// keyspace builds the keys of one namespace. "|" and braces appear in no name, so names that differ never share a key.
// docs/storage.md lists them.
type keyspace string

// globalShard holds what belongs to the whole namespace.
const globalShard transports.Shard = 0

// shard gives the text that a shard's keys begin with. It is never a key itself.
func (k keyspace) shard(s transports.Shard) string { return string(k) + "|{" + s.String() + "}|" }

// queue gives the text that a queue's keys begin with, which is also its wake-up channel.
func (k keyspace) queue(q transports.Queue) string { return k.shard(q.Shard()) + q.String() + "|" }

func (k keyspace) parseQueue(prefix string) (transports.Queue, error) {
	return transports.ParseQueue(strings.TrimSuffix(strings.TrimPrefix(prefix, shardOfKey(prefix)), "|"))
}

func (k keyspace) record(key transports.RecordKey) string {
	return k.shard(key.Shard) + "record|" + key.Name + "|"
}

func (k keyspace) dedup(s transports.Shard, key string) string { return k.shard(s) + "dedup|" + key }

func (k keyspace) journal(s transports.Shard, trouble bool) string {
	if trouble {
		return k.shard(s) + "troubles"
	}
	return k.shard(s) + "journal"
}

func (k keyspace) queues() string   { return k.shard(globalShard) + "queues" }
func (k keyspace) journals() string { return k.shard(globalShard) + "journals" }
func (k keyspace) format() string   { return k.shard(globalShard) + "format" }

// bodyKey gives the key of a large body, a pack or a shared record, in the shard whose keys begin with shard.
func bodyKey(shard, name string) string { return shard + "body|" + name }

// shardOfKey gives the part of a key that keyspace.shard made.
func shardOfKey(key string) string { return key[:strings.IndexByte(key, '}')+2] }
