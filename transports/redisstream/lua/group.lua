-- The stream's consumer group.

local function fieldsOf(list)
  local fields = {}
  for i = 1, #list, 2 do fields[list[i]] = list[i + 1] end
  return fields
end

-- Gives the last id that was handed out and how many entries are pending, or nil if the group is missing.
local function findGroup(q)
  local groups = redis.pcall('XINFO', 'GROUPS', q .. 'stream')
  for _, group in ipairs(groups) do
    if group[2] == GROUP then
      group = fieldsOf(group)
      return group['last-delivered-id'], group.pending
    end
  end
end

-- A group that was deleted starts again from the beginning, since all that is in the stream is unfinished.
local function ensureGroup(q)
  local delivered, pending = findGroup(q)
  if delivered then return delivered, pending end
  call('XGROUP', 'CREATE', q .. 'stream', GROUP, '0', 'MKSTREAM')
  return '0-0', 0
end

local function isPending(q, id)
  return redis.pcall('XPENDING', q .. 'stream', GROUP, id, id, 1)[1]
end
