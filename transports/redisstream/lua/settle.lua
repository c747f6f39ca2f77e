-- The settles of a commit. Each change is CHANGE arguments, at these offsets. A brief settle acknowledges messages that
-- are outside the stream and have none of those from ID on, and leaves them out.
local REF, RECEIPT, OWNER, KEY, ID, BODY, EXPIRES, DUE, STATE, UNIQUE_KEY, CHANGE = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
-- In place of a receipt, for a message that was dead when it was read.
local WAS_DEAD = 'dead'
local DUE_BYTES = 8

local checkSettle, applySettle
if settles[1] or plan.unique then

local function stepOf(settle) return settle.brief and ID or CHANGE end

local function streamRecord(q, at)
  local ref = ARGV[at + REF]
  if not mayBeInStream(ref) then return end
  local id = idOf(ref)
  local entry = call('XRANGE', q .. 'stream', id, id)[1]
  local record = entry and recordOf(entry)
  -- The message's id tells it from another that got the same stream id. A damaged one has none to compare.
  if record and (ARGV[at + ID] == '' or record:sub(3, 18) == ARGV[at + ID]) then return record, id end
end

-- Gives the id of an entry that someone deleted from the stream while this change's owner held it. XACK counts
-- such an entry in commit.lua, so an acknowledgement that is checked by itself must pass too.
local function deletedWhileHeld(q, at)
  local ref = ARGV[at + REF]
  if not mayBeInStream(ref) then return end
  local id = idOf(ref)
  if not redis.pcall('XPENDING', q .. 'stream', GROUP, id, id, 1, ARGV[at + OWNER])[1] then return end
  if not call('XRANGE', q .. 'stream', id, id)[1] then return id end
end

