-- Shared by the scripts. A queue is given as q, the text that all of its keys begin with.
local call = redis.call
local GROUP, FIELD = 'onmessage', 'm'

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- unpack takes fewer than 8000 values. This is even, so that pairs stay together.
local CHUNK = 4000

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

-- A ref names a message and sorts in delivery order: a digit for the priority, a stream id, and a counter
-- for messages that were stored after that id without entering the stream.
local NORMAL, IN_STREAM = '5', '000000'

local function positionOf(id)
  local ms, seq = id:match('(%d+)-(%d+)')
  return string.format('%012x%08x', ms, seq)
end

local function refOf(id) return NORMAL .. positionOf(id) .. IN_STREAM end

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

-- A direct read names the gate beside the stream. Deleting the gate ends the reads that are blocked, and fails
-- new ones, so that consumers come through a script for whatever is not a plain message.
local function closeGate(q) call('DEL', q .. 'gate') end

local function wake(q) call('PUBLISH', q, '') end

-- Stream ids can repeat after a failover or a flush. Within one incarnation they do not.
local replication
local function incarnationOf(epoch)
  replication = replication or call('INFO', 'replication'):match('master_replid:(%x+)')
  return redis.sha1hex(replication .. epoch):sub(1, 15)
end
