-- Taking the messages that have no tenant, by priority and position.

local function adopt(ref, entry)
  call('HSET', q .. 'entries', ref, unshared(q, recordOf(entry)))
  call('XDEL', q .. 'stream', entry[1])
end

-- Messages from outside the stream cost several times as much, and would keep the server from others for too long.
local MOST_STORED = 512

-- Makes overdue messages ready, each priority's share as transports.DueShare gives it. Gives how many to take.
local function promote(count)
  local first = overdueFrom(q, 0, 1)[1]
  if not first then return count end
  if groupSize == 1 then count = math.min(count, MOST_STORED) end
  local turn, inStream = call('HINCRBY', q .. 'meta', 'turn', 1) % 2, call('XLEN', q .. 'stream') - pending
  local function readyBefore(rank)
    local _, _, stored = readyFront(q, '-', rank > 9 and '+' or '(' .. rank, count)
    return rank > tonumber(NORMAL) and stored + inStream or stored
  end
  while first do
    local rank = tonumber(first:sub(1, 1))
    local ahead = readyBefore(rank)
    local room = count - ahead
    if room <= 0 then break end
    local share = math.max(room - (readyBefore(rank + 1) - ahead), math.floor((room + turn) / 2))
    endDelay(q, call('ZRANGE', q .. 'due', overdueScore(rank, 0), overdueScore(rank + 1, -1), 'BYSCORE', 'LIMIT', 0, share), scanned)
    first = overdueFrom(q, rank + 1, 1)[1]
  end
  return count
end

-- Gives the stream's entries, up to count, that are ahead of one of refs and of the same priority.
local function streamedAmong(refs, count)
  for i = #refs, 1, -1 do
    if refs[i]:sub(1, 1) == NORMAL then return call('XRANGE', q .. 'stream', '(' .. delivered, idOf(refs[i]), 'COUNT', count) end
  end
  return {}
end

-- Takes up to count of the stream's entries, and gives how many it got.
local function takeStreamed(count)
  if count == 0 then return 0 end
  local before = taken()
  if groupSize == 1 then
    local read = call('XREADGROUP', 'GROUP', GROUP, owner, 'COUNT', count, 'STREAMS', q .. 'stream', '>')
    for _, entry in ipairs(read and read[1][2] or {}) do entries[#entries + 1], delivered, pending = entry, entry[1], pending + 1 end
  else -- a pending entry has no place for its group, so these leave the stream
    for _, entry in ipairs(call('XRANGE', q .. 'stream', '(' .. delivered, '+', 'COUNT', count)) do
      addTo(page, refOf(entry[1]))
      adopt(page.refs[#page.refs], entry)
    end
  end
  return taken() - before
end

-- Takes the first count members of a ready part, as a part of their own. The rest keep its ref.
local function takeFront(part, count)
  local front = narrowed(part, part.members:sub(1, count))
  front.ref = partRef(part.ref:sub(1, 21), front.members)
  call('HSET', q .. 'entries', front.ref, part.head .. front.members, part.ref, part.head .. part.members:sub(count + 1))
  shareBody(part.key)
  addPart(page, front)
end

local function takeInOrder(count)
  count = promote(count)
  local refs, parts, total = readyFront(q, '-', '+', count, groupSize == 1 and MOST_STORED or count)
  if groupSize > 1 and next(parts) then -- a part has no place for its members' groups either
    for _, ref in ipairs(refs) do
      if parts[ref] then unpackPart(q, parts[ref]) end
    end
    refs, parts = call('ZRANGE', q .. 'ready', 0, count - 1), {}
  elseif groupSize == 1 and #refs == MOST_STORED then
    count = math.min(count, total)
  end
  -- Left is how many messages are still wanted, and whole how many of refs have been taken in full.
  local left, whole, wholeParts, fromParts, split = count, 0, {}, 0, 0
  local function takeNext()
    local ref = refs[whole + 1]
    local part = parts[ref]
    if not part then
      addTo(page, ref)
      left, whole = left - 1, whole + 1
    elseif #part.members <= left then
      addPart(page, part)
      left, whole, wholeParts[#wholeParts + 1], fromParts = left - #part.members, whole + 1, ref, fromParts + #part.members
    else
      takeFront(part, left)
      left, fromParts, split = 0, fromParts + left, 1
    end
  end
  local upcoming, streamed = streamedAmong(refs, count), 0
  local entryRef = upcoming[1] and refOf(upcoming[1][1])
  local ahead = #refs -- those that are not of a lower priority than the stream's
  while ahead > 0 and rankOf(refs[ahead]) > rankOf(NORMAL) do ahead = ahead - 1 end
  while left > 0 and whole < ahead do
    if entryRef and entryRef < refs[whole + 1] then
      left, streamed = left - 1, streamed + 1
      entryRef = upcoming[streamed + 1] and refOf(upcoming[streamed + 1][1])
    else
      takeNext()
    end
  end
  left = left + streamed - takeStreamed(left + streamed)
  while left > 0 and refs[whole + 1] do takeNext() end
  if whole > 0 then call('ZREMRANGEBYRANK', q .. 'ready', 0, whole - 1) end
  bulk('ZREM', q .. PART_EXPIRY, wholeParts)
  addMore(q, MORE_READY, #wholeParts - fromParts)
  addMore(q, MORE_HELD, fromParts - #wholeParts - split)
  if groupSize > 1 then table.sort(page.refs, inOrder) end
end
