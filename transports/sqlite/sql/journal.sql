-- name: read_journal
SELECT id, shard, trouble, bytes, latest, rolled FROM journals WHERE namespace = ? AND shard = ? AND trouble = ?

-- name: read_journals
SELECT id, shard, trouble, bytes, latest, rolled FROM journals WHERE namespace = ?

-- name: add_journal
INSERT INTO journals (namespace, shard, trouble) VALUES (?, ?, ?)

-- name: save_journal
UPDATE journals SET bytes = ?2, latest = ?3, rolled = ?4 WHERE id = ?1

-- name: delete_journal
DELETE FROM journals WHERE id = ?

-- name: add_note
INSERT INTO notes (journal, at, data) VALUES (?, ?, ?)

-- name: note_sizes
SELECT id, at, length(data) FROM notes WHERE journal = ? + 0 ORDER BY at, id

-- name: delete_notes
DELETE FROM notes WHERE journal = ?1 AND at <= ?2 AND (at < ?2 OR id <= ?3)

-- name: notes_after
SELECT id, at, data FROM notes WHERE journal = ?1 + 0 AND at >= ?2 AND (at > ?2 OR id > ?3) ORDER BY at, id
