-- Gives a record's version and value. They are apart so that a guard reads only the version.
return redis.call('MGET', ARGV[1], ARGV[1] .. '|value')
