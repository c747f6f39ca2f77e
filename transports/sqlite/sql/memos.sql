-- name: records_after
SELECT shard, name, version, value, expires FROM records
WHERE namespace = ? AND (shard, name) > (?, ?) AND expires NOT BETWEEN 1 AND ? ORDER BY shard, name

-- name: dedup_after
SELECT 0, key, '', id, expires FROM dedup WHERE namespace = ?1 AND key > ?3 AND expires >= ?4 ORDER BY key
