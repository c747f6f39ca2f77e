-- name: has_tenants
SELECT 1 FROM tenants WHERE queue = ? LIMIT 1

-- name: read_tenant
SELECT unfinished, running, rate_full, rests_until, saturated FROM tenants WHERE queue = ? AND name = ?

-- name: save_tenants
INSERT OR REPLACE INTO tenants (queue, name, unfinished, running, rate_full, rests_until, saturated) VALUES (?, ?, ?, ?, ?, ?, ?)

-- name: delete_tenant
DELETE FROM tenants WHERE queue = ? AND name = ?

-- name: sweep_tenants
-- ?2 is now, in microseconds.
DELETE FROM tenants WHERE queue = ?1 AND name IN (
    SELECT name FROM tenants INDEXED BY idle_tenants WHERE queue = ?1 AND unfinished = 0 AND rate_full < ?2 AND rests_until <= ?2 / 1000
    LIMIT ?3 + 0)

-- name: rested_tenants
SELECT name, rests_until FROM tenants INDEXED BY tenants_by_rest WHERE queue = ? + 0 AND rests_until > 0 ORDER BY rests_until

-- name: running_for_tenants
SELECT sum(running) FROM tenants INDEXED BY running_tenants WHERE queue = ? AND running > 0

-- name: largest_tenants
SELECT name, unfinished, running, rests_until FROM tenants WHERE queue = ? + 0 AND unfinished > 0 AND name <> ''
ORDER BY unfinished DESC, name DESC LIMIT ? + 0

-- name: drop_tenants
DELETE FROM tenants WHERE queue = ?

-- name: first_turns
SELECT line, rank FROM turns INDEXED BY turns_in_order WHERE queue = ? + 0 ORDER BY rank, turn

-- name: last_turn
WITH ranks (n) AS (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))
SELECT max((SELECT turn FROM turns INDEXED BY turns_in_order WHERE queue = ? + 0 AND rank = n ORDER BY turn DESC LIMIT 1)) FROM ranks

-- name: enter_turns
-- A line that has a place keeps it, unless it now has a more urgent message.
INSERT INTO turns (queue, line, rank, turn) VALUES (?, ?, ?, ?)
ON CONFLICT DO UPDATE SET rank = excluded.rank, turn = excluded.turn WHERE excluded.rank < rank

-- name: leave_turns
DELETE FROM turns WHERE queue = ? AND line = ?

-- name: drop_turns
DELETE FROM turns WHERE queue = ?

-- name: line_front
SELECT rank, last FROM spans INDEXED BY spans_by_line WHERE queue = ? + 0 AND line = ? AND status = 6 ORDER BY rank, fell_due, last

-- name: tenants_due
SELECT status, rank, first, last, due, behind, stamp, line FROM spans INDEXED BY tenants_due
WHERE queue = ? + 0 AND due > 0 AND line <> '' AND due <= ? ORDER BY due

-- name: unique_holder
SELECT seq FROM unique_keys WHERE queue = ? AND key = ?

-- name: hold_unique_key
INSERT OR REPLACE INTO unique_keys (queue, key, seq) VALUES (?, ?, ?)

-- name: free_unique_key
DELETE FROM unique_keys WHERE queue = ? AND key = ? AND seq = ?

-- name: drop_unique_keys
DELETE FROM unique_keys WHERE queue = ?
