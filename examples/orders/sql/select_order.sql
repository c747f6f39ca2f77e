SELECT id, customer, item, cents, address, status FROM orders WHERE id = ?;
