package sqlite

import (
	"context"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// Records implements transports.Transport.
func (t *Transport) Records(ctx context.Context, keys ...transports.RecordKey) ([]transports.Record, error) {
	records := make([]transports.Record, len(keys))
	err := t.read(ctx, func(tx *txn) {
		for i, key := range keys {
			records[i] = tx.record(key)
		}
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

func (tx *txn) record(key transports.RecordKey) transports.Record {
	r := tx.first("read_record", tx.namespace, int64(key.Shard), key.Name, tx.now)
	return transports.Record{Version: r.text(0), Value: r.bytes(1)}
}

func (tx *txn) putRecords(puts []transports.Put) {
	expiring := 0
	for _, p := range puts {
		if p.Version == "" {
			tx.exec("delete_record", tx.namespace, int64(p.Key.Shard), p.Key.Name)
			continue
		}
		var expires int64
		if p.TTL > 0 {
			expires = tx.now + millis(p.TTL)
			expiring++
		}
		tx.exec("put_record", tx.namespace, int64(p.Key.Shard), p.Key.Name, p.Version, p.Value, expires)
	}
	tx.sweepFor("sweep_records", expiring)
}

// remember records a dedup key, or gives the id under which it is already known.
func (tx *txn) remember(key string, id transports.ID, window time.Duration) (first transports.ID, seen bool) {
	if tx.exec("remember_key", tx.namespace, key, id[:], tx.now+max(0, millis(window)), tx.now) > 0 {
		return first, false
	}
	copy(first[:], tx.first("remembered_id", tx.namespace, key).bytes(0))
	return first, true
}

// sweepFor deletes more expired rows than were added, so that they cannot pile up even if nobody tidies.
func (tx *txn) sweepFor(statement string, added int) {
	if added > 0 {
		tx.exec(statement, tx.now, int64(2*added))
	}
}
