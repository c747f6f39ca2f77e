-- A pack is the records of several small messages under one key, as a large body is. See pack.go.
-- A queue holds a part of a pack as one entry, which is ready or held. Its members are one byte each: their indexes.
-- A part's ref follows that of its last member, and has an odd counter, where new messages have even ones.
-- Whatever else is to happen to a member, it first leaves its part, and is then an entry like any other.
local PART_MARK, PART_LATEST, PART_NAME = 178, 19, 25
local function mayBePart(ref) return ref:find('^[13579bdf]$', REF_LENGTH) end

local function partOf(q, ref, record)
  if not record or record:byte() ~= PART_MARK or #record < PART_NAME or not mayBePart(ref) then return end
  local at = PART_NAME + record:byte(2)
  local key = bodyKey(q, record:sub(PART_NAME, at - 1))
  return at <= #record and { ref = ref, key = key, head = record:sub(1, at - 1), members = record:sub(at) } or nil
end

-- Adds those of refs that are parts to a table, by ref.
local function readParts(q, refs, parts)
  local odd = {}
  for _, ref in ipairs(refs) do
    if mayBePart(ref) then odd[#odd + 1] = ref end
  end
  for i, record in ipairs(bulkRead('HMGET', q .. 'entries', odd)) do parts[odd[i]] = partOf(q, odd[i], record) end
  return parts
end

local function sizeOf(part) return part and #part.members or 1 end

local function memberRef(part, index) return string.format('%s%06x', part.ref:sub(1, 21), 2 * index + 2) end

local function addMore(q, field, count)
  if count ~= 0 then call('HINCRBY', q .. 'meta', field, count) end
end

-- Gives a part with only some of its members.
local function narrowed(part, members) return { ref = part.ref, head = part.head, key = part.key, members = members } end

-- Gives those of a part's members that come after a ref.
local function membersAfter(part, ref)
  if #ref < REF_LENGTH or ref:sub(1, 21) ~= part.ref:sub(1, 21) then return part.members end
  local at, counter = 1, tonumber(ref:sub(22, REF_LENGTH), 16)
  while at <= #part.members and 2 * part.members:byte(at) + 2 <= counter do at = at + 1 end
  return part.members:sub(at)
end

-- An ACL that was written for format 1 does not allow GETRANGE. These are then the packs that were read whole.
local wholePacks

local function readRange(part, from, to)
  if to <= from then return '' end
  local bytes = not wholePacks and redis.pcall('GETRANGE', part.key, from, to - 1)
  if type(bytes) == 'string' then return bytes end
  wholePacks = wholePacks or {}
  wholePacks[part.key] = wholePacks[part.key] or call('GET', part.key) or ''
  return wholePacks[part.key]:sub(from + 1, to)
end

-- Gives the offsets of the records from a part's first member to its last, and where those begin and end.
-- They are empty if someone has deleted the pack.
local function locate(part)
  local first, last = part.members:byte(1), part.members:byte(-1)
  local offsets = readRange(part, 2 * first, 2 * last + 4)
  if #offsets ~= 2 * (last - first + 2) then return '', 0, 0 end
  return offsets, struct.unpack('>H', offsets), (struct.unpack('>H', offsets, #offsets - 1))
end

-- Gives a ref and a record for each member.
local function recordsOf(part)
  local offsets, base, to = locate(part)
  local bytes, first, found = readRange(part, base, to), part.members:byte(1), {}
  for i = 1, #part.members do
    local index, record = part.members:byte(i), ''
    if bytes ~= '' then
      local from, stop = struct.unpack('>HH', offsets, 2 * (index - first) + 1)
      record = bytes:sub(from - base + 1, stop - base)
    end
    found[2 * i - 1], found[2 * i] = memberRef(part, index), record
  end
  return found
end

-- Makes each member of a ready part an entry of its own. Gives the expiry and the ref of each that has an expiry.
local function unpackPart(q, part)
  local entries, refs, expiring = recordsOf(part), {}, {}
  for i = 1, #entries, 2 do
    local expires = expiryOf(entries[i + 1])
    refs[#refs + 1] = entries[i]
    if expires then push(expiring, expires, entries[i]) end
  end
  bulk('HSET', q .. 'entries', entries)
  addAll(q .. 'ready', refs)
  bulk('ZADD', q .. EXPIRY_2, expiring)
  call('HDEL', q .. 'entries', part.ref)
  call('ZREM', q .. 'ready', part.ref)
  call('ZREM', q .. PART_EXPIRY, part.ref)
  addMore(q, MORE_READY, 1 - #refs)
  releaseBody(part.key)
  return expiring
end

-- Unpacks the ready part that has this member, and reports whether there was one.
local function unpackAround(q, ref)
  local index = #ref == REF_LENGTH and tonumber(ref:sub(22), 16) / 2 - 1 or -1
  if index < 0 or index > 255 or index % 1 ~= 0 then return false end
  local next = call('ZRANGE', q .. 'ready', '(' .. ref, '(' .. ref:sub(1, 21) .. 'g', 'BYLEX', 'LIMIT', 0, 1)[1]
  local part = next and readParts(q, { next }, {})[next]
  if not part or not part.members:find(string.char(index), 1, true) then return false end
  unpackPart(q, part)
  return true
end

-- Gives the first ready refs in a range that make up count messages, but no more than most refs. It also gives the
-- parts that it read, by ref, which may go beyond those. Last comes the number of messages, which a part may take past count.
local function readyFront(q, from, to, count, most)
  local refs, parts, total, step = {}, {}, 0, math.min(count, 16)
  if not call('HGET', q .. 'meta', MORE_READY) then -- it has never had a pack
    refs = call('ZRANGE', q .. 'ready', from, to, 'BYLEX', 'LIMIT', 0, math.min(count, most or count))
    return refs, parts, #refs
  end
  while step > 0 do
    local more = call('ZRANGE', q .. 'ready', from, to, 'BYLEX', 'LIMIT', 0, step)
    readParts(q, more, parts)
    for _, ref in ipairs(more) do
      if total >= count then break end
      refs[#refs + 1], total = ref, total + sizeOf(parts[ref])
    end
    if #more < step then break end
    from, step = '(' .. more[step], math.min(math.ceil((count - total) * #refs / total), (most or count) - #refs)
  end
  return refs, parts, total
end

