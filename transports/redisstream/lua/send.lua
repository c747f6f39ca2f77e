-- The start of the commit script. ARGV[1] is the caller's token key, and ARGV[2] the number of this call.
-- For a send that its caller keeps, the number of the token's last such call follows, and then the number and token
-- of each of the caller's latest such calls that had another token. Redis must still have them all. See tail.go.
local number, expected = ARGV[2]:sub(1, 12), ARGV[2]:sub(13)
local latestLost = false
if #expected > 12 then
  for latest, latestToken in expected:gmatch(' (%x+) (%S+)') do
    latestLost = latestLost or (redis.call('GET', latestToken) or '0') < latest
  end
  expected = expected:match('%x+')
end
local tokenAge = expected == '' and '120000' or '86400000' -- a kept send's token must outlast an outage

-- The commonest commit, new messages for one queue under one guard, has a letter in place of a plan. If the queue's
-- "open" key says that nothing else needs doing, it ends early, before Lua has built the functions that follow.
-- Its arguments: 4 guard key, 5 guard version, 6 queue, 7 the ids' time, 8 their span, then the records or the pack.
local PLAIN, EXPIRING, PACKED = 'r', 'e', 'p'
local skewBound
if #ARGV[3] == 1 then
  local seen = redis.call('MGET', ARGV[1], ARGV[4], ARGV[6] .. 'open')
  local last = seen[1] or '0'
  skewBound = (seen[2] or '') == ARGV[5] and last < number and last >= expected and not latestLost and seen[3]
end

local function endEarly(lastID)
  redis.call('SET', ARGV[1], number, 'PX', tokenAge)
  local skew = math.abs(lastID:match('%d+') - ARGV[7]) + ARGV[8]
  if skew > skewBound + 0 then
    redis.call('HSET', ARGV[6] .. 'meta', 'skew', 2 * skew)
    redis.call('SET', ARGV[6] .. 'open', 2 * skew)
  end
  return 1
end

if skewBound and ARGV[3] == PLAIN then
  local stream, id = ARGV[6] .. 'stream', nil
  for i = 9, #ARGV do id = redis.call('XADD', stream, '*', 'm', ARGV[i]) end
  return endEarly(id)
end

