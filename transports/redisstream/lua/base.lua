-- Shared by the scripts. A queue is given as q, the text that all of its keys begin with.
local call = redis.call
local GROUP, FIELD = 'onmessage', 'm'

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- The most values to give one command: some servers take fewer than 4000 arguments, and unpack fewer than 8000.
-- It is even, so that pairs stay together.
local CHUNK = 3992

local function bulk(command, key, values)
  for i = 1, #values, CHUNK do
    call(command, key, unpack(values, i, math.min(i + CHUNK - 1, #values)))
  end
end

local function bulkRead(command, key, values)
  if #values == 0 then return values end
  local replies = call(command, key, unpack(values, 1, math.min(CHUNK, #values)))
  for i = CHUNK + 1, #values, CHUNK do
    for j, reply in ipairs(call(command, key, unpack(values, i, math.min(i + CHUNK - 1, #values)))) do
      replies[i + j - 1] = reply
    end
  end
  return replies
end

local function push(list, first, second)
  local n = #list
  list[n + 1], list[n + 2] = first, second
end

local function idOf(ref)
  return string.format('%d-%d', tonumber(ref:sub(2, 13), 16), tonumber(ref:sub(14, 21), 16))
end

local function mayBeInStream(ref) return ref:sub(22) == IN_STREAM and ref:sub(1, 1) == NORMAL end

-- What another program added to the stream is kept as its fields and values, to become a dead letter.
local function recordOf(entry)
  local fields = entry[2]
  if #fields == 2 and fields[1] == FIELD then return fields[2] end
  return table.concat(fields, ' ')
end

-- A busy consumer reads the stream with no script, and names an empty stream, the gate, in the same XREADGROUP.
-- Deleting the gate makes such reads fail, so that consumers run take.lua, which also sees what waits in the sets.
local function closeGate(q) call('DEL', q .. 'gate') end

-- Tells the queue's sleeping consumers to look again. If this user may not publish, a key tells them, at their next
-- heartbeat, to poll.
local function wake(q)
  if type(redis.pcall('PUBLISH', q, '')) == 'table' then call('SET', q .. 'unannounced', '', 'PX', 3600000) end
end

local function addAll(key, refs)
  local scored = {}
  for i, ref in ipairs(refs) do scored[2 * i - 1], scored[2 * i] = '0', ref end
  bulk('ZADD', key, scored)
end

local WAITING_SETS = { 'ready', 'lined', 'blocked', 'delayed' }

-- The ready messages of tenants have a set of their own.
local function statusOf(set) return set == 'lined' and 'ready' or set end

local function setOf(q, ref, sets)
  for _, set in ipairs(sets) do
    if call('ZSCORE', q .. set, ref) then return statusOf(set) end
  end
end

-- Gives the bound for the refs that come after one, whatever its tenant.
local function past(ref) return #ref < REF_LENGTH and '(' .. ref or '(' .. ref:sub(1, REF_LENGTH) .. '\255' end

-- A body has a count only while several entries share it.
local function releaseBody(key)
  local shares = key .. '|shares'
  if call('DECR', shares) <= 0 then call('UNLINK', key, shares) end
end

local function bodyKey(q, name) return q:match('^.-}') .. '|body|' .. name end

-- Subscriptions that are behind share a record that is in no pack. Their streams have a stub: this mark, a zero and the id.
local STUB = '\179\0'

local function sharedKey(q, record) return bodyKey(q, string.format('%08x%08x%08x%08x', struct.unpack('>I4I4I4I4', record, 3))) end

local function isStub(record) return #record == 18 and record:sub(1, 2) == STUB end

local function inFull(q, record) return isStub(record) and call('GET', sharedKey(q, record)) or record end

-- Gives in full a record that leaves the stream.
local function unshared(q, record)
  local full = inFull(q, record)
  if full ~= record then releaseBody(sharedKey(q, record)) end
  return full
end

local function shareBody(key) call('SET', key .. '|shares', (call('GET', key .. '|shares') or 1) + 1) end

