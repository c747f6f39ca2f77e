-- Reports whether a worker that reads only format 1 may still take from a queue: one was there lately, or some member's
-- lease has run out and nobody has evicted it, as just after an outage.
local q, lately, lapsedFor = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local time = now()
-- A worker with a long lease is seen less often, but always within what is left of that lease.
local lastLeaseEnd = tonumber(call('ZRANGE', q .. 'members', -1, -1, 'WITHSCORES')[2]) or time
lately = math.max(lately, lastLeaseEnd - time)
if oldWorkerAt(q) > time - lately or call('ZCOUNT', q .. 'members', time - lapsedFor, '(' .. time) > 0 then return 1 end
return 0
