-- Renews a member's lease. Answers with its standing and, if it is alive: whether some sender cannot publish
-- wake-ups, whether it holds messages, whether messages are ready, and the owners that hold some but are no members.
local q, owner, epoch, lease, info, sample, judge, sampleAge, maxSamples = unpack(ARGV)
local meta, members, time = q .. 'meta', q .. 'members', now()

local storedEpoch, paused, skew = unpack(call('HMGET', meta, 'epoch', 'paused', 'skew'))
if storedEpoch ~= epoch then return { 'gone' } end
local deadline = call('ZSCORE', members, owner)
if not deadline then return { 'evicted' } end

call('ZADD', members, time + lease, owner)
call('HSET', q .. 'info', owner, info)
attend(q, time)
if sample ~= '' then
  call('XADD', q .. 'samples', 'MINID', time - sampleAge, '*', 's', sample)
  call('XTRIM', q .. 'samples', 'MAXLEN', '~', maxSamples)
  call('PEXPIRE', q .. 'samples', sampleAge)
end

-- Evict the members whose lease has run out, unless this beat is late itself: then the server may have stalled them all.
if judge == '1' and deadline - time >= lease / 2 then
  for _, late in ipairs(call('ZRANGE', members, '-inf', '(' .. time, 'BYSCORE')) do forget(q, late) end
end

local length, consumers = call('XLEN', q .. 'stream'), redis.pcall('XINFO', 'CONSUMERS', q .. 'stream', GROUP)
local delivered, pending = nil, 0
if length > 0 or consumers.err then delivered, pending = ensureGroup(q) end

-- If someone deletes a consumer by hand, its entries are neither pending nor to come. They get an owner that is
-- no member, and so are taken over.
local head = length > 0 and call('XRANGE', q .. 'stream', '-', delivered, 'COUNT', 1)[1]
if head and not isPending(q, head[1]) then
  for _, entry in ipairs(call('XRANGE', q .. 'stream', '-', delivered, 'COUNT', 1000)) do
    if not isPending(q, entry[1]) then call('XCLAIM', q .. 'stream', GROUP, 'a deleted consumer', 0, entry[1], 'FORCE', 'JUSTID') end
  end
  consumers = call('XINFO', 'CONSUMERS', q .. 'stream', GROUP)
end

local holding, abandoned = {}, {}
for _, consumer in ipairs(consumers) do
  consumer = fieldsOf(consumer)
  holding[consumer.name] = consumer.pending > 0
end
for _, holder in ipairs(call('SMEMBERS', q .. 'holders')) do
  holding[holder] = holding[holder] or call('EXISTS', q .. 'held|' .. holder) == 1
end
for holder, holds in pairs(holding) do
  if holder ~= owner and not call('ZSCORE', members, holder) then
    if holds then push(abandoned, holder) else forget(q, holder) end
  end
end

local stored = call('EXISTS', q .. 'entries') == 1
if length == 0 and not stored and skew then
  call('HDEL', meta, 'skew')
  call('DEL', q .. 'open')
end
local ready = not paused and (length > pending or stored and (call('EXISTS', q .. 'ready', q .. 'turns') > 0 or call('ZCOUNT', q .. 'due', '-inf', time) > 0))
return { 'alive', call('EXISTS', q .. 'unannounced'), holding[owner] and 1 or 0, ready and 1 or 0, abandoned }
