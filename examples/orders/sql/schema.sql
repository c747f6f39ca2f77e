CREATE TABLE IF NOT EXISTS orders (
    id       TEXT PRIMARY KEY,
    customer TEXT NOT NULL,
    item     TEXT NOT NULL,
    cents    INTEGER NOT NULL,
    address  TEXT NOT NULL,
    status   TEXT NOT NULL
);

-- Messages that were committed with an order, and are not yet known to be in the queue.
CREATE TABLE IF NOT EXISTS outbox (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    body     BLOB NOT NULL
);

-- What analytics has seen. The key makes an event that comes twice count once.
CREATE TABLE IF NOT EXISTS events (
    order_id TEXT NOT NULL,
    kind     TEXT NOT NULL,
    cents    INTEGER NOT NULL,
    PRIMARY KEY (order_id, kind)
);
