-- How messages that are stored outside the stream become ready.

local RETURNS_KEPT = 20000

-- Consumers with a selector scan with cursors, so they need a list of what became ready behind those.
local function noteReturns(q, refs)
  bulk('RPUSH', q .. 'returns', refs)
  call('LTRIM', q .. 'returns', -RETURNS_KEPT, -1)
  call('HINCRBY', q .. 'meta', 'returned', #refs)
end

local function comeBack(q, refs, scanned)
  if #refs == 0 then return end
  local ready, lined = {}, {}
  for _, ref in ipairs(refs) do
    if #ref > REF_LENGTH then lined[#lined + 1] = ref else ready[#ready + 1] = ref end
  end
  addAll(q .. 'ready', ready)
  lineUp(q, lined)
  closeGate(q)
  if scanned then noteReturns(q, refs) end
end

-- Ends the delay of refs. Those that are also behind their key go on waiting for that.
local function endDelay(q, refs, scanned)
  bulk('ZREM', q .. 'due', refs)
  bulk('ZREM', q .. 'delayed', refs)
  if call('EXISTS', q .. 'behind') == 1 then
    local ready, blocked = {}, {}
    for i, behind in ipairs(bulkRead('SMISMEMBER', q .. 'behind', refs)) do
      push(behind == 1 and blocked or ready, refs[i])
    end
    bulk('SREM', q .. 'behind', blocked)
    addAll(q .. 'blocked', blocked)
    refs = ready
  end
  comeBack(q, refs, scanned)
end

-- A message that is due stays in the due set until a fetch has room for it. Its score is then negative, and sorts
-- by priority and then by due time. One that has a tenant joins that tenant's line at once, under the same score.
local function overdueScore(rank, due) return (rank - 10) * RANK_SPAN + due end

local function nextDue(q)
  return tonumber(call('ZRANGE', q .. 'due', 0, 0, 'WITHSCORES')[2])
end

local function delay(q, meta, refs, scored)
  if #refs == 0 then return end
  local before = nextDue(q)
  addAll(q .. 'delayed', refs)
  bulk('ZADD', q .. 'due', scored)
  meta.dueSooner = meta.dueSooner or nextDue(q) ~= before
end

-- Sorts the messages that have come due by priority, and gives the milliseconds until the next, or 0 if there is none.
local function sortOverdue(q, scanned)
  local function first() return tonumber(call('ZRANGE', q .. 'due', 0, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]) end
  local due = first()
  if not due then return 0 end
  local time = now()
  if due <= time then
    local found = call('ZRANGE', q .. 'due', 0, time, 'BYSCORE', 'LIMIT', 0, 1024, 'WITHSCORES')
    local refs, scored, behind, lined, scores = {}, {}, {}, {}, {}
    for i = 1, #found, 2 do push(refs, found[i]) end
    for i, isBehind in ipairs(bulkRead('SMISMEMBER', q .. 'behind', refs)) do
      local ref, score = refs[i], overdueScore(rankOf(refs[i]), found[2 * i])
      if isBehind == 1 then
        push(behind, ref)
      elseif #ref > REF_LENGTH then
        lined[#lined + 1], scores[#lined + 1] = ref, score
      else
        push(scored, score, ref)
      end
    end
    bulk('ZREM', q .. 'due', lined)
    bulk('ZREM', q .. 'delayed', lined)
    lineUp(q, lined, scores)
    if scanned and #lined > 0 then noteReturns(q, lined) end
    endDelay(q, behind, scanned)
    bulk('ZADD', q .. 'due', scored)
    closeGate(q)
    due = first()
  end
  return due and math.max(due - time, 1) or 0
end

-- Gives up to limit overdue refs, of one rank and those after it.
local function overdueFrom(q, rank, limit)
  return call('ZRANGE', q .. 'due', overdueScore(rank, 0), '(0', 'BYSCORE', 'LIMIT', 0, limit)
end

-- Asks the next send to wake the consumers. The fast path in send.lua wakes nobody, so this turns it off.
local function fallAsleep(q)
  if call('HSET', q .. 'meta', 'asleep', '1') == 1 then call('DEL', q .. 'open') end
end
