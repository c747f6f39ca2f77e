-- Gives a queue's settings, counts and live members, or nothing if it does not exist.
local q = ARGV[1]
local meta = call('HMGET', q .. 'meta', 'epoch', 'paused', 'maxDepth', 'acked', 'expired', 'removed', 'buried', 'attended', MORE_READY, MORE_HELD)
if not meta[1] then return {} end
for i = 2, #meta do meta[i] = tonumber(meta[i]) or 0 end

local time, length = now(), call('XLEN', q .. 'stream')
local delivered, pending, oldest = '0-0', 0, {}

-- Gives a message's due time, or 0. Its state's takes the place of its record's.
local function dueOf(ref)
  local state = call('HGET', q .. 'states', ref)
  if state and #state >= 8 then return (struct.unpack('>i8', state)) end
  local record = not mayBePart(ref) and call('HGET', q .. 'entries', ref)
  return record and timesOf(record) or 0
end

-- A message has waited since it was appended, or since it fell due.
local function consider(set, ref)
  if ref then oldest[set] = math.min(oldest[set] or math.huge, math.max(tonumber(ref:sub(2, 13), 16), dueOf(ref))) end
end
if length > 0 then
  local id, count = findGroup(q)
  delivered, pending = id or delivered, math.min(count or 0, length)
  local first = call('XRANGE', q .. 'stream', '(' .. delivered, '+', 'COUNT', 1)[1]
  consider('ready', first and refOf(first[1]))
end

local function expiredIn(part)
  local records, count = recordsOf(part), 0
  for i = 2, #records, 2 do
    if (expiryOf(records[i]) or math.huge) <= time then count = count + 1 end
  end
  return count
end

-- A part must be opened unless its last member has expired. So as not to keep the server for long, those past the
-- first few count as their mean, and so do all parts past the first few thousand.
local MOST_OPENED = 16
local function expiredInParts()
  local refs = call('ZRANGE', q .. PART_EXPIRY, '-inf', time, 'BYSCORE', 'LIMIT', 0, CHUNK)
  local count, mixed, inOpened = 0, 0, 0
  for _, part in pairs(readParts(q, refs, {})) do
    if struct.unpack('>I6', part.head, PART_LATEST) <= time then
      count = count + #part.members
    else
      mixed = mixed + 1
      if mixed <= MOST_OPENED then inOpened = inOpened + expiredIn(part) end
    end
  end
  count = count + inOpened * math.max(mixed / MOST_OPENED, 1)
  return math.floor(#refs < CHUNK and count or count * call('ZCOUNT', q .. PART_EXPIRY, '-inf', time) / CHUNK)
end

local ready, blocked, delayed, dead, overdue, held = 0, 0, 0, 0, 0, 0
local expired = call('ZCOUNT', q .. EXPIRY_2, '-inf', time)
local stored = call('HLEN', q .. 'entries')
if stored > 0 then
  ready, blocked = call('ZCARD', q .. 'ready') + call('ZCARD', q .. 'lined'), call('ZCARD', q .. 'blocked')
  delayed, dead = call('ZCARD', q .. 'delayed'), call('ZCARD', q .. 'dead')
  ready, held = ready + meta[9], stored - ready - blocked - delayed - dead + meta[10]
  overdue = call('ZCOUNT', q .. 'due', '-inf', time)
  expired = expired + call('ZCOUNT', q .. EXPIRY, '-inf', time) + expiredInParts()
  if overdue > 0 then consider('ready', call('ZRANGE', q .. 'due', 0, 0)[1]) end
  for _, set in ipairs({ 'ready', 'lined', 'blocked' }) do
    local ref = call('ZRANGE', q .. set, 0, 0)[1]
    while ref do -- the first of each priority
      consider(statusOf(set), ref)
      ref = call('ZRANGE', q .. set, '(' .. ref:sub(1, 1) .. 'g', '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    end
  end
end

local owners = call('ZRANGE', q .. 'members', time, '+inf', 'BYSCORE')
return {
  meta[2], meta[3], meta[4], meta[5], meta[6], meta[7], meta[8],
  length - pending + ready + overdue, blocked, delayed - overdue, pending + held, dead, overdue, expired,
  oldest.ready or 0, oldest.blocked or 0,
  owners, bulkRead('HMGET', q .. 'info', owners),
}
