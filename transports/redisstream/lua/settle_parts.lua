-- The settles of held members of packs. A run names some of one owner's parts, each by its ref, its receipt, and members.

local function without(members, gone)
  if members:sub(1, #gone) == gone then return members:sub(#gone + 1) end
  local blanks = {}
  for i = 1, #gone do blanks[gone:sub(i, i)] = '' end
  return (members:gsub('.', blanks))
end

-- Notes in run the parts that are still held under their receipts, each with the members that would be left.
-- Reports whether all the named members are there.
local function findParts(run, seen)
  local q, refs, all = run.queue, {}, true
  for at = run.first, run.last, 3 do refs[#refs + 1] = ARGV[at] end
  local parts = readParts(q, refs, {})
  run.parts = {}
  for i, receipt in ipairs(bulkRead('HMGET', q .. 'held|' .. run.owner, refs)) do
    local at = run.first + 3 * (i - 1)
    local part = receipt == ARGV[at + 1] and not seen[q .. refs[i]] and parts[refs[i]]
    if part then
      seen[q .. part.ref], part.receipt, part.rest = true, receipt, without(part.members, ARGV[at + 2])
      push(run.parts, part)
    end
    all = all and part and #part.members - #part.rest == #ARGV[at + 2]
  end
  return all
end

-- Takes the named members out of the parts that findParts found, and gives how many they were.
local function shrinkParts(run)
  local q, count, emptied, changed = run.queue, 0, {}, {}
  for _, part in ipairs(run.parts) do
    count = count + #part.members - #part.rest
    if part.rest == '' then
      push(emptied, part.ref)
      releaseBody(part.key)
    else
      push(changed, part.ref, part.head .. part.rest)
    end
  end
  bulk('HSET', q .. 'entries', changed)
  bulk('HDEL', q .. 'entries', emptied)
  bulk('HDEL', q .. 'held|' .. run.owner, emptied)
  addMore(q, MORE_HELD, #emptied - count)
  return count
end

-- Makes the named members entries of their own, under the same receipts. Nobody can tell, so a commit may do it
-- before it knows whether it is refused.
local function unpackHeld(run)
  findParts(run, {})
  for _, part in ipairs(run.parts) do
    if part.rest ~= part.members then
      local entries = recordsOf(narrowed(part, without(part.members, part.rest)))
      bulk('HSET', run.queue .. 'entries', entries)
      for i = 2, #entries, 2 do entries[i] = part.receipt end
      bulk('HSET', run.queue .. 'held|' .. run.owner, entries)
    end
  end
  shrinkParts(run)
end

