-- "attended" is the time of the last join or heartbeat. This release also writes it to "attended2", so where the two
-- differ, the last to come reads only format 1.

local function oldWorkerAt(q)
  local attended, attended2, earlier = unpack(call('HMGET', q .. 'meta', 'attended', 'attended2', 'attended1'))
  return tonumber(attended ~= attended2 and attended or earlier) or 0
end

local function attend(q, time)
  call('HSET', q .. 'meta', 'attended1', oldWorkerAt(q), 'attended', time, 'attended2', time)
end

