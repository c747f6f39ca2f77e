-- A ref names a message and sorts in delivery order: a digit for the priority, a stream id, and a counter
-- for messages that were stored after that id without entering the stream.
-- The message's tenant follows.
local NORMAL, IN_STREAM, REF_LENGTH = '5', '000000', 27

local function positionOf(id)
  local ms, seq = id:match('(%d+)-(%d+)')
  return string.format('%012x%08x', ms, seq)
end

local function refOf(id) return NORMAL .. positionOf(id) .. IN_STREAM end

local function partRef(rankAndID, members) return string.format('%s%06x', rankAndID, 2 * members:byte(-1) + 3) end

-- A sender that knows only format 1 may still run, and sweeps what is in the first of these sets. The second has the
-- refs that it would remove wrongly, or not find: those with a tenant or a unique key, those ahead of a ref in "left",
-- and those in the stream.
local EXPIRY, EXPIRY_2 = 'expiry', 'expiry2'

-- Gives a record's due time, and its expiry if it has one. See record.go.
local function timesOf(record)
  local times, scale = { 0 }, 0.5 -- a varint has twice the number
  for _, byte in ipairs((record:byte(2) or 0) % 2 == 1 and { record:byte(20, 39) } or {}) do
    times[#times], scale = times[#times] + byte % 128 * scale, scale * 128
    if byte < 128 and #times == 2 then break end
    if byte < 128 then times[2], scale = 0, 0.5 end
  end
  return math.floor(times[1]), times[2] and times[2] >= 1 and math.floor(times[2])
end

local function expiryOf(record) return record:byte(2) ~= 0 and select(2, timesOf(record)) end

-- A part of a pack is one entry but several messages. These fields of "meta" count the difference, for the ready parts
-- and for the held ones. See packs.lua.
local MORE_READY, MORE_HELD = 'moreReady', 'moreHeld'
-- The ready parts, by the earliest expiry of a member.
local PART_EXPIRY = 'partExpiry'

