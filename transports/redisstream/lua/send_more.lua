-- Adding to the stream and adding packs, and the commits with no plan that need those. See send.lua.

local function addToStream(q, record, stub)
  local id = redis.call('XADD', q .. 'stream', '*', 'm', stub or record)
  local expires = expiryOf(record)
  if expires then redis.call('ZADD', q .. EXPIRY_2, expires, refOf(id)) end
  return id
end

-- The stream's own ids are the clock, so a position outside the stream counts on from one. This gives a new one.
local function nextID(q)
  local id = redis.call('XADD', q .. 'stream', '*', 'm', '')
  redis.call('XDEL', q .. 'stream', id)
  return id
end

-- A pack's first argument is its part's record. The others follow at these offsets.
local PACK_KEY, PACK_RANK, PACK_SIZE, PACK_EXPIRES = 1, 2, 3, 4

local function addPack(q, id, at)
  local ref = partRef(ARGV[at + PACK_RANK] .. positionOf(id), ARGV[at])
  redis.call('HSET', q .. 'entries', ref, ARGV[at])
  redis.call('ZADD', q .. 'ready', '0', ref)
  redis.call('HINCRBY', q .. 'meta', MORE_READY, ARGV[at + PACK_SIZE] - 1)
  redis.call('DEL', q .. 'gate')
  if ARGV[at + PACK_EXPIRES] ~= '' then redis.call('ZADD', q .. PART_EXPIRY, ARGV[at + PACK_EXPIRES], ref) end
end

if skewBound and ARGV[3] == EXPIRING then
  local id
  for at = 9, #ARGV do id = addToStream(ARGV[6], ARGV[at]) end
  return endEarly(id)
elseif skewBound and redis.call('PERSIST', ARGV[9 + PACK_KEY]) == 1 then
  local id = nextID(ARGV[6])
  addPack(ARGV[6], id, 9)
  return endEarly(id)
end

