-- Reports whether a worker that reads only format 1 may still take from a queue: one was there lately, or some member's
-- lease has run out and nobody has evicted it, as just after an outage.
local q, lately, lapsedFor = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local time = now()
if oldWorkerAt(q) > time - lately or call('ZCOUNT', q .. 'members', time - lapsedFor, '(' .. time) > 0 then return 1 end
return 0
