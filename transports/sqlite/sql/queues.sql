-- name: queue_by_name
SELECT id, paused, max_depth, attended, next_seq, next_due, receipt, stamp, held_groups, rate_spent, sample,
    ready, blocked, delayed, running, dead, acked, expired, removed, buried
FROM queues WHERE namespace = ? AND name = ?

-- name: save_queue
UPDATE queues SET paused = ?2, max_depth = ?3, attended = ?4, next_seq = ?5, next_due = ?6, receipt = ?7, stamp = ?8,
    held_groups = ?9, rate_spent = ?10, sample = ?11, ready = ?12, blocked = ?13, delayed = ?14, running = ?15,
    dead = ?16, acked = ?17, expired = ?18, removed = ?19, buried = ?20
WHERE id = ?1

-- name: add_queue
INSERT INTO queues (namespace, name, attended) VALUES (?, ?, ?)

-- name: queue_names
SELECT name FROM queues WHERE namespace = ?

-- name: next_block
UPDATE blocks SET last = last + 1 RETURNING last

-- name: drop_queue
DELETE FROM queues WHERE id = ?

-- name: drop_members
DELETE FROM members WHERE queue = ?

-- name: drop_samples
DELETE FROM samples WHERE queue = ?

-- name: drop_id_ranges
DELETE FROM id_ranges WHERE queue = ?

-- name: add_member
INSERT OR REPLACE INTO members (queue, owner, until, info) VALUES (?, ?, ?, ?)

-- name: is_member
SELECT 1 FROM members WHERE queue = ? AND owner = ?

-- name: renew_member
UPDATE members SET until = ?3, info = ?4 WHERE queue = ?1 AND owner = ?2

-- name: delete_member
DELETE FROM members WHERE queue = ? AND owner = ?

-- name: evict_members
DELETE FROM members WHERE queue = ? AND until < ?

-- name: live_members
SELECT owner, info FROM members WHERE queue = ? AND until >= ?

-- name: holders
SELECT owner, EXISTS (SELECT 1 FROM members m WHERE m.queue = ?1 + 0 AND m.owner = t.owner)
FROM takes t WHERE queue = ?1 + 0 GROUP BY owner

-- name: add_sample
INSERT INTO samples (queue, n, at, data) VALUES (?, ?, ?, ?)

-- name: trim_samples
-- ?2 is the newest sample's number, ?3 how many to keep, ?4 the earliest time to keep.
DELETE FROM samples WHERE queue = ?1 + 0 AND n < coalesce(
    (SELECT n FROM samples WHERE queue = ?1 + 0 AND n > ?2 - ?3 AND at >= ?4 ORDER BY n LIMIT 1), ?2 + 1)

-- name: samples_since
SELECT data FROM samples WHERE queue = ? + 0 AND at >= ? ORDER BY n
