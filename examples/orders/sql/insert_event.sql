INSERT OR IGNORE INTO events (order_id, kind, cents) VALUES (?, ?, ?);
