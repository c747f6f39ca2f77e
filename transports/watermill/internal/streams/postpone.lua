-- Stores one retry until it is due.
-- KEYS: the stream of waiting retries, their due times. ARGV: the due time, then the entry's fields.
return redis.call('ZADD', KEYS[2], ARGV[1], redis.call('XADD', KEYS[1], '*', unpack(ARGV, 2)))