-- Adds the index of each change that has moved on to stale, and remembers which of the others are in the stream.
-- After a failover or a deleted group a worker can hold one entry twice, so only its first change counts: named has
-- each queue's refs and stream ids so far.
function checkSettle(settle, index, stale, named)
  local q, byOwner, owners = settle.queue, {}, {}
  named[q] = named[q] or {}
  local seen = named[q]
  for at = settle.first, settle.last, stepOf(settle) do
    local owner = ARGV[at + OWNER]
    if owner ~= '' then
      local refs = byOwner[owner] or {}
      byOwner[owner], refs[#refs + 1] = refs, ARGV[at + REF]
    end
  end
  for owner, refs in pairs(byOwner) do
    owners[owner] = { next = 1, receipts = bulkRead('HMGET', q .. 'held|' .. owner, refs) }
  end
  settle.byOwner = byOwner
  settle.streamed = {}
  for at = settle.first, settle.last, stepOf(settle) do
    local ref, receipt, held, valid = ARGV[at + REF], ARGV[at + RECEIPT], owners[ARGV[at + OWNER]], false
    if held then
      local stored = held.receipts[held.next]
      held.next, valid = held.next + 1, stored == receipt or stored and stored:sub(1, 16) == receipt
    elseif receipt == WAS_DEAD then
      valid = settle.outcome ~= 'release' and call('ZSCORE', q .. 'dead', ref)
    else
      valid = setOf(q, ref, WAITING_SETS) or unpackAround(q, ref)
    end
    -- A receipt from a script's own take is odd, and says that the message had left the stream.
    if not valid and receipt ~= WAS_DEAD and (not held or tonumber(receipt:sub(16), 16) % 2 == 0) then
      local record, id = streamRecord(q, at)
      valid = record and (held or not redis.pcall('XPENDING', q .. 'stream', GROUP, id, id, 1)[1])
      if not record and held and settle.outcome == 'acked' and receipt == settle.trusted then
        id = deletedWhileHeld(q, at)
        valid = id
      end
      if valid then settle.streamed[at], seen[id] = { record, id }, true end
    end
    if not valid or seen[ref] then push(stale, index) end
    if valid then seen[ref] = true end
    index = index + 1
  end
  return index
end

local function removeFromStream(q, ids)
  for i = 1, #ids, CHUNK do
    redis.pcall('XACK', q .. 'stream', GROUP, unpack(ids, i, math.min(i + CHUNK - 1, #ids)))
  end
  bulk('XDEL', q .. 'stream', ids)
end

-- Lets the tenants of refs that are no longer held start others.
local function freeSlots(q, meta, refs)
  local tenants, saturated = countRunning(q, refs, -1), {}
  for i, is in ipairs(bulkRead('SMISMEMBER', q .. 'saturated', tenants)) do
    if is == 1 then push(saturated, tenants[i]) end
  end
  bulk('SREM', q .. 'saturated', saturated)
  meta.readied = rejoinTurns(q, saturated) or meta.readied
end

-- Takes the changes' messages out of the stream, the sets and their owners' hands. Unless they are to be
-- deleted, they are then in the entries hash and nowhere else. Gives the refs of those that were there already.
local function detach(settle, meta, keepRecords)
  local q, ids, adopted, stored, unheld, byOwner = settle.queue, {}, {}, {}, {}, {}
  if settle.brief then -- all are held, by one owner
    byOwner, stored = settle.byOwner, select(2, next(settle.byOwner))
  end
  for at = settle.first, settle.brief and 0 or settle.last, CHANGE do
    local ref, owner, streamed = ARGV[at + REF], ARGV[at + OWNER], settle.streamed[at]
    if streamed then
      push(ids, streamed[2])
      local record = streamed[1] and unshared(q, streamed[1])
      if keepRecords then push(adopted, ref, record) end
    else
      push(stored, ref)
      if owner == '' then
        push(unheld, ref)
      else
        byOwner[owner] = byOwner[owner] or {}
        push(byOwner[owner], ref)
      end
    end
  end
  removeFromStream(q, ids)
  bulk('HSET', q .. 'entries', adopted)
  for owner, refs in pairs(byOwner) do
    bulk('HDEL', q .. 'held|' .. owner, refs)
    if settle.tenants then freeSlots(q, meta, refs) end
  end
  for _, ref in ipairs(settle.tenants and unheld or {}) do
    if #ref > REF_LENGTH then leaveLine(q, ref) end
  end
  if #unheld > 0 then
    for _, set in ipairs({ 'ready', 'blocked', 'delayed', 'due', 'dead' }) do bulk('ZREM', q .. set, unheld) end
    bulk('SREM', q .. 'behind', unheld)
  end
  return stored
end

-- A state is stored after its due time. A due time with no state leaves the state as it was.
local function writeStates(settle)
  local key, states = settle.queue .. 'states', {}
  for at = settle.first, settle.last, stepOf(settle) do
    local state = ARGV[at + STATE]
    if #state == DUE_BYTES - 1 then state = '\0' .. state .. (call('HGET', key, ARGV[at + REF]) or ''):sub(DUE_BYTES + 1) end
    if state ~= '' then push(states, ARGV[at + REF], state) end
  end
  bulk('HSET', key, states)
end

-- Moves a bounded part of EXPIRY to EXPIRY_2, and reports whether that was all of it.
local function hideExpiries(q)
  for _ = 1, 8 do
    local scored = call('ZRANGE', q .. EXPIRY, 0, CHUNK / 2 - 1, 'WITHSCORES')
    if #scored == 0 then return true end
    for i = 1, #scored, 2 do scored[i], scored[i + 1] = scored[i + 1], scored[i] end
    bulk('ZADD', q .. EXPIRY_2, scored)
    call('ZREMRANGEBYRANK', q .. EXPIRY, 0, #scored / 2 - 1)
  end
  return false
end

-- Removing a ref from the middle of a long list takes time in proportion. So from format 2 on it stays there, and
-- is noted in the set "left" until it reaches the head. An old sweep of the refs ahead of it would stop there for good.
local function leaveLane(settle, lane, ref)
  local q, front = settle.queue, settle.lazily and call('LRANGE', lane, 0, 1)
  local inMiddle = front and front[1] ~= ref and front[2] ~= ref
  if inMiddle and settle.hidden == nil then settle.hidden = hideExpiries(q) end
  if inMiddle and settle.hidden then
    call('SADD', q .. 'left', ref)
  elseif call('LREM', lane, '1', ref) == 0 then
    settle.strayed = true
  end
end

local function dropLeftFromHead(q, lane)
  local size = 4
  repeat
    local refs, left = call('LRANGE', lane, 0, size - 1), {}
    for i, isLeft in ipairs(bulkRead('SMISMEMBER', q .. 'left', refs)) do
      if isLeft == 0 then break end
      left[i] = refs[i]
    end
    bulk('SREM', q .. 'left', left)
    call('LTRIM', lane, #left, -1)
    size = math.min(size * 4, CHUNK)
  until #left < #refs or #refs == 0
end

-- Takes finished messages out of their keys' lanes and of the expiry sets, and lets the next of each key go.
local function finish(settle, meta)
  local q, lanes, heads, expiring, unfinished = settle.queue, {}, {}, {}, {}
  local prefix = q .. 'key|'
  for at = settle.first, settle.last, stepOf(settle) do
    if ARGV[at + KEY] ~= '' and ARGV[at + RECEIPT] ~= WAS_DEAD then
      local lane = prefix .. ARGV[at + KEY]
      leaveLane(settle, lane, ARGV[at + REF])
      lanes[lane] = true
    end
    if settle.tenants and ARGV[at + RECEIPT] ~= WAS_DEAD then push(unfinished, ARGV[at + REF]) end
  end
  for at = settle.first, settle.brief and 0 or settle.last, CHANGE do
    if ARGV[at + EXPIRES] ~= '' then push(expiring, ARGV[at + REF]) end
    local holder = ARGV[at + UNIQUE_KEY] ~= '' and call('HGET', q .. 'unique', ARGV[at + UNIQUE_KEY])
    if holder and holder:sub(1, REF_LENGTH) == ARGV[at + REF]:sub(1, REF_LENGTH) then call('HDEL', q .. 'unique', ARGV[at + UNIQUE_KEY]) end
  end
  countTenants(q .. 'tenants', unfinished, -1)
  bulk('ZREM', q .. EXPIRY, expiring)
  bulk('ZREM', q .. EXPIRY_2, expiring)
  local anyLeft = next(lanes) and call('EXISTS', q .. 'left') == 1
  for lane in pairs(lanes) do
    if anyLeft then dropLeftFromHead(q, lane) end
    local head = call('LINDEX', lane, '0')
    if head then heads[#heads + 1] = head end
  end
  -- What follows a message that was held is blocked, unless it is delayed too.
  local ready, others = heads, {}
  if #heads > 0 and (ARGV[settle.first + OWNER] == '' or settle.strayed or call('EXISTS', q .. 'behind') == 1) then
    ready = {}
    for i, blocked in ipairs(bulkRead('ZMSCORE', q .. 'blocked', heads)) do push(blocked and ready or others, heads[i]) end
  end
  bulk('SREM', q .. 'behind', others)
  bulk('ZREM', q .. 'blocked', ready)
  comeBack(q, ready, meta.scanned)
  meta.readied = meta.readied or #ready > 0
end

-- Lists released messages by their expiry again, since a sweep strikes out those that it finds running.
local function restoreExpiries(settle)
  local q, refs, scored, format2 = settle.queue, {}, {}, settle.tenants
  for at = settle.first, settle.last, stepOf(settle) do
    if ARGV[at + EXPIRES] ~= '' then
      push(refs, ARGV[at + REF])
      push(scored, ARGV[at + EXPIRES], ARGV[at + REF])
      format2 = format2 or ARGV[at + UNIQUE_KEY] ~= ''
    end
  end
  if #refs == 0 then return end
  format2 = format2 or call('EXISTS', q .. 'left') == 1
  bulk('ZREM', q .. (format2 and EXPIRY or EXPIRY_2), refs)
  bulk('ZADD', q .. (format2 and EXPIRY_2 or EXPIRY), scored)
end

local function release(settle, meta)
  local q, ready, delayed, dues = settle.queue, {}, {}, {}
  for at = settle.first, settle.last, stepOf(settle) do
    local ref, due = ARGV[at + REF], ARGV[at + DUE]
    if due ~= '' then -- also if it is due already, so that it takes turns with new messages
      push(delayed, ref)
      push(dues, due, ref)
    else
      push(ready, ref)
    end
  end
  restoreExpiries(settle)
  delay(q, meta, delayed, dues)
  comeBack(q, ready, meta.scanned)
  meta.readied = meta.readied or #ready > 0
end

-- A release by someone who does not hold the messages.
local function expedite(settle, meta)
  local q, refs = settle.queue, {}
  for at = settle.first, settle.last, stepOf(settle) do
    if call('ZSCORE', q .. 'delayed', ARGV[at + REF]) then push(refs, ARGV[at + REF]) end
  end
  writeStates(settle)
  endDelay(q, refs, meta.scanned)
  meta.readied = true
end

local function keep(settle)
  local q = settle.queue
  for at, streamed in pairs(settle.streamed) do
    removeFromStream(q, { streamed[2] })
    call('HSET', q .. 'entries', ARGV[at + REF], unshared(q, streamed[1]))
    call('HSET', q .. 'held|' .. ARGV[at + OWNER], ARGV[at + REF], ARGV[at + RECEIPT])
    call('SADD', q .. 'holders', ARGV[at + OWNER])
  end
  writeStates(settle)
end

function applySettle(settle, meta)
  local q, outcome, count = settle.queue, settle.outcome, (settle.last - settle.first + 1) / stepOf(settle)
  if outcome == 'keep' then return keep(settle) end
  meta.settled = true
  for tenant, time in pairs(settle.holds or {}) do
    call('ZADD', q .. 'resting', 'GT', time, tenant)
    meta.dueSooner = true -- so that no consumer reads the stream directly, and each learns when the hold ends
  end
  if outcome == 'release' and ARGV[settle.first + OWNER] == '' then return expedite(settle, meta) end
  local stored = detach(settle, meta, outcome == 'release' or outcome == 'buried')
  if outcome == 'release' then
    writeStates(settle)
    return release(settle, meta)
  elseif outcome == 'buried' then
    local refs = {}
    for at = settle.first, settle.last, stepOf(settle) do push(refs, ARGV[at + REF]) end
    addAll(q .. 'dead', refs)
    writeStates(settle)
  else
    bulk('HDEL', q .. 'entries', stored)
    if call('EXISTS', q .. 'states') == 1 then bulk('HDEL', q .. 'states', stored) end
    for at = settle.first, settle.brief and 0 or settle.last, CHANGE do
      if ARGV[at + BODY] ~= '' then releaseBody(ARGV[at + BODY]) end
    end
  end
  finish(settle, meta)
  call('HINCRBY', q .. 'meta', outcome, count)
end

end

