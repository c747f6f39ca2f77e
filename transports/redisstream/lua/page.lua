-- Reading messages without taking them.

-- count is that of the messages, since a ref may be a part's.
local function newPage() return { refs = {}, records = {}, details = {}, parts = {}, count = 0 } end

-- Lua is slow on long strings, so past this many a second round trip costs less.
local MOST_RECORDS = 64

-- Gives refs, records, states and details as four lists, of one length or empty. Records that were not given are read
-- here. In place of its state a part has its members' offsets, and a fifth list has each part's bytes.
-- With mostBytes, the caller reads those itself if they are more, and likewise many records. A sixth value is then 1
-- if the records were left out.
local function finishPage(q, page, mostBytes)
  local missing, places, states, located, size, contents, count = {}, {}, {}, {}, 0, {}, 0
  for i, ref in ipairs(page.refs) do
    local part = page.parts[i]
    if part then
      states[i], part.from, part.to = locate(part)
      page.records[i], located[#located + 1], size = part.head .. part.members, part, size + part.to - part.from
    elseif page.records[i] then
      page.records[i] = inFull(q, page.records[i])
    else
      count = count + 1
      missing[count], places[count] = ref, i
    end
  end
  local unread = mostBytes and count > MOST_RECORDS
  local records = unread and {} or bulkRead('HMGET', q .. 'entries', missing)
  for i = 1, count do page.records[places[i]] = records[i] or '' end
  if count > 0 and call('EXISTS', q .. 'states') == 1 then
    for i, state in ipairs(bulkRead('HMGET', q .. 'states', missing)) do states[places[i]] = state end
  end
  for i = 1, next(states) and #page.refs or 0 do states[i] = states[i] or '' end
  for i, part in ipairs((wholePacks or size <= (mostBytes or size)) and located or {}) do contents[i] = readRange(part, part.from, part.to) end
  return { page.refs, page.records, states, page.details, contents, unread and 1 or 0 }
end

local function addTo(page, ref, record, detail)
  local n = #page.refs + 1
  page.refs[n], page.count = ref, page.count + 1
  if record or detail then page.records[n], page.details[n] = record, detail end
end

local function addPart(page, part, detail)
  addTo(page, part.ref, nil, detail)
  page.parts[#page.refs], page.count = part, page.count + #part.members - 1
end

local function addMember(page, part, index, detail) addPart(page, narrowed(part, string.char(index)), detail) end

-- Gives the ref of the last message.
local function lastOf(page)
  local part = page.parts[#page.refs]
  return part and memberRef(part, part.members:byte(-1)) or page.refs[#page.refs]
end

local function inOrder(x, y) return x:sub(1, REF_LENGTH) < y:sub(1, REF_LENGTH) end

-- Adds ready messages of one priority, after a ref, from the ready sets and the stream together, until the page has limit.
local function addReady(q, page, rank, after, limit, delivered)
  local room, to = limit - page.count, '(' .. rank .. 'g'
  -- The first part may have up to 256 members that are not after the ref.
  local refs, parts = readyFront(q, past(after), to, room + 256, room + 1)
  local lined = call('ZRANGE', q .. 'lined', past(after), to, 'BYLEX', 'LIMIT', 0, room)
  local mixed = #refs > 0 and #lined > 0
  for _, ref in ipairs(lined) do push(refs, ref) end
  if mixed then table.sort(refs, inOrder) end
  local entries = {}
  if rank == NORMAL then
    local from = #after > 1 and after > refOf(delivered) and idOf(after) or delivered
    entries = call('XRANGE', q .. 'stream', '(' .. from, '+', 'COUNT', room)
  end
  local r, e = 1, 1
  local entryRef = entries[1] and refOf(entries[1][1])
  while page.count < limit and (entryRef or refs[r]) do
    if entryRef and (not refs[r] or entryRef < refs[r]) then
      addTo(page, entryRef, recordOf(entries[e]))
      e = e + 1
      entryRef = entries[e] and refOf(entries[e][1])
    else
      local part = parts[refs[r]]
      local members = part and membersAfter(part, after):sub(1, limit - page.count)
      if not part then addTo(page, refs[r]) elseif members ~= '' then addPart(page, narrowed(part, members)) end
      r = r + 1
    end
  end
end

-- Gives the owner of each held entry, and those that are parts, by ref.
local function runningOwners(q)
  local owners, parts = {}, {}
  for _, owner in ipairs(call('SMEMBERS', q .. 'holders')) do
    local refs = call('HKEYS', q .. 'held|' .. owner)
    for _, ref in ipairs(refs) do owners[ref] = owner end
    readParts(q, refs, parts)
  end
  return owners, parts
end
