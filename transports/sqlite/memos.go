package sqlite

import (
	"context"

	"github.com/onmessage/onmessage/transports"
)

// These bound a page of memos, so that no read holds up a checkpoint for long.
const (
	memosPerPage  = 1024
	memoPageBytes = 4 << 20
)

var memosAfter = map[transports.MemoKind]string{transports.RecordMemo: "records_after", transports.DedupMemo: "dedup_after"}

// Memos implements transports.Inspector.
func (t *Transport) Memos(ctx context.Context, kind transports.MemoKind, visit func(transports.Memo) error) error {
	var page []transports.Memo
	for after := (transports.RecordKey{}); ; after = page[len(page)-1].Key {
		err := t.read(ctx, func(tx *txn) {
			page = page[:0]
			size := 0
			for r := range tx.query(memosAfter[kind], tx.namespace, int64(after.Shard), after.Name, tx.now) {
				page = append(page, transports.Memo{
					Key:    transports.RecordKey{Shard: transports.Shard(r.int(0)), Name: r.text(1)},
					Record: transports.Record{Version: r.text(2), Value: r.bytes(3)}, Expires: r.int(4),
				})
				if size += len(r.bytes(3)); len(page) == memosPerPage || size >= memoPageBytes {
					break
				}
			}
		})
		for i := 0; i < len(page) && err == nil; i++ {
			err = visit(page[i])
		}
		if err != nil || len(page) == 0 {
			return err
		}
	}
}

// AddMemos implements transports.Inspector.
func (t *Transport) AddMemos(ctx context.Context, kind transports.MemoKind, memos []transports.Memo) error {
	return t.write(ctx, lazy, func(tx *txn) {
		for _, m := range memos {
			switch {
			case m.Expires != 0 && m.Expires <= tx.now:
			case kind == transports.DedupMemo:
				tx.exec("remember_key", tx.namespace, m.Key.Name, m.Value, m.Expires, tx.now)
			case tx.record(m.Key).Version == "":
				tx.exec("put_record", tx.namespace, int64(m.Key.Shard), m.Key.Name, m.Version, m.Value, m.Expires)
				tx.appendedBytes += int64(len(m.Value))
			}
		}
		t.checkRoom(tx)
	})
}
