package redisstream

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/transports"
)

// pageOf is what page.lua gives for some members of a pack.
func pageOf(priority int8, part, packed, members []byte) reply {
	first, last := int(members[0]), int(members[len(members)-1])
	offsets := packed[2*first : 2*last+4]
	from, to := int(offsets[0])<<8|int(offsets[1]), int(offsets[len(offsets)-2])<<8|int(offsets[len(offsets)-1])
	ref := appendPosition([]byte{rankOf(priority)}, transports.Position{Major: 1, Minor: uint64(2*last + 3)})
	record := slices.Concat(part[:partNameAt+int(part[1])], members)
	return reply{[]any{[]any{string(ref)}, []any{string(record)}, []any{string(offsets)}, []any{""}, []any{string(packed[from:to])}}}
}

func noDetail(string) transports.Stored { return transports.Stored{} }

func TestAnyMembersOfAPackReadBackAndNothingLiesBetweenThem(t *testing.T) {
	random, packed := rand.New(rand.NewPCG(3, 4)), 0
	for range 60 {
		a := &transports.Append{Queues: make([]transports.Queue, 1+random.IntN(2)), Entries: make([]transports.Entry, random.IntN(600))}
		largest, variety := []int{1, 300, inlineBody + 100}[random.IntN(3)], 1+random.IntN(100)
		for i := range a.Entries {
			e := transports.Entry{ID: transports.ID{byte(i >> 8), byte(i)}, Head: []byte{1}, Body: make([]byte, 1+random.IntN(largest))}
			switch e.Body[0] = byte(i); random.IntN(variety + 3) {
			case 0:
				e.Key = "k"
			case 1:
				e.Priority = -4
			case 2:
				e.Expires = 1<<47 + int64(i)
			}
			a.Entries[i] = e
		}
		for at := 0; at < len(a.Entries); {
			packs, size := choosePacks(a, at)
			entries := a.Entries[at : at+size]
			for _, p := range packs {
				for i := p.members[0]; i < p.members[len(p.members)-1]; i++ {
					require.Equal(t, entries[i].Priority == p.priority, slices.Contains(p.members, i))
				}
				contents := p.appendTo(nil, entries)
				require.LessOrEqual(t, len(contents), min(p.bytes, packLimit))
				part, _ := p.partRecord("name", entries)
				some := slices.DeleteFunc(slices.Clone(p.members), func(i byte) bool { return i != p.members[2] && random.IntN(3) == 0 })
				got := new(queueKeys).appendPage(nil, pageOf(p.priority, part, contents, some), noDetail)
				require.Len(t, got, len(some))
				for i, m := range got {
					require.Equal(t, entries[some[i]], m.Entry)
					require.Equal(t, some[i], memberIndex(m.Position))
					require.Equal(t, len(m.Body), cap(m.Body), "a handler that appends to a body would overwrite the next")
				}
				packed += len(p.members)
			}
			at += size
		}
	}
	assert.Greater(t, packed, 5000)
}

func FuzzPart(f *testing.F) {
	entries, p := make([]transports.Entry, 3), pack{members: []byte{0, 2}, bytes: 100}
	part, _ := p.partRecord("name", entries)
	contents := p.appendTo(nil, entries)
	f.Add(string(part), string(contents[:8]), string(contents[8:]))
	f.Fuzz(func(t *testing.T, record, offsets, contents string) {
		at := transports.Position{Minor: 7}
		page := reply{[]any{[]any{string(appendPosition([]byte("5"), at))}, []any{record}, []any{offsets}, []any{""}, []any{contents}}}
		_, members := parsePart(at, record)
		assert.Len(t, new(queueKeys).appendPage(nil, page, noDetail), max(len(members), 1), "each member is a message, damaged or not")
	})
}
