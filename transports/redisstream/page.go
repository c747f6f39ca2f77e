package redisstream

import (
	"context"
	"errors"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

// pageItem is an entry in a page from page.lua: a message, or some members of a pack.
type pageItem struct {
	ref, detail string
	priority    int8
	position    transports.Position
	// For members, state has their offsets in the pack, and contents is the pack from the first of those.
	record, state, packKey, members string
	contents                        []byte
}

func (q *queueKeys) itemsOf(page reply) []pageItem {
	refs, records, states, details, contents := page.at(0), page.at(1), page.at(2), page.at(3), page.at(4)
	items, parts := make([]pageItem, refs.len()), 0
	for i := range items {
		item := &items[i]
		item.ref, item.record, item.state, item.detail = refs.at(i).text(), records.at(i).text(), states.at(i).text(), details.at(i).text()
		item.priority, item.position = parseRef(item.ref)
		if name, members := parsePart(item.position, item.record); members != "" && len(item.ref) == refLength {
			item.packKey, item.members, item.contents = bodyKey(q.shardPrefix, name), members, contents.at(parts).bytes()
			parts++
		}
	}
	return items
}

// offset gives where in the pack the record with this index begins, or 0 if that is not known.
func (item *pageItem) offset(index int) int {
	at := 2 * (index - int(item.members[0]))
	if at < 0 || at+2 > len(item.state) {
		return 0
	}
	return int(item.state[at])<<8 | int(item.state[at+1])
}

// extent gives the bytes of the pack that the members take up.
func (item *pageItem) extent() (from, to int) {
	return item.offset(int(item.members[0])), item.offset(int(item.members[len(item.members)-1]) + 1)
}

// errRecordGone follows a failover, a takeover or a deletion by hand. Held then finds out what is left.
var errRecordGone = errors.New("a fetched message was gone before it could be read")

// loadItems gives the items of a lean page, with what the script has left out.
func (c *consumer) loadItems(ctx context.Context, n *node, page reply) ([]pageItem, error) {
	items, recordsUnread := c.itemsOf(page), page.at(5).int() == 1
	var calls []*call
	var parts, unread []*pageItem
	for i := range items {
		if item := &items[i]; item.members == "" && recordsUnread {
			unread = append(unread, item)
		} else if item.members != "" && item.contents == nil {
			if from, to := item.extent(); to > from {
				calls = append(calls, &call{args: []any{"GETRANGE", item.packKey, from, to - 1}, bulk: true, size: to - from})
				parts = append(parts, item)
			}
		}
	}
	for some := range slices.Chunk(unread, maxArgs-2) {
		read := &call{args: append(make([]any, 0, 2+len(some)), "HMGET", c.prefix+"entries")}
		for _, item := range some {
			read.args = append(read.args, &item.ref)
		}
		calls = append(calls, read)
	}
	if len(unread) > 0 { // a missing record makes a dead letter, so a replica that is behind must not be what says so
		calls = append(calls, c.t.masterProbe(c.prefix))
	}
	if len(calls) > 0 {
		c.t.send(ctx, n, calls...)
	}
	for i, read := range calls {
		if read.err != nil {
			return nil, read.err
		}
		if i < len(parts) {
			if parts[i].contents = read.body; len(read.body) != read.size {
				return nil, errRecordGone
			}
			continue
		}
		for j := 0; j < read.reply.len() && len(unread) > 0; j++ {
			unread[0].record, unread = read.reply.at(j).text(), unread[1:]
		}
	}
	return items, nil
}

// appendItem adds the item's messages, which begin as copies of like.
func (q *queueKeys) appendItem(messages []transports.Stored, item *pageItem, like transports.Stored) []transports.Stored {
	add := func(p transports.Position, record, state []byte) {
		messages = append(messages, like)
		m := &messages[len(messages)-1]
		m.Position = p
		q.decode(m, record, state)
		m.Priority, m.Tenant = item.priority, item.ref[min(refLength, len(item.ref)):] // the ref's, so that even a damaged record can be settled
	}
	if item.members == "" {
		add(item.position, reply{item.record}.bytes(), reply{item.state}.bytes())
		return messages
	}
	like.Hint = counterOf(item.position)
	base, _ := item.extent()
	for i := range len(item.members) {
		var record []byte
		index := item.members[i]
		if from, to := item.offset(int(index))-base, item.offset(int(index)+1)-base; from >= 0 && from <= to && to <= len(item.contents) {
			record = item.contents[from:to:to]
		}
		add(memberPosition(item.position, index), record, nil)
	}
	return messages
}

// appendPage decodes a page that came with all its contents. describe gives what an item's detail says of its messages.
func (q *queueKeys) appendPage(messages []transports.Stored, page reply, describe func(detail string) transports.Stored) []transports.Stored {
	items := q.itemsOf(page)
	for i := range items {
		messages = q.appendItem(messages, &items[i], describe(items[i].detail))
	}
	return messages
}
