-- Applies the plan, all or none.
local metas = {}
local function metaOf(q)
  if not metas[q] then
    local values = call('HMGET', q .. 'meta', 'epoch', 'maxDepth', 'asleep', 'capped', 'scanned', 'skew')
    metas[q] = {
      epoch = values[1], maxDepth = tonumber(values[2]), asleep = values[3], capped = values[4], scanned = values[5],
      skew = tonumber(values[6]) or 0,
    }
  end
  return metas[q]
end

local function answer(result)
  call('SET', token, result == 1 and number or number .. cmsgpack.pack(result), 'PX', tokenAge)
  return result
end

local function refuse(result)
  if appends[1] then eachBody(appends, function(body) call('UNLINK', body) end) end
  return answer(result)
end

for _, guard in ipairs(plan.guards or NONE) do
  if (call('GET', guard.key) or '') ~= guard.version then return refuse({ 'guard' }) end
end

if plan.admit and appends[1] then
  local full, limit = findFull(appends, metaOf, plan.headroom or NONE)
  if full then return refuse({ 'full', full, limit }) end
end

local missing = { 'missing' }
for _, append in ipairs(appends) do
  for _, q in ipairs(append.queues) do
    if not metaOf(q).epoch then push(missing, not (plan.temporary or NONE)[q] and q or nil) end
  end
end
if #missing > 1 then return refuse(missing) end
if plan.rehearsal then return 'go ahead' end

local bodyLost = false
if appends[1] then eachBody(appends, function(body) bodyLost = bodyLost or call('EXISTS', body) == 0 end) end
if bodyLost then return redis.error_reply('TRYAGAIN a large body was not written') end

for _, run in ipairs(plan.unpacked or NONE) do unpackHeld(run) end
local seenParts = {}
for _, run in ipairs(partAcks) do
  if not findParts(run, seenParts) then return refuse({ 'doubt' }) end
end

local stale, index, named = { 'stale' }, 0, {}
for _, settle in ipairs(settles) do index = checkSettle(settle, index, stale, named) end
if #stale > 1 then return refuse(#acks + #partAcks > 0 and { 'doubt' } or stale) end
for _, run in ipairs(acks) do
  local seen = named[run.queue]
  for at = run.first, seen and run.last or 0 do
    if seen[ARGV[at]] then return refuse({ 'doubt' }) end
  end
end

-- A failover can give a stream id to another message. The ids of one fetch are good if its witness is still the same
-- message, and pending for the same owner. See fence.go.
for _, run in ipairs(acks) do
  for _, witness in ipairs(run.witnesses) do
    local stream, id = run.queue .. 'stream', ARGV[witness.entry]
    local entry = redis.pcall('XPENDING', stream, GROUP, id, id, '1', run.owner)[1] and call('XRANGE', stream, id, id)[1]
    if not entry or recordOf(entry):sub(3, 18) ~= ARGV[witness.id] then return refuse({ 'doubt' }) end
  end
end

-- Plain acknowledgements are then checked by their count. If it is short, they are put back, and the caller sends
-- them again as changes, to be checked one by one.
for i, run in ipairs(acks) do
  if redis.pcall('XACK', run.queue .. 'stream', GROUP, unpack(ARGV, run.first, run.last)) ~= run.last - run.first + 1 then
    for j = 1, i do
      local claim = { 'XCLAIM', acks[j].queue .. 'stream', GROUP, acks[j].owner, 0, unpack(ARGV, acks[j].first, acks[j].last) }
      push(claim, 'FORCE', 'JUSTID')
      redis.pcall(unpack(claim))
    end
    return refuse({ 'doubt' })
  end
end

-- Deletes a run of acknowledged entries. Trimming frees whole nodes at a fraction of the cost, and removes exactly
-- a stretch of neighbours if that is at the head of the stream.
local function deleteAcked(run)
  local stream, from = run.queue .. 'stream', run.first
  for _, stretch in ipairs(run.stretches or {}) do
    if from < stretch.first then call('XDEL', stream, unpack(ARGV, from, stretch.first - 1)) end
    from = stretch.first
    local head = call('XRANGE', stream, '-', '+', 'COUNT', '1')[1]
    if not head or head[1] ~= ARGV[from] then break end
    call('XTRIM', stream, 'MINID', ARGV[stretch.last])
    from = stretch.last
  end
  call('XDEL', stream, unpack(ARGV, from, run.last))
  if run.expiring then call('ZREM', run.queue .. EXPIRY_2, unpack(ARGV, run.expiring.first, run.expiring.last)) end
  for at = run.shared and run.shared.first or 1, run.shared and run.shared.last or 0 do releaseBody(ARGV[at]) end
end

for _, run in ipairs(acks) do
  deleteAcked(run)
  call('HINCRBY', run.queue .. 'meta', 'acked', run.last - run.first + 1)
  metaOf(run.queue).settled = true
end
for _, run in ipairs(partAcks) do
  call('HINCRBY', run.queue .. 'meta', 'acked', shrinkParts(run))
  metaOf(run.queue).settled = true
end
for _, settle in ipairs(settles) do applySettle(settle, metaOf(settle.queue)) end

local duplicates, newJournals, replaced = {}, {}, {}
index = 0
for _, append in ipairs(appends) do
  local places
  places, index = dropDuplicates(append, index, plan.window, duplicates)
  applyAppend(append, places, metaOf, duplicates, replaced)
end

if plan.forgets then
  for at = plan.forgets.first, plan.forgets.last, 2 do
    if call('GET', ARGV[at]) == ARGV[at + 1] then call('DEL', ARGV[at]) end
  end
end

for _, put in ipairs(plan.puts or NONE) do
  if put.version == '' then
    call('DEL', put.key, put.key .. '|value')
  elseif put.ttl then
    call('SET', put.key, put.version, 'PX', put.ttl)
    call('SET', put.key .. '|value', ARGV[put.at], 'PX', put.ttl)
  else
    call('MSET', put.key, put.version, put.key .. '|value', ARGV[put.at])
  end
end

for _, note in ipairs(plan.notes or NONE) do
  if addNote(note.key, ARGV[note.at], note.limit) then push(newJournals, note.key) end
end

for q, meta in pairs(metas) do
  if meta.dueSooner then closeGate(q) end
  if meta.dueSooner or meta.readied and meta.asleep or meta.settled and meta.capped then
    call('HDEL', q .. 'meta', 'asleep', 'capped')
    meta.asleep = false
    wake(q)
  end
  if meta.appended and not meta.asleep and not meta.maxDepth then call('SET', q .. 'open', meta.skew) end
end

return answer(#duplicates + #newJournals + #replaced == 0 and 1 or { 'done', duplicates, newJournals, replaced })
