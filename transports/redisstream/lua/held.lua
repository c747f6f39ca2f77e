-- With no refs, lists the refs and receipts of what an owner holds. With refs, gives a page of those that it still
-- holds, with each receipt as the detail, and counts the pending entries that someone has deleted from the stream.
local q, owner = ARGV[1], ARGV[2]
local epoch = call('HGET', q .. 'meta', 'epoch')
local streamReceipt = incarnationOf(epoch or '') .. '2'

if #ARGV == 2 then
  local held = call('HGETALL', q .. 'held|' .. owner)
  for _, pending in ipairs(redis.pcall('XPENDING', q .. 'stream', GROUP, '-', '+', 1000000, owner)) do
    push(held, refOf(pending[1]), streamReceipt)
  end
  return held
end

local page, deleted = newPage(), 0
for i = 3, #ARGV do
  local ref = ARGV[i]
  local receipt = call('HGET', q .. 'held|' .. owner, ref)
  local pending = not receipt and isPending(q, idOf(ref))
  if receipt then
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
