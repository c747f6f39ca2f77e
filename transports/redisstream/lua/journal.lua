-- A journal is a stream of notes, with a hash beside it for its size and for how far it has rolled.

local NOTE_OVERHEAD = 24
local JOURNAL_AGE = 7 * 24 * 3600 * 1000

-- Drops the oldest notes, a bounded number at a time, and gives the size that is left.
local function rollJournal(key, size, limit, before)
  for _ = 1, 64 do
    local notes, last = call('XRANGE', key, '-', size > limit and '+' or before, 'COUNT', 32), nil
    if #notes == 0 then
      if size > limit then size = 0 end
      break
    end
    local dropped = {}
    for i, note in ipairs(notes) do
      local ms = tonumber(note[1]:match('%d+'))
      if size <= limit and ms > before then break end
      if size > limit then last = ms end
      size, dropped[i] = size - #note[2][2] - NOTE_OVERHEAD, note[1]
    end
    bulk('XDEL', key, dropped)
    if last then call('HSET', key .. '|size', 'rolled', last) end
    if #dropped < #notes then break end
  end
  call('HSET', key .. '|size', 'bytes', size)
  return size
end

-- Reports whether the journal is new.
local function addNote(key, data, limit)
  call('XADD', key, '*', 'n', data)
  local size = call('HINCRBY', key .. '|size', 'bytes', #data + NOTE_OVERHEAD)
  local new = size == #data + NOTE_OVERHEAD
  -- A little more than needed, so that most commits find room.
  if size > limit then rollJournal(key, size, limit - math.min(limit / 64, 32768), 0) end
  call('PEXPIRE', key, JOURNAL_AGE)
  call('PEXPIRE', key .. '|size', JOURNAL_AGE)
  return new
end
