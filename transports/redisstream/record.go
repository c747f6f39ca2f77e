package redisstream

import (
	"encoding/binary"
	"encoding/hex"
	"strconv"

	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// A record is a stored entry less its state: a mark, flags, the id, what the flags announce, the head and the body.
const (
	recordMark = 0xb1

	flagOrdering  = 1 << 0 // priority, due time, expiry and key follow
	flagBodyApart = 1 << 1 // the body's name and size follow, and no body
	flagUnique    = 1 << 2 // a unique key follows the ordering
)

// dueBytes is the length of the due time that a stored state begins with.
const dueBytes = 8

// isUnordered reports whether only e's priority and position decide when it is delivered.
func isUnordered(e *transports.Entry) bool {
	return e.Key == "" && e.Due == 0 && len(e.State) == 0 && e.Tenant == "" && e.UniqueKey == ""
}

func isPlain(e *transports.Entry) bool { return e.Priority == 0 && e.Expires == 0 && isUnordered(e) }

// appendRecord encodes e. If bodyName is not empty, the body is kept under that name.
func appendRecord(b []byte, e *transports.Entry, bodyName string) []byte {
	flagsAt := len(b) + 1
	b = append(append(b, recordMark, 0), e.ID[:]...)
	if !isPlain(e) {
		b[flagsAt] |= flagOrdering
		b = wire.AppendField(binary.AppendVarint(binary.AppendVarint(append(b, byte(e.Priority)), e.Due), e.Expires), e.Key)
	}
	if e.UniqueKey != "" {
		b[flagsAt] |= flagUnique
		b = wire.AppendField(b, e.UniqueKey)
	}
	if bodyName != "" {
		b[flagsAt] |= flagBodyApart
		return wire.AppendField(binary.AppendUvarint(wire.AppendField(b, bodyName), uint64(len(e.Body))), e.Head)
	}
	return append(wire.AppendField(b, e.Head), e.Body...)
}

func encodeState(due int64, state []byte) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, dueBytes+len(state)), uint64(due)), state...)
}

// queueKeys is a queue with the texts that its keys begin with.
type queueKeys struct {
	prefix, shardPrefix string
	shard               transports.Shard
}

func (k keyspace) keysOf(q transports.Queue) queueKeys {
	prefix := k.queue(q)
	return queueKeys{prefix, shardOfKey(prefix), q.Shard()}
}

// decode fills in m, whose Position is set, from a record and a state that it then owns.
func (q *queueKeys) decode(m *transports.Stored, record, state []byte) {
	r := wire.NewReader(record)
	mark, flags := r.Byte(), r.Byte()
	m.ID = r.Bytes16()
	if flags&flagOrdering != 0 {
		m.Priority, m.Due, m.Expires, m.Key = int8(r.Byte()), r.Int(), r.Int(), r.Text()
	}
	if flags&flagUnique != 0 {
		m.UniqueKey = r.Text()
	}
	if flags&flagBodyApart != 0 {
		m.BodyRef, m.BodySize, m.Head = bodyKey(q.shardPrefix, r.Text()), int32(r.Uint()), r.Field()
	} else {
		m.Head, m.Body = r.Field(), r.Rest()
		m.BodySize = int32(len(m.Body))
	}
	if mark != recordMark || flags > flagOrdering|flagBodyApart|flagUnique || r.Err() != nil || m.BodySize < 0 ||
		m.Priority < message.MinPriority || m.Priority > message.MaxPriority {
		*m = transports.Stored{
			Entry:    transports.Entry{ID: damagedID(m.Position, q.shard), Body: record},
			Position: m.Position, Receipt: m.Receipt, Owner: m.Owner, Hint: m.Hint, Status: m.Status, BodySize: int32(len(record)), Damaged: true,
		}
	}
	if len(state) >= dueBytes {
		m.Due, m.State = int64(binary.BigEndian.Uint64(state)), state[dueBytes:]
	}
}

// damagedID makes up an id from which damagedPosition can tell where to look.
func damagedID(p transports.Position, shard transports.Shard) (id transports.ID) {
	binary.BigEndian.PutUint64(id[:], p.Major<<16|p.Minor>>40)
	binary.BigEndian.PutUint64(id[8:], p.Minor<<24|uint64(shard))
	return id
}

func damagedPosition(id transports.ID) transports.Position {
	return transports.Position{
		Major: uint64(id.Millis()), Minor: uint64(binary.BigEndian.Uint16(id[6:]))<<40 | binary.BigEndian.Uint64(id[8:])>>24,
	}
}

// A Position's Major is the milliseconds of a stream id. Its Minor is the id's sequence number, and then the
// counter of a message that never was in the stream.
const (
	counterBits = 24
	refLength   = 27
)

func counterOf(p transports.Position) uint64 { return p.Minor % (1 << counterBits) }

func rankOf(priority int8) byte { return '0' + byte(message.MaxPriority-priority) }

// appendPosition writes a ref less its first digit.
func appendPosition(b []byte, p transports.Position) []byte {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], p.Major)
	binary.BigEndian.PutUint64(raw[8:], p.Minor)
	return hex.AppendEncode(hex.AppendEncode(b, raw[2:8]), raw[9:])
}

func appendRef(b []byte, m *transports.Stored) []byte {
	return append(appendPosition(append(b, rankOf(m.Priority)), m.Position), m.Tenant...)
}

// parseRef gives the zero values for what is no ref.
func parseRef(ref string) (priority int8, p transports.Position) {
	if len(ref) < refLength {
		return 0, p
	}
	p.Major, _ = strconv.ParseUint(ref[1:13], 16, 64)
	p.Minor, _ = strconv.ParseUint(ref[13:refLength], 16, 64)
	return message.MaxPriority - int8(ref[0]-'0'), p
}

func appendStreamID(b []byte, p transports.Position) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(b, p.Major, 10), '-'), p.Minor>>counterBits, 10)
}

func parseStreamID[T string | []byte](id T) (p transports.Position) {
	var n uint64
	for i := range len(id) {
		if id[i] == '-' {
			p.Major, n = n, 0
		} else {
			n = n*10 + uint64(id[i]-'0')
		}
	}
	p.Minor = n << counterBits
	return p
}

// A receipt is 16 hexadecimal digits in Redis. That of a pending stream entry is even, and comes from the fence.
// That of any other message is odd, and new for each take.
func formatReceipt(r transports.Receipt) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, uint64(r)))
}

func parseReceipt(text string) transports.Receipt {
	n, _ := strconv.ParseUint(text[:min(len(text), 16)], 16, 64)
	return transports.Receipt(n)
}
