-- name: identify
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
FROM pragma_application_id, pragma_user_version

-- name: format
PRAGMA user_version

-- name: lay_out
PRAGMA auto_vacuum = INCREMENTAL;

-- name: use_wal
PRAGMA journal_mode = WAL

-- name: set_up_writer
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -8192;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA wal_autocheckpoint = 2000;
PRAGMA journal_size_limit = 16777216;

-- name: set_up_reader
PRAGMA temp_store = MEMORY;
PRAGMA query_only = ON;

-- name: sync_each_commit
PRAGMA synchronous = FULL

-- name: sync_at_checkpoints
PRAGMA synchronous = NORMAL

-- name: begin_read
BEGIN

-- name: begin_write
BEGIN IMMEDIATE

-- name: commit
COMMIT

-- name: rollback
ROLLBACK

-- name: truncate_wal
PRAGMA wal_checkpoint(TRUNCATE)

-- name: restart_wal
PRAGMA wal_checkpoint(RESTART)

-- name: data_version
PRAGMA data_version

-- name: space
SELECT page_count * page_size, freelist_count * page_size, journal_mode
FROM pragma_page_count, pragma_page_size, pragma_freelist_count, pragma_journal_mode

-- name: give_space_back
PRAGMA incremental_vacuum(1024)

-- name: check_file
PRAGMA quick_check(1)

-- name: add_signal
INSERT INTO signals (origin, queues) VALUES (?, ?)

-- name: trim_signals
DELETE FROM signals WHERE id <= ?

-- name: signals_after
SELECT id, origin, queues FROM signals WHERE id > ? ORDER BY id
