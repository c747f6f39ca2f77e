-- Looks for a message id at the positions from ARGV[3] up to ARGV[4], which are refs less their first digit.
-- ARGV[5] is the position of the damaged entry that would have this id. ARGV[6], if not empty, lets it skip
-- the rest of a crowded millisecond once it has bisected that.
-- Answers with a page of the one found, whose detail is its status or "@" and its owner, and the position from which
-- to go on, empty at the end.
local q, id, from, to, damagedAt, skips = unpack(ARGV)
-- A script reads this many entries of each kind, and opens this many packs.
local STEP, PACKS_STEP = 1000, 32
local page, horizon = newPage(), nil

local function matches(position, record)
  return record and record:sub(3, 18) == id or position == damagedAt
end

local function millisOf(position) return tonumber(position:sub(1, 12), 16) end
local function startOf(millis) return string.format('%012x%08x', millis, 0) .. IN_STREAM end

local function stopAt(position)
  if skips ~= '' then position = startOf(millisOf(position) + 1) end
  if not horizon or position < horizon then horizon = position end
end

-- Gives the time and the counter of the id that begins at a place in text.
local function orderOf(text, at)
  local millis = 0
  for i = at, at + 5 do millis = millis * 256 + text:byte(i) end
  return millis, text:byte(at + 6) * 256 + text:byte(at + 7)
end

-- Ids mostly rise with position, above all within one large batch. This gives the last number from low to high whose
-- record's id is not past the wanted one. It compares numbers, since Lua orders strings by the server's locale.
-- Its callers do without it if the ACL refuses what they need for it.
local function bisect(low, high, recordAt)
  local millis, counter = orderOf(id, 1)
  while low < high do
    local middle = math.ceil((low + high) / 2)
    local record, m, c = recordAt(middle), math.huge, 0
    if record and #record >= 18 then m, c = orderOf(record, 3) end
    if m < millis or m == millis and c <= counter then low = middle else high = middle - 1 end
  end
  return low
end

local function searchEntries(entries)
  local damagedID = idOf(NORMAL .. damagedAt)
  for _, entry in ipairs(entries) do
    if entry[1] == damagedID or entry[2][2]:sub(3, 18) == id then
      local pending = isPending(q, entry[1])
      addTo(page, refOf(entry[1]), recordOf(entry), pending and '@' .. pending[2] or 'ready')
      return true
    end
  end
end

local function bisectStream(firstMillis, lastMillis)
  local function entriesAt(millis, seq) return call('XRANGE', q .. 'stream', string.format('%d-%d', millis, seq), '+', 'COUNT', 1) end
  local function recordAt(millis, seq)
    local entry = entriesAt(millis, seq)[1]
    return entry and entry[2][2]
  end
  local millis = bisect(firstMillis, lastMillis, function(millis) return recordAt(millis, 0) end)
  local last = redis.pcall('XREVRANGE', q .. 'stream', string.format('%d', millis), string.format('%d', millis), 'COUNT', 1)[1]
  return last and searchEntries(entriesAt(millis, bisect(0, tonumber(last[1]:match('%d+$')), function(seq) return recordAt(millis, seq) end)))
end

local function searchStream()
  local entries = call('XRANGE', q .. 'stream', idOf(NORMAL .. from), idOf(NORMAL .. to), 'COUNT', STEP)
  local found = searchEntries(entries)
  if found or #entries < STEP then return found end
  local position = positionOf(entries[STEP][1]) .. IN_STREAM
  local millis = millisOf(position)
  stopAt(position)
  return bisectStream(millis, millis) or bisectStream(millis, millisOf(to))
end

-- A part's record has the times and counters of its lowest and highest ids.
local function mayHave(record)
  local millis, counter = orderOf(id, 1)
  local lowMillis, lowCounter = orderOf(record, 3)
  local highMillis, highCounter = orderOf(record, 11)
  return (lowMillis < millis or lowMillis == millis and lowCounter <= counter) and (highMillis > millis or highMillis == millis and highCounter >= counter)
end

local function searchPart(part, detail)
  local records = recordsOf(part)
  for i = 1, #part.members do
    if matches(records[2 * i - 1]:sub(2), records[2 * i]) then
      addMember(page, part, part.members:byte(i), detail)
      return true
    end
  end
end

local function searchAmong(refs, detailOf)
  local opened = 0
  for i, record in ipairs(bulkRead('HMGET', q .. 'entries', refs)) do
    local position, part = refs[i]:sub(2, REF_LENGTH), partOf(q, refs[i], record)
    if part and mayHave(record) then
      if searchPart(part, detailOf(refs[i])) then return true end
      opened = opened + 1
      if opened == PACKS_STEP then return stopAt(position) end
    elseif not part and matches(position, record) then
      addTo(page, refs[i], nil, detailOf(refs[i]))
      return true
    end
  end
end

local function searchSet(set)
  local function search(refs) return searchAmong(refs, function() return statusOf(set) end) end
  local function refsAt(index) return call('ZRANGE', q .. set, index, index) end
  local function bisectSet(first, last)
    local before = redis.pcall('ZLEXCOUNT', q .. set, '-', '(' .. first)
    return tonumber(before) and search(refsAt(bisect(before, call('ZLEXCOUNT', q .. set, '-', past(last)) - 1,
      function(index) return call('HGET', q .. 'entries', refsAt(index)[1]) end)))
  end
  for rank = 0, call('EXISTS', q .. set) == 1 and 9 or -1 do
    local refs = call('ZRANGE', q .. set, '[' .. rank .. from, past(rank .. to), 'BYLEX', 'LIMIT', 0, STEP)
    if search(refs) then return true end
    if #refs == STEP then
      local position = refs[STEP]:sub(2, REF_LENGTH)
      stopAt(position)
      if bisectSet(refs[STEP], rank .. startOf(millisOf(position) + 1)) or bisectSet(refs[STEP], rank .. to) then return true end
    end
  end
end

local function searchRunning()
  local owners, refs = runningOwners(q), {}
  for ref in pairs(owners) do
    local position = ref:sub(2, REF_LENGTH)
    if position >= from and position <= (horizon or to) then push(refs, ref) end
  end
  table.sort(refs, function(x, y) return x:sub(2) < y:sub(2) end) -- so that it can stop at a position
  return searchAmong(refs, function(ref) return '@' .. owners[ref] end)
end

local found = searchStream() or searchSet('ready') or searchSet('lined') or searchSet('blocked') or searchSet('delayed') or searchSet('dead')
  or searchRunning()
return { finishPage(q, page), not found and horizon or '', tonumber(call('HGET', q .. 'meta', 'skew')) or 0 }
