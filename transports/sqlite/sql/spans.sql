-- Statuses: 1 ready, 2 blocked, 3 delayed, 5 dead, 6 ready in a tenant's line. Rank 0 is the highest priority and 9 the lowest.

-- name: add_spans
INSERT OR FAIL INTO spans (queue, status, rank, last, first, due, behind, stamp, line, fell_due) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)

-- name: extend_span
UPDATE OR FAIL spans SET last = ?4 WHERE queue = ?1 AND status = 1 AND rank = ?2 AND last = ?3 - 1 AND stamp = 0

-- name: spans_after
SELECT status, rank, first, last, due, behind, stamp, line FROM spans
WHERE queue = ? + 0 AND status = ? + 0 AND (rank, last) > (?, ?) ORDER BY rank, last

-- name: ready_spans_after
SELECT status, rank, first, last, due, behind, stamp, line FROM spans WHERE queue = ?1 + 0 AND status = 1 AND (rank, last) > (?2, ?3)
UNION ALL
SELECT status, rank, first, last, due, behind, stamp, line FROM spans WHERE queue = ?1 + 0 AND status = 6 AND (rank, last) > (?2, ?3)
ORDER BY rank, last

-- name: span_from
SELECT status, rank, first, last, due, behind, stamp, line FROM spans
WHERE queue = ? + 0 AND status = ? + 0 AND rank = ? + 0 AND last >= ? ORDER BY last LIMIT 1

-- name: spans_returned
SELECT status, rank, first, last, due, behind, stamp, line FROM spans INDEXED BY spans_by_stamp
WHERE queue = ? + 0 AND stamp >= ? + 1 AND stamp > 0 ORDER BY stamp

-- name: spans_due
SELECT status, rank, first, last, due, behind, stamp, line FROM spans INDEXED BY spans_by_due
WHERE queue = ? + 0 AND rank = ? + 0 AND due > 0 AND due <= ? ORDER BY due

-- name: shorten_span
UPDATE spans SET first = ?5 WHERE queue = ?1 AND status = ?2 + 0 AND rank = ?3 AND last = ?4

-- name: delete_spans
DELETE FROM spans WHERE queue = ? AND status = ? + 0 AND rank = ? AND last BETWEEN ? AND ?

-- name: delete_span
DELETE FROM spans WHERE queue = ? AND status = ? + 0 AND rank = ? AND last = ?

-- name: first_ready
SELECT rank, first, last FROM spans WHERE queue = ? + 0 AND status = 1 ORDER BY rank, last

-- name: give_turn
UPDATE spans SET behind = 0 WHERE queue = ? AND status = 3 AND rank = ? AND last = ?

-- name: next_due
WITH ranks (n) AS (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))
SELECT min((SELECT due FROM spans INDEXED BY spans_by_due WHERE queue = ? + 0 AND rank = n AND due > 0 ORDER BY due LIMIT 1))
FROM ranks

-- name: next_due_after
WITH ranks (n) AS (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))
SELECT min((SELECT due FROM spans INDEXED BY spans_by_due WHERE queue = ?1 + 0 AND rank = n AND due > 0 AND due > ?2 ORDER BY due LIMIT 1))
FROM ranks

-- name: add_due_count
INSERT INTO due_counts (queue, tick, n) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET n = n + excluded.n

-- name: delete_due_count
DELETE FROM due_counts WHERE queue = ? AND tick = ? AND n = 0

-- name: count_overdue
-- ?2 is the start of the current tick, and ?3 is now.
SELECT (SELECT coalesce(sum(n), 0) FROM due_counts WHERE queue = ?1 AND tick < ?2)
    + (SELECT count(*) FROM spans INDEXED BY spans_by_due
       WHERE queue = ?1 AND rank IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9) AND due BETWEEN ?2 AND ?3 AND due > 0)

-- name: oldest
WITH ranks (n) AS (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))
SELECT min(max(appended, coalesce(due, 0))) FROM messages WHERE seq IN (
    SELECT (SELECT first FROM spans WHERE queue = ? + 0 AND status = ? + 0 AND rank = n ORDER BY last LIMIT 1) FROM ranks)

-- name: oldest_overdue
WITH ranks (n) AS (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))
SELECT min(max(appended, coalesce(due, 0))) FROM messages WHERE seq IN (
    SELECT (SELECT last FROM spans INDEXED BY spans_by_due
            WHERE queue = ? + 0 AND rank = n AND due > 0 AND due <= ? ORDER BY due LIMIT 1) FROM ranks)
