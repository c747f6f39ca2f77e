-- Creates a queue if need be, changes its settings, and adds a member. An empty argument leaves its part alone.
-- Answers with whether it was created, and its epoch: a random text that tells it from an earlier queue of that name.
local q, epoch, paused, maxDepth, owner, lease, info = unpack(ARGV)
local meta, time = q .. 'meta', now()

local created = call('HSETNX', meta, 'epoch', epoch)
ensureGroup(q)
if created == 1 then
  attend(q, time)
  -- Start after this millisecond, in which a queue of the same name may have been dropped, so that none of its ids repeats.
  redis.pcall('XSETID', q .. 'stream', string.format('%d-0', time + 1))
end

local function set(field, value)
  if value == '0' then call('HDEL', meta, field) else call('HSET', meta, field, value) end
end
if maxDepth ~= '' then
  set('maxDepth', maxDepth)
  call('DEL', q .. 'open')
end
if paused ~= '' then
  set('paused', paused)
  closeGate(q)
  wake(q)
end

if owner ~= '' then
  call('ZADD', q .. 'members', time + lease, owner)
  call('HSET', q .. 'info', owner, info)
  attend(q, time)
end
return { created, call('HGET', meta, 'epoch') }
