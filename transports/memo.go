package transports

import "cmp"

// MemoKind is one of the two things that a store keeps by name, outside its queues.
type MemoKind uint8

// The kinds of memo.
const (
	RecordMemo MemoKind = iota + 1
	// DedupMemo is a dedup key. Its Value is the first message's ID, and it has no Version. Its name implies its
	// Shard, so Inspector.Memos leaves that 0.
	DedupMemo
)

// Memo is a record or a dedup key, as it is carried to another store.
type Memo struct {
	Key RecordKey
	Record
	// Expires is when it vanishes, or 0 for a record that stays.
	Expires int64
}

// CompareMemos orders the keys of memos by shard, and then by the bytes of their names.
func CompareMemos(x, y RecordKey) int {
	return cmp.Or(cmp.Compare(x.Shard, y.Shard), cmp.Compare(x.Name, y.Name))
}
