-- The start of the commit script. ARGV[1] is the caller's token key, and ARGV[2] the number of this call.
-- For a send that its caller keeps, the number of the token's last such call follows, and then the number and token
-- of the caller's latest such call, if that had another token. Redis must still have both. See tail.go.
--
-- The commonest commit, new messages for one queue under one guard, comes with no plan. If the queue's "open"
-- key says that nothing else needs doing, it ends here, before Lua has built the functions below.
-- Its arguments: 3 empty, 4 guard key, 5 guard version, 6 queue, 7 the ids' time, 8 their span. Then come the records
-- for the stream, or else an empty argument and a pack: 10 its part, 11 key, 12 rank, 13 size and 14 earliest expiry.

-- The stream's own ids are the clock, so a position outside the stream counts on from one. This gives a new one.
local function nextID(q)
  local id = redis.call('XADD', q .. 'stream', '*', 'm', '')
  redis.call('XDEL', q .. 'stream', id)
  return id
end

local function addPack(q, id, part, rank, size, expires)
  local ref = partRef(rank .. positionOf(id), part)
  redis.call('HSET', q .. 'entries', ref, part)
  redis.call('ZADD', q .. 'ready', '0', ref)
  redis.call('HINCRBY', q .. 'meta', MORE_READY, size - 1)
  redis.call('DEL', q .. 'gate')
  if expires ~= '' then redis.call('ZADD', q .. PART_EXPIRY, expires, ref) end
end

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
  local go = seen[3] and (seen[2] or '') == ARGV[5] and last < number and last >= expected and not latestLost
  if go and (ARGV[9] ~= '' or redis.call('PERSIST', ARGV[11]) == 1) then
    local stream, id = q .. 'stream', nil
    if ARGV[9] == '' then
      id = nextID(q)
      addPack(q, id, ARGV[10], ARGV[12], ARGV[13], ARGV[14])
    end
    for i = 9, id and 0 or #ARGV do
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
