-- Shows ready messages that a consumer has not seen. ARGV[4] is how many returns it has seen, or -1 at first.
-- ARGV[5] is this call's step, and ARGV[6] the sum of its steps (see scanPlace in consumer.go).
-- A cursor for each priority that it asks for follows, most urgent first.
-- Answers with the wait until the next due time, whether the queue is paused, how many returns it has now seen,
-- whether the scan began again, the cursors, and a page.
local q, owner, limit, seen = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local cursors, page = { unpack(ARGV, 7) }, newPage()

if not call('ZSCORE', q .. 'members', owner) then return redis.error_reply('NOTMEMBER of this queue') end
call('HSETNX', q .. 'meta', 'scanned', '1')
local retryIn = sortOverdue(q, true)
local overdue = overdueFrom(q, 0, 1024)
endDelay(q, overdue, true)
if #overdue == 1024 then retryIn = 1 end
local paused, returned = unpack(call('HMGET', q .. 'meta', 'paused', 'returned'))
returned = tonumber(returned) or 0

local forgotten = returned - call('LLEN', q .. 'returns')
local restart = call('HINCRBY', q .. 'steps', owner, ARGV[5]) ~= tonumber(ARGV[6]) or seen < forgotten or seen > returned
if restart then
  call('HSET', q .. 'steps', owner, ARGV[6])
  seen = returned
  for i = 1, #cursors do cursors[i] = tostring(i - 1) end
end
local shown = {}
while seen < returned and #page.refs < limit do
  local refs = call('LRANGE', q .. 'returns', seen - forgotten, seen - forgotten + limit - 1)
  local lined = bulkRead('ZMSCORE', q .. 'lined', refs)
  for i, ready in ipairs(bulkRead('ZMSCORE', q .. 'ready', refs)) do
    if #page.refs == limit then break end
    seen = seen + 1
    -- One that is ahead of its cursor will be shown in its turn.
    local ref = refs[i]
    local cursor = cursors[ref:sub(1, 1) + 1]
    if (ready or lined[i]) and not shown[ref] and (not cursor or not inOrder(cursor, ref)) then
      shown[ref] = true
      addTo(page, ref)
    end
  end
end

local delivered = ensureGroup(q)
for i, cursor in ipairs(cursors) do
  local before = page.count
  if before < limit then addReady(q, page, tostring(i - 1), cursor, limit, delivered) end
  if page.count > before then cursors[i] = lastOf(page) end
end

if #page.refs == 0 then fallAsleep(q) end
return { retryIn, paused and 1 or 0, seen, restart and 1 or 0, cursors, finishPage(q, page) }
