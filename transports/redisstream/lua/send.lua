-- The start of the commit script. ARGV[1] is the caller's token key, and ARGV[2] the number of this call.
--
-- The commonest commit, plain messages for one queue under one guard, comes with no plan. If the queue's "open"
-- key says that nothing else needs doing, it ends here, before Lua has built the functions below.
-- Its arguments: 3 empty, 4 guard key, 5 guard version, 6 queue, 7 the ids' time, 8 their span, then the records.
if ARGV[3] == '' then
  local q = ARGV[6]
  local seen = redis.call('MGET', ARGV[1], ARGV[4], q .. 'open')
  if seen[3] and (seen[2] or '') == ARGV[5] and (not seen[1] or seen[1] < ARGV[2]) then
    local stream, id = q .. 'stream', nil
    for i = 9, #ARGV do id = redis.call('XADD', stream, '*', 'm', ARGV[i]) end
    redis.call('SET', ARGV[1], ARGV[2], 'PX', '120000')
    local skew = math.abs(id:match('%d+') - ARGV[7]) + ARGV[8]
    if skew > seen[3] + 0 then
      redis.call('HSET', q .. 'meta', 'skew', 2 * skew)
      redis.call('SET', q .. 'open', 2 * skew)
    end
    return 1
  end
end
