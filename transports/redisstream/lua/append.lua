-- The appends of a commit. An entry is its record alone, or ENTRY arguments, at these offsets after the record.
-- RANK is empty for a message that goes into the stream, and otherwise has its tenant too.
-- An append with packs has only the other entries as arguments. It has the index of each among all, and their number.
local RANK, ENTRY_KEY, ENTRY_DUE, ENTRY_EXPIRES, ENTRY_STATE, ENTRY_BODY, DEDUP, UNIQUE, ENTRY = 1, 2, 3, 4, 5, 6, 7, 8, 9

local findFull, dropDuplicates, applyAppend, eachBody
if appends[1] then

local function strideOf(append) return append.plain and 1 or ENTRY end

local function indexAt(append, at)
  local n = (at - append.first) / strideOf(append)
  return append.packs and append.indexes[n + 1] or n
end

local function streams(append, at) return append.plain or ARGV[at + RANK] == '' end

local function packedIn(append) return append.packs and append.size - #append.indexes or 0 end

local function idAt(at) return ARGV[at]:sub(3, 18) end

-- Gives the places of the entries that their dedup keys let in.
local function newPlaces(append, seen)
  local places = {}
  for at = append.first, append.last, ENTRY do
    local key = ARGV[at + DEDUP]
    if key == '' or not seen[key] and call('EXISTS', key) == 0 then push(places, at) end
    seen[key] = true
  end
  return places
end

-- Counts the entries that would add to q's depth.
local function countNew(q, append, places, seen)
  if append.plain then return append.last - append.first + 1 end
  local count = #places + packedIn(append)
  for _, at in ipairs(append.unique and places or {}) do
    local conflict, key = ARGV[at + UNIQUE]:sub(1, 1), ARGV[at + UNIQUE]:sub(2)
    if conflict == KEEP_OLD or conflict == KEEP_NEW then
      local holder = holderOf(q, key)
      if seen[q .. 'unique|' .. key] or holder and (conflict == KEEP_OLD or not hasStarted(q, holder)) then count = count - 1 end
      seen[q .. 'unique|' .. key] = true
    end
  end
  return count
end

local function depthOf(q)
  local more = call('HMGET', q .. 'meta', MORE_READY, MORE_HELD)
  return call('XLEN', q .. 'stream') + call('HLEN', q .. 'entries') + (more[1] or 0) + (more[2] or 0) - call('ZCARD', q .. 'dead')
end

-- Gives a queue that the appends would take past its depth limit.
function findFull(appends, metaOf, headroom)
  local limited = false
  for _, append in ipairs(appends) do
    for _, q in ipairs(append.queues) do limited = limited or metaOf(q).maxDepth end
  end
  if not limited then return end
  local seen, depths = {}, {}
  for _, append in ipairs(appends) do
    local places = not append.plain and newPlaces(append, seen)
    for _, q in ipairs(append.queues) do
      local limit = metaOf(q).maxDepth
      local count = limit and countNew(q, append, places, seen) or 0
      if count > 0 then
        depths[q] = (depths[q] or depthOf(q)) + count
        if depths[q] > limit + (headroom[q] or 0) then return q, limit end
      end
    end
  end
end

