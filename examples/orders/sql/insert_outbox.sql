INSERT INTO outbox (body) VALUES (?);
