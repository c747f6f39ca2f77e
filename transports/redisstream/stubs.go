package redisstream

import (
	"context"
	"encoding/hex"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

// Subscriptions that are behind share the record of a message that is in no pack. It is kept under the message's id,
// and their streams have a stub: this mark, a zero and that id. append.lua decides when.
const (
	stubMark     = 0xb3
	leastSharers = 3
)

func isStub(record []byte) bool {
	return len(record) == 2+len(transports.ID{}) && record[0] == stubMark && record[1] == 0
}

func appendSharedKey(b []byte, shard string, id transports.ID) []byte {
	return hex.AppendEncode(append(b, bodyKey(shard, "")...), id[:])
}

// loadShared reads the records of the stubs that were just fetched.
func (c *consumer) loadShared(ctx context.Context, n *node) error {
	var stubs []*transports.Stored
	for i := range c.messages {
		if m := &c.messages[i]; isShared(m) {
			stubs = append(stubs, m)
		}
	}
	for some := range slices.Chunk(stubs, maxArgs-1) {
		read := &call{args: append(make([]any, 0, 1+len(some)), "MGET")}
		for _, m := range some {
			read.args = append(read.args, appendSharedKey(nil, c.shardPrefix, m.ID))
		}
		if c.t.send(ctx, n, read); read.err != nil {
			return read.err
		}
		for i, m := range some {
			record := read.reply.at(i).bytes()
			if record == nil {
				return errRecordGone
			}
			c.decodeStreamed(m, record)
		}
	}
	return nil
}