-- Gives the places of the entries that are no duplicates, and adds the index and first id of the others to duplicates.
function dropDuplicates(append, index, window, duplicates)
  local kept = {}
  append.index = index
  for at = append.first, append.last, strideOf(append) do
    local key = not append.plain and ARGV[at + DEDUP] or ''
    local first = key ~= '' and call('SET', key, idAt(at), 'NX', 'GET', 'PX', window)
    if first then
      push(duplicates, index + indexAt(append, at), first)
      if ARGV[at + ENTRY_BODY] ~= '' then call('UNLINK', ARGV[at + ENTRY_BODY]) end
    else
      kept[#kept + 1] = at
    end
  end
  return kept, index + (append.size or (append.last - append.first + 1) / strideOf(append))
end

-- Has positions count on from the last id of the stream, or from a new one.
local function anchor(q, meta, afresh)
  if afresh or not meta.lastID then meta.lastID = nextID(q) end
  if meta.anchorID ~= meta.lastID then
    meta.anchorID, meta.anchor, meta.counter = meta.lastID, positionOf(meta.lastID), 0
  end
end

-- Gives a ref that comes after all that the queue has had.
local function nextRef(q, meta, append, at)
  anchor(q, meta)
  meta.counter = append.packs and 2 * indexAt(append, at) + 2 or meta.counter + 2
  return string.format('%s%s%06x', ARGV[at + RANK]:sub(1, 1), meta.anchor, meta.counter) .. ARGV[at + RANK]:sub(2)
end

-- Settles the conflicts over unique keys, and gives the places of the entries that go into q. The holders that they
-- replace are removed, and added to replaced with q and their successors' ids.
local function resolveConflicts(q, meta, append, places, replaced)
  local dropped, latest, removed = {}, {}, {}
  append.holds = {}
  for _, at in ipairs(places) do
    local conflict, key = ARGV[at + UNIQUE]:sub(1, 1), ARGV[at + UNIQUE]:sub(2)
    local earlier = latest[key]
    local holder = earlier and { id = idAt(earlier) } or key ~= '' and holderOf(q, key)
    if holder and conflict == KEEP_OLD then
      dropped[at], append.firstIDs[at] = true, holder.id
    elseif key ~= '' and (not holder or conflict == KEEP_NEW) then
      if holder and (earlier or not hasStarted(q, holder)) then
        push(replaced, { q, holder.id, idAt(at) })
        if earlier then dropped[earlier] = true else push(removed, holder) end
      end
      latest[key], append.holds[at] = at, key
    end
  end
  removeHolders(q, meta, removed)
  local kept = {}
  for _, at in ipairs(places) do
    if not dropped[at] then push(kept, at) end
  end
  return kept
end

local function appendTo(q, meta, append, places)
  local time, refs = nil, {}
  local entries, states, expiring, ready, blocked, behind, delayed, dues = {}, {}, {}, {}, {}, {}, {}, {}
  if append.packs then anchor(q, meta, true) end
  for _, at in ipairs(append.packs or {}) do
    addPack(q, meta.lastID, at)
    meta.readied = true
  end
  for _, at in ipairs(places) do
    if streams(append, at) then
      meta.lastID, meta.readied = addToStream(q, ARGV[at], append.behind and append.behind[q] and append.stubs[at]), true
    else
      local ref, key, due = nextRef(q, meta, append, at), ARGV[at + ENTRY_KEY], ARGV[at + ENTRY_DUE]
      push(entries, ref, ARGV[at])
      if append.tenants then push(refs, ref) end
      if append.holds and append.holds[at] then holdKey(q, append.holds[at], ref, idAt(at), key, ARGV[at + ENTRY_BODY], ARGV[at + ENTRY_EXPIRES]) end
      if ARGV[at + ENTRY_STATE] ~= '' then push(states, ref, ARGV[at + ENTRY_STATE]) end
      if ARGV[at + ENTRY_EXPIRES] ~= '' then push(expiring, ARGV[at + ENTRY_EXPIRES], ref) end
      local follows = key ~= '' and call('RPUSH', q .. 'key|' .. key, ref) > 1
      time = time or due ~= '' and now()
      if due ~= '' and due + 0 > time then
        push(delayed, ref)
        push(dues, due, ref)
        if follows then push(behind, ref) end
      else
        push(follows and blocked or ready, ref)
      end
    end
  end
  if append.dead then
    addAll(q .. 'dead', ready)
    ready, refs = {}, {}
  end
  if append.packs then meta.counter = 2 * append.size + 2 end
  if #entries > 0 then
    bulk('HSET', q .. 'entries', entries)
    bulk('HSET', q .. 'states', states)
    bulk('ZADD', q .. ((append.tenants or append.unique) and EXPIRY_2 or EXPIRY), expiring)
    bulk('SADD', q .. 'behind', behind)
    addAll(q .. 'blocked', blocked)
    delay(q, meta, delayed, dues)
    comeBack(q, ready, false)
    countTenants(q .. 'tenants', refs, 1)
    meta.readied = meta.readied or #ready > 0
  end
  -- How far a position can be from its id's time bounds the search for an id.
  local skew = math.abs(meta.lastID:match('%d+') - append.time) + append.span
  if skew > meta.skew then
    meta.skew = 2 * skew
    call('HSET', q .. 'meta', 'skew', meta.skew)
  end
  meta.appended = true
end

local function keepBody(key, shares)
  call(shares > 0 and 'PERSIST' or 'UNLINK', key)
  if shares > 1 then call('SET', key .. '|shares', shares) end
end

-- A stub costs its consumer a second read, so it is for the subscriptions that have a backlog anyway.
local BACKLOG, LEAST_SHARED_BYTES = 32, 128

-- Notes in append which of its queues are behind, and a stub for each record that those share.
local function shareRecords(append, places, metaOf)
  local count = 0
  append.behind, append.stubs = {}, {}
  for _, q in ipairs(append.queues) do
    if metaOf(q).epoch and call('XLEN', q .. 'stream') >= BACKLOG then append.behind[q], count = true, count + 1 end
  end
  for _, at in ipairs(count >= append.leastSharers and places or {}) do
    local key = streams(append, at) and #ARGV[at] >= LEAST_SHARED_BYTES and sharedKey(append.queues[1], ARGV[at])
    if key and call('SET', key, ARGV[at], 'NX') then -- an id may be appended twice
      call('SET', key .. '|shares', count)
      append.stubs[at] = STUB .. idAt(at)
    end
  end
end

function applyAppend(append, places, metaOf, duplicates, replaced)
  if append.leastSharers and places[1] then shareRecords(append, places, metaOf) end
  local copies, queues = {}, 0
  append.firstIDs = append.unique and {}
  for _, q in ipairs(append.queues) do
    local meta = metaOf(q)
    if meta.epoch then
      local kept = append.unique and resolveConflicts(q, meta, append, places, replaced) or places
      if #kept > 0 or append.packs then appendTo(q, meta, append, kept) end
      for _, at in ipairs(append.unique and kept or {}) do copies[at] = (copies[at] or 0) + 1 end
      queues = queues + 1
    end
  end
  for _, at in ipairs((append.bodies or append.unique) and places or {}) do
    local body, count = ARGV[at + ENTRY_BODY], append.unique and (copies[at] or 0) or queues
    if count == 0 and append.unique and append.firstIDs[at] then push(duplicates, append.index + indexAt(append, at), append.firstIDs[at]) end
    if body ~= '' then keepBody(body, count) end
  end
  for _, at in ipairs(append.packs or {}) do keepBody(ARGV[at + PACK_KEY], queues) end
end

-- Calls visit with the key of each large body and pack that the caller wrote ahead of this script.
function eachBody(appends, visit)
  for _, append in ipairs(appends) do
    for at = append.first, append.bodies and append.last or 0, ENTRY do
      if ARGV[at + ENTRY_BODY] ~= '' then visit(ARGV[at + ENTRY_BODY]) end
    end
    for _, at in ipairs(append.packs or {}) do visit(ARGV[at + PACK_KEY]) end
  end
end

end

