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

-- Gives the expiry, if any, of a record that has no due time.
local function expiryOf(record)
  if (record:byte(2) or 0) % 2 == 0 then return end
  local zigzag, scale, at = 0, 1, 21
  repeat
    local byte = record:byte(at) or 0
    zigzag, scale, at = zigzag + byte % 128 * scale, scale * 128, at + 1
  until byte < 128 or at > 30
  return zigzag > 0 and zigzag / 2 or nil
end

-- A part of a pack is one entry but several messages. These fields of "meta" count the difference, for the ready parts
-- and for the held ones. See packs.lua.
local MORE_READY, MORE_HELD = 'moreReady', 'moreHeld'
-- The ready parts, by the earliest expiry of a member.
local PART_EXPIRY = 'partExpiry'

