-- The start of the commit script. ARGV[1] is the caller's token key, and ARGV[2] the number of this call.
-- For a send that its caller keeps, the number of the token's last such call follows, and then the number and token
-- of the caller's latest such call, if that had another token. Redis must still have both. See tail.go.
--
-- The commonest commit, plain messages for one queue under one guard, comes with no plan. If the queue's "open"
-- key says that nothing else needs doing, it ends here, before Lua has built the functions below.
-- Its arguments: 3 empty, 4 guard key, 5 guard version, 6 queue, 7 the ids' time, 8 their span, then the records.
local number, expected = ARGV[2]:sub(1, 12), ARGV[2]:sub(13)
local latestLost = false
if #expected > 12 then
  local latest, latestToken
  expected, latest, latestToken = expected:match('(%x+) (%x+) (.+)')
  latestLost = (redis.call('GET', latestToken) or '0') < latest
end
local tokenAge = expected == '' and '120000' or '86400000' -- a kept send's token must outlast an outage
if ARGV[3] == '' then
  local q = ARGV[6]
  local seen = redis.call('MGET', ARGV[1], ARGV[4], q .. 'open')
  local last = seen[1] or '0'
  if seen[3] and (seen[2] or '') == ARGV[5] and last < number and last >= expected and not latestLost then
    local stream, id = q .. 'stream', nil
    for i = 9, #ARGV do
      id = redis.call('XADD', stream, '*', 'm', ARGV[i])
      local expires = expiryOf(ARGV[i])
      if expires then redis.call('ZADD', q .. EXPIRY_2, expires, refOf(id)) end
    end
    redis.call('SET', ARGV[1], number, 'PX', tokenAge)
    local skew = math.abs(id:match('%d+') - ARGV[7]) + ARGV[8]
    if skew > seen[3] + 0 then
      redis.call('HSET', q .. 'meta', 'skew', 2 * skew)
      redis.call('SET', q .. 'open', 2 * skew)
    end
    return 1
  end
end
