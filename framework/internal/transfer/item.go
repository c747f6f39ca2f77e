package transfer

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/selector"
	"github.com/onmessage/onmessage/transports"
)

// kindSend is a message with no id, which is sent as a program would send it.
const kindSend = "send"

// item is a line that has been checked and encoded. Its kind says which of the last four fields it has.
type item struct {
	kind string
	// number is that of its line, index its place in its chunk, and section the reader's.
	number, index, section int
	shard                  transports.Shard
	print                  print
	size                   int

	placed
	send        *commit.Outgoing
	memo        *transports.Memo
	declaration *declaration
}

// keptBytes is the largest buffer that is worth keeping for another item.
const keptBytes = 4 << 10

// recycle moves the buffers of an item that is stored into a new one.
func (it *item) recycle() (fresh item) {
	if it.size <= keptBytes {
		fresh.send, fresh.entry.Head = it.send, it.entry.Head
	}
	*it = item{}
	return fresh
}

func (it *item) isSchedule() bool {
	return it.kind == kindRecord && strings.HasPrefix(it.memo.Key.Name, "schedules/")
}

// declaration is of placed.queue, or of a retention.
type declaration struct {
	settings
	retain time.Duration
}

// parser makes items of lines.
type parser struct {
	commits *commit.Committer
	names   names
	// chain is the print of all sends so far.
	chain   print
	scratch []byte
	// salt is the print of the latest queue.
	salted transports.Queue
	salt   print
}

func (p *parser) parse(l *line, it *item) (err error) {
	if err := l.refuseStrays(); err != nil {
		return err
	}
	switch it.kind = l.Kind; {
	case l.Kind == kindQueue || l.Kind == kindRetention:
		return p.parseDeclaration(l, it)
	case l.Kind == kindRecord || l.Kind == kindDedup:
		return parseMemo(l, it)
	case l.ID == "":
		return p.parseSend(l, it)
	}
	if it.placed, err = l.place(&p.names, it.entry.Head); err != nil {
		return err
	} else if it.queue != p.salted {
		p.salted, p.salt = it.queue, saltOf(it.queue)
	}
	it.kind, it.shard, it.print, it.size = kindMessage, it.queue.Shard(), printOfMessage(p.salt, it.entry.ID), len(it.entry.Head)+len(it.entry.Body)
	return nil
}

func saltOf(q transports.Queue) print { return printOf([]byte(q.String())) }

// printOfMessage tells a message by its queue and id.
func printOfMessage(salt print, id transports.ID) (p print) {
	subtle.XORBytes(p[:], salt[:], id[:])
	return p
}

func (p *parser) parseSend(l *line, it *item) error {
	if l.Queue != "" || !l.isNew() {
		fields, _ := json.Marshal(&line{common: common{Queue: l.Queue}, standing: l.standing}) // it has just been read
		return fmt.Errorf(`a message with no "id" is sent anew, and cannot have %.200s`, fields)
	}
	to, err := p.names.destination(l.Destination)
	if err != nil {
		return err
	}
	m := l.Message()
	if m.Body, err = l.body(); err != nil {
		return err
	}
	// An expiry that has passed is counted and not refused, or an import could not be run again later.
	if !m.ExpiresAt.IsZero() && !m.ExpiresAt.After(m.DeliverAt) {
		return errors.New(`"expires_at" is not after "deliver_at", so no handler would get the message`)
	}
	if m.ContentType == "" && l.IsJSON() {
		m.ContentType = message.ContentTypeJSON
	} else if m.ContentType, err = input.ContentType(m.ContentType, m.Body); err != nil {
		return fmt.Errorf("the body is %w", err)
	}
	if it.send == nil {
		it.send = new(commit.Outgoing)
	}
	if err := p.commits.Encode(it.send, to, &m, envelope.Extras{Carrier: l.Trace}, true); err != nil {
		return err
	}
	it.kind, it.shard, it.size = kindSend, it.send.Shard, len(it.send.Entry.Head)+len(m.Body)
	// The head and body say what a send means, however it was spelled.
	p.scratch = append(wire.AppendField(append(p.scratch[:0], p.chain[:]...), it.send.Entry.Head), m.Body...)
	sum := sha256.Sum256(p.scratch)
	p.chain = print(sum[:])
	it.print = p.chain
	return nil
}

func (p *parser) parseDeclaration(l *line, it *item) (err error) {
	it.declaration = &declaration{settings: l.settings}
	if l.Kind == kindRetention {
		if it.declaration.retain, err = time.ParseDuration(l.Retain); err != nil || it.declaration.retain <= 0 || !l.Topic.IsTopic() {
			return errors.New(`a retention needs a "topic" such as "topic:orders", and a time to "retain" such as "24h"`)
		}
		it.queue.Destination = l.Topic
	} else if it.queue, err = p.names.queue(l.Queue); err != nil {
		return err
	} else if !role.IsListed(it.queue) {
		return fmt.Errorf("%v is the framework's own, and has no settings", it.queue)
	} else if l.MaxDepth < 0 {
		return fmt.Errorf(`"max_depth" is %d; it cannot be negative`, l.MaxDepth)
	} else if l.Selector != "" && it.queue.Subscription == "" {
		return errors.New("a stored selector belongs to a subscription")
	} else if _, err := selector.Compile(l.Selector); err != nil {
		return err
	}
	it.shard, it.print, it.size = it.queue.Shard(), printOf([]byte(l.Kind), fmt.Append(nil, it.queue, l.settings)), len(l.Selector)
	return nil
}

func parseMemo(l *line, it *item) (err error) {
	m := &transports.Memo{Key: transports.RecordKey{Name: string(l.Name)}, Expires: codec.StoreMillis(l.Until.Time)}
	revision := l.Revision
	if l.Kind == kindDedup {
		owner, ownerErr := ownerOfDedupKey(m.Key.Name)
		id, idErr := transports.ParseID(l.ID)
		if ownerErr != nil || idErr != nil || m.Expires == 0 {
			return errors.New(`a dedup key needs a "name" such as "queue:orders|KEY", the "id" of its message, and a time "until"`)
		}
		m.Key.Shard, m.Value, revision = owner.Shard(), id[:], id.String()
	} else {
		shard, shardErr := strconv.ParseUint(l.Shard, 16, 24)
		m.Key.Shard, m.Version = transports.Shard(shard), revision
		if m.Value, err = l.body(); err != nil {
			return err
		} else if shardErr != nil || revision == "" || !everything.hasRecord(m.Key) || !isRecordName(m.Key.Name) {
			return errors.New(`a record needs the "name", "shard" and "revision" that export gave it`)
		}
	}
	m.Value = bytes.Clone(m.Value)
	it.memo, it.shard, it.size = m, m.Key.Shard, len(m.Key.Name)+len(m.Value)
	it.print = printOf([]byte(l.Kind), []byte(m.Key.Shard.String()), []byte(revision), []byte(m.Key.Name))
	return nil
}

// isRecordName keeps out the characters that a store builds its keys with.
func isRecordName(name string) bool {
	_, rest, found := strings.Cut(name, "/")
	return !found || message.ValidateName("record", rest) == nil
}
