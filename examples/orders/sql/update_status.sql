-- A step that is repeated must not take a finished order back.
UPDATE orders SET status = ? WHERE id = ? AND status NOT IN ('shipped', 'declined');
