package redisstream

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/onmessage/onmessage/transports"
)

// A pack has the records of small entries of one append and one priority, so that Redis handles them all at the
// price of one. It is kept as a large body is: written and read outside Lua, and shared by the queues that get it.
// packs.lua tells how a queue holds it.
//
// Its members have their indexes in a stretch of the append, which also give their positions. It begins with a
// 16-bit offset for each index up to the last member's, and one for its end.
const (
	packSpan = 256
	// packLimit leaves room for Redis's own header in an allocation of 64 KiB.
	packLimit = 64<<10 - 16
	// Fewer entries than these cost less one by one: in one queue's stream, and anywhere else.
	minStreamPack, minPack = 8, 4

	// A part's record is this mark, the length of its pack's name, the first halves of the lowest and the highest id,
	// the latest expiry in six bytes, the name, and the members.
	partMark    = 0xb2
	partNameAt  = 24
	neverExpiry = 1<<48 - 1
)

type pack struct {
	priority int8
	members  []byte
	// bytes is the most that it takes.
	bytes int
}

// packedSize gives the most that a's entry i takes in a pack, or 0 if it cannot be in one.
func packedSize(a *transports.Append, i int) int {
	e := &a.Entries[i]
	if !isUnordered(e) || len(e.Head)+len(e.Body) > inlineBody || a.DedupKeys != nil && a.DedupKeys[i] != "" {
		return 0
	}
	const markFlagsIDAndLength, ordering = 20, 13
	if isPlain(e) {
		return markFlagsIDAndLength + len(e.Head) + len(e.Body)
	}
	return markFlagsIDAndLength + ordering + len(e.Head) + len(e.Body)
}

// choosePacks gives the packs of the stretch of a that begins at from, and its size.
func choosePacks(a *transports.Append, from int) (packs []pack, size int) {
	most := min(len(a.Entries)-from, packSpan)
	if most < minPack || len(a.Queues) == 0 {
		return nil, most
	}
	const offsets = 2 * (packSpan + 1)
	var open [priorities]pack
	end := func(p *pack) {
		if len(p.members) >= minStreamPack || len(p.members) >= minPack && (p.priority != 0 || len(a.Queues) > 1) {
			packs = append(packs, *p)
		}
		*p = pack{}
	}
	for ; size < most; size++ {
		priority := a.Entries[from+size].Priority
		p, bytes := &open[rankOf(priority)-'0'], packedSize(a, from+size)
		if bytes == 0 {
			end(p) // a part is delivered as a whole, so nothing of its priority may lie between its members
			continue
		}
		if p.bytes+bytes > packLimit {
			break
		}
		if p.members == nil {
			*p = pack{priority: priority, members: make([]byte, 0, most-size), bytes: offsets}
		}
		p.members, p.bytes = append(p.members, byte(size)), p.bytes+bytes
	}
	for i := range open {
		end(&open[i])
	}
	return packs, size
}

func hasPacks(a *transports.Append) bool {
	for at := 0; at < len(a.Entries); {
		packs, size := choosePacks(a, at)
		if at += size; len(packs) > 0 {
			return true
		}
	}
	return false
}

func (p *pack) appendTo(b []byte, entries []transports.Entry) []byte {
	start, slots := len(b), int(p.members[len(p.members)-1])+2
	b = slices.Grow(b, p.bytes)[:start+2*slots]
	slot := 0
	markUpTo := func(last int) {
		for ; slot <= last; slot++ {
			binary.BigEndian.PutUint16(b[start+2*slot:], uint16(len(b)-start))
		}
	}
	for _, index := range p.members {
		markUpTo(int(index))
		b = appendRecord(b, &entries[index], "")
	}
	markUpTo(slots - 1)
	return b
}

// partRecord gives the record of the part that has all of p, and the earliest expiry in it.
func (p *pack) partRecord(name string, entries []transports.Entry) (record []byte, earliest int64) {
	lowest, highest, latest := uint64(math.MaxUint64), uint64(0), int64(0)
	for _, index := range p.members {
		e := &entries[index]
		order := binary.BigEndian.Uint64(e.ID[:])
		lowest, highest = min(lowest, order), max(highest, order)
		if e.Expires == 0 {
			latest = neverExpiry
		} else if latest = max(latest, min(e.Expires, neverExpiry)); earliest == 0 || e.Expires < earliest {
			earliest = e.Expires
		}
	}
	record = append(make([]byte, 0, partNameAt+len(name)+len(p.members)), partMark, byte(len(name)))
	record = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(record, lowest), highest)
	record = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(record, uint16(latest>>32)), uint32(latest))
	return append(append(record, name...), p.members...), earliest
}

// parsePart gives no members for a record that is not a part's.
func parsePart(at transports.Position, record string) (name, members string) {
	if counterOf(at)%2 == 0 || len(record) <= partNameAt || record[0] != partMark || len(record) < partNameAt+int(record[1]) {
		return "", ""
	}
	end := partNameAt + int(record[1])
	return record[partNameAt:end], record[end:]
}

func memberPosition(part transports.Position, index byte) transports.Position {
	return transports.Position{Major: part.Major, Minor: part.Minor - counterOf(part) + 2*uint64(index) + 2}
}

func memberIndex(p transports.Position) byte { return byte(counterOf(p)/2 - 1) }

// The Hint of a member is the counter of its part, whose position stays the same while it is held.
func isHeldMember(m *transports.Stored) bool {
	return m.Receipt != 0 && m.Hint != 0 && counterOf(m.Position) != 0
}

func partPosition(m *transports.Stored) transports.Position {
	return transports.Position{Major: m.Position.Major, Minor: m.Position.Minor - counterOf(m.Position) + m.Hint}
}
