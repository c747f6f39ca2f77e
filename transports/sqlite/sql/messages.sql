-- name: add_messages
-- OR FAIL spares the statement a journal of its own: after any error the whole transaction is rolled back.
INSERT OR FAIL INTO messages (seq, appended, due, state, data) VALUES (?, ?, ?, ?, ?)

-- name: read_messages
WITH wanted (first, last) AS (VALUES (?, ?))
SELECT seq, due, state, CAST(data AS BLOB) FROM wanted CROSS JOIN messages ON seq BETWEEN first AND last

-- name: delete_messages
DELETE FROM messages WHERE seq BETWEEN ? AND ?

-- name: change_message
-- A row that another program deleted comes back empty, so that it keeps the state that it is given.
INSERT INTO messages (seq, due, state) VALUES (?, ?, ?)
ON CONFLICT DO UPDATE SET due = coalesce(excluded.due, due), state = coalesce(excluded.state, state)

-- name: add_body_count
INSERT INTO body_counts (holders) VALUES (?)

-- name: add_body
INSERT INTO bodies (id, data) VALUES (?, ?)

-- name: read_body
SELECT data FROM bodies WHERE id = ?

-- name: let_go_of_body
UPDATE body_counts SET holders = holders - 1 WHERE id = ?

-- name: delete_body_count
DELETE FROM body_counts WHERE id = ? AND holders <= 0

-- name: delete_body
DELETE FROM bodies WHERE id = ?

-- name: add_expiries
INSERT OR FAIL INTO expiries (queue, at, seq, rank) VALUES (?, ?, ?, ?)

-- name: delete_expiries
DELETE FROM expiries WHERE queue = ? AND at = ? AND seq BETWEEN ? AND ?

-- name: expiry_of
SELECT at FROM expiries WHERE queue = ? AND seq = ?

-- name: expired
SELECT seq, rank FROM expiries WHERE queue = ? + 0 AND at <= ? ORDER BY at, seq

-- name: count_expired
SELECT count(*) FROM expiries WHERE queue = ? AND at <= ?

-- name: widen_id_range
INSERT INTO id_ranges (queue, first, earliest, latest) VALUES (?, ?, ?, ?)
ON CONFLICT DO UPDATE SET earliest = min(earliest, excluded.earliest), latest = max(latest, excluded.latest)

-- name: find_id
-- ?2 is the id's time, ?3 the id, ?4 the length of a range.
SELECT seq, appended FROM id_ranges CROSS JOIN messages ON seq BETWEEN first AND first + ?4 - 1
WHERE queue = ?1 + 0 AND ?2 BETWEEN earliest AND latest AND substr(data, 1, 16) = ?3

-- name: sweep_id_ranges
DELETE FROM id_ranges
WHERE queue = ?1 AND NOT EXISTS (SELECT 1 FROM messages WHERE seq BETWEEN first AND first + ?2 - 1)

-- name: add_take
INSERT INTO takes (queue, receipt, owner, held) VALUES (?, ?, ?, ?)

-- name: read_take
SELECT receipt, owner, held FROM takes WHERE queue = ? AND receipt = ?

-- name: read_takes
SELECT receipt, owner, held FROM takes WHERE queue = ?

-- name: save_take
UPDATE takes SET held = ?3 WHERE queue = ?1 AND receipt = ?2

-- name: delete_take
DELETE FROM takes WHERE queue = ? AND receipt = ?

-- name: add_lanes
INSERT OR FAIL INTO lanes (queue, key, seq, rank) VALUES (?, ?, ?, ?)

-- name: busy_lanes
WITH wanted (queue, key) AS (VALUES (?, ?))
SELECT key FROM wanted w WHERE EXISTS (SELECT 1 FROM lanes l WHERE l.queue = w.queue AND l.key = w.key)

-- name: lane_heads
-- The line is NULL for one that is not blocked.
WITH wanted (queue, key) AS (VALUES (?, ?))
SELECT l.seq, l.rank, s.line FROM wanted w
CROSS JOIN lanes l ON l.queue = w.queue AND l.key = w.key AND l.seq = (SELECT min(seq) FROM lanes WHERE queue = w.queue AND key = w.key)
LEFT JOIN spans s ON s.queue = w.queue AND s.status = 2 AND s.rank = l.rank AND s.last = l.seq

-- name: delete_lane
DELETE FROM lanes WHERE queue = ? AND key = ? AND seq = ?

-- name: key_of
SELECT key FROM lanes WHERE queue = ? AND seq = ?
