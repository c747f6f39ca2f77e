-- Acknowledges and deletes the entries ARGV[3..] of the stream KEYS[1] in the group ARGV[1],
-- and adds the note ARGV[2] to the journal KEYS[2].
local acknowledged = redis.call('XACK', KEYS[1], ARGV[1], unpack(ARGV, 3))
redis.call('XDEL', KEYS[1], unpack(ARGV, 3))
redis.call('XADD', KEYS[2], 'MAXLEN', '~', 1000, '*', 'n', ARGV[2])
return acknowledged
