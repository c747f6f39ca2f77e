INSERT INTO orders (id, customer, item, cents, address, status) VALUES (?, ?, ?, ?, ?, 'placed');
