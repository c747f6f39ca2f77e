-- Adds names to one of the namespace's lists, and marks the namespace with its format. Gives the stored format.
local list, formatKey, format, newest = unpack(ARGV, 1, 4)
local stored = redis.call('SET', formatKey, format, 'NX', 'GET') or format
for at = 5, (stored == format or stored == newest) and #ARGV or 0 do redis.call('SADD', list, ARGV[at]) end
return stored
