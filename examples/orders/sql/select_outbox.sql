SELECT position, body FROM outbox ORDER BY position LIMIT 100;
