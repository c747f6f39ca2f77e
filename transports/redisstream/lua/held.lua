-- With no refs, lists the refs and receipts of what an owner holds, and the members of each part. With refs, gives a page of those that it still
-- holds, with each receipt as the detail, and counts the pending entries that someone has deleted from the stream.
-- Redis keeps no receipt for a pending entry, so the caller says which to give those.
local q, owner, streamReceipt = ARGV[1], ARGV[2], ARGV[3]

if #ARGV == 3 then
  local held, refs, members = call('HGETALL', q .. 'held|' .. owner), {}, {}
  for i = 1, #held, 2 do push(refs, held[i]) end
  local parts = readParts(q, refs, {})
  for i, ref in ipairs(refs) do members[i] = parts[ref] and parts[ref].members or '' end
  for _, pending in ipairs(redis.pcall('XPENDING', q .. 'stream', GROUP, '-', '+', 1000000, owner)) do
    push(held, refOf(pending[1]), streamReceipt)
  end
  return { held, members }
end

local page, deleted = newPage(), 0
for i = 4, #ARGV do
  local ref = ARGV[i]
  local receipt = call('HGET', q .. 'held|' .. owner, ref)
  local pending = not receipt and mayBeInStream(ref) and isPending(q, idOf(ref))
  local part = receipt and readParts(q, { ref }, {})[ref]
  if part then
    addPart(page, part, receipt)
  elseif receipt then
    addTo(page, ref, nil, receipt)
  elseif pending and pending[2] == owner then
    local entry = call('XRANGE', q .. 'stream', pending[1], pending[1])[1]
    if entry then
      addTo(page, ref, recordOf(entry), streamReceipt)
    else
      deleted = deleted + call('XACK', q .. 'stream', GROUP, pending[1])
    end
  end
end
return { deleted, finishPage(q, page) }
