-- Gives a page of the messages with one status, after a ref. The detail is the owner of a running message,
-- and the status of an expired one.
local q, status, after, limit = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local page = newPage()

if status == 'ready' then
  local delivered, first = findGroup(q) or '0-0', tonumber(after:sub(1, 1))
  for rank = first, 9 do
    if page.count < limit then addReady(q, page, tostring(rank), rank == first and after or tostring(rank), limit, delivered) end
  end
elseif status == 'running' then
  local owners, parts = runningOwners(q)
  local ids, refs, members = {}, {}, {}
  for ref, part in pairs(parts) do
    for _, index in ipairs({ part.members:byte(1, -1) }) do
      local member = memberRef(part, index)
      owners[member], members[member] = owners[ref], { part, index }
    end
    owners[ref] = nil
  end
  if after:sub(1, 1) <= NORMAL then
    local from = #after > 1 and after:sub(1, 1) == NORMAL and '(' .. idOf(after) or '-'
    for _, pending in ipairs(redis.pcall('XPENDING', q .. 'stream', GROUP, from, '+', limit)) do
      local ref = refOf(pending[1])
      owners[ref], ids[ref] = pending[2], pending[1]
    end
  end
  for ref in pairs(owners) do
    if inOrder(after, ref) then push(refs, ref) end
  end
  table.sort(refs, inOrder)
  for i = 1, math.min(limit, #refs) do
    local id = ids[refs[i]]
    local entry = id and call('XRANGE', q .. 'stream', id, id)[1]
    if members[refs[i]] then
      addMember(page, members[refs[i]][1], members[refs[i]][2], owners[refs[i]])
    elseif entry or not id then
      addTo(page, refs[i], entry and recordOf(entry), owners[refs[i]])
    end
  end
elseif status == 'expired' then
  local time = now()
  -- Callers take a short page to mean that there are no more, so it is filled from all three sets.
  for _, expiry in ipairs({ q .. EXPIRY, q .. EXPIRY_2 }) do
    local before = page.count
    while page.count < limit do
      local refs = call('ZRANGE', expiry, '-inf', time, 'BYSCORE', 'LIMIT', page.count - before, limit - page.count)
      if #refs == 0 then break end
      for _, ref in ipairs(refs) do
        local set = setOf(q, ref, WAITING_SETS)
        local id = not set and mayBeInStream(ref) and idOf(ref)
        local entry = id and not isPending(q, id) and call('XRANGE', q .. 'stream', id, id)[1]
        -- One that is running would stand in the way of the rest. A release puts it back.
        if set or entry then addTo(page, ref, entry and recordOf(entry), set or 'ready') else call('ZREM', expiry, ref) end
      end
    end
  end
  -- Where few members of each part have expired, the page stays short rather than keep the server for long.
  local unpacked, MOST_UNPACKED = 0, 4096
  while page.count < limit and unpacked < MOST_UNPACKED do
    local ref = call('ZRANGE', q .. PART_EXPIRY, '-inf', time, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not ref then break end
    local part = readParts(q, { ref }, {})[ref]
    if not part then call('ZREM', q .. PART_EXPIRY, ref) end
    local expiring = part and unpackPart(q, part) or {}
    for i = 1, #expiring, 2 do
      if expiring[i] <= time and page.count < limit then addTo(page, expiring[i + 1], nil, 'ready') end
    end
    unpacked = unpacked + sizeOf(part)
  end
else
  page.refs = call('ZRANGE', q .. status, past(after), '+', 'BYLEX', 'LIMIT', 0, limit)
end
return finishPage(q, page)
