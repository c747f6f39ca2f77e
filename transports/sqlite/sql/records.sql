-- name: read_record
SELECT version, value FROM records WHERE namespace = ? AND shard = ? AND name = ? AND expires NOT BETWEEN 1 AND ?

-- name: put_record
INSERT INTO records (namespace, shard, name, version, value, expires) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET version = excluded.version, value = excluded.value, expires = excluded.expires

-- name: delete_record
DELETE FROM records WHERE namespace = ? AND shard = ? AND name = ?

-- name: sweep_records
DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE expires > 0 AND expires <= ? LIMIT ? + 0)

-- name: remember_key
INSERT INTO dedup (namespace, key, id, expires) VALUES (?, ?, ?, ?)
ON CONFLICT DO UPDATE SET id = excluded.id, expires = excluded.expires WHERE expires < ?

-- name: remembered_id
SELECT id FROM dedup WHERE namespace = ? AND key = ?

-- name: forget_key
DELETE FROM dedup WHERE namespace = ? AND key = ? AND id = ?

-- name: sweep_dedup
DELETE FROM dedup WHERE (namespace, key) IN (SELECT namespace, key FROM dedup WHERE expires < ? LIMIT ? + 0)
