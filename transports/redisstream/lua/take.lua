-- Hands ready messages to a member.
-- Answers with the wait until it should ask again, what state the queue is in, how many of the refs it tried,
-- a page of messages from outside the stream, entries of the stream, and the tenants whose refs it had to leave,
-- each followed by the milliseconds that it rests.
local byTenant = tenantMax > 0 or tenantRate > 0 or call('EXISTS', q .. 'lined', q .. 'resting', q .. 'turns') > 0
local resting = {}

local function takeChosen(ref)
  local function leaveReady() return call('ZREM', q .. 'ready', ref) == 1 end
  if leaveReady() or #ref > REF_LENGTH and leaveLine(q, ref) or unpackAround(q, ref) and leaveReady() then
    addTo(page, ref)
  elseif mayBeInStream(ref) and ref > refOf(delivered) then
    local entry = call('XRANGE', q .. 'stream', idOf(ref), idOf(ref))[1]
    if entry then
      adopt(ref, entry)
      addTo(page, ref)
    end
  end
end

local function takeOnly()
  call('HINCRBY', q .. 'steps', owner, 1) -- so that scan.lua notices if a failover undoes this
  while FIRST_REF + tried <= #ARGV and taken() < wanted do
    local ref, before = ARGV[FIRST_REF + tried], taken()
    local name = tenantOf(ref)
    if byTenant then lookAt({ name }) end
    if byTenant and allowance(name) == 0 then
      push(resting, name, math.ceil(math.max(tenants[name].restsUntil - time, 0)))
    else
      takeChosen(ref)
    end
    if byTenant then tenants[name].took = tenants[name].took + taken() - before end
    tried = tried + 1
  end
end

if wanted > 0 then
  if byTenant then beginTenants() end
  if #ARGV >= FIRST_REF then takeOnly() elseif byTenant then takeInTurns() else takeInOrder(wanted) end
  if byTenant then endTenants() end
  if taken() + tried == 0 then fallAsleep(q) end
  if interval and taken() > 0 then
    call('HSET', q .. 'meta', 'nextStart', string.format('%.6f', nextStart + math.ceil(taken() / groupSize) * interval))
  end
end

if #page.refs > 0 then
  local held = {}
  for i, ref in ipairs(page.refs) do
    held[2 * i - 1], held[2 * i] = ref, groupSize == 1 and receipt or receipt .. math.ceil(i / groupSize)
  end
  bulk('HSET', q .. 'held|' .. owner, held)
  call('SADD', q .. 'holders', owner)
end

local state = 'mixed'
if call('EXISTS', q .. 'ready', q .. 'lined', q .. 'resting') == 0 and not overdueFrom(q, 0, 1)[1] then
  state = 'plain'
  if call('EXISTS', q .. 'gate') == 0 then call('XGROUP', 'CREATE', q .. 'gate', GROUP, '$', 'MKSTREAM') end
end
-- Up to this many bytes of packs, passing them through Lua costs less than a second round trip. A consumer that got
-- all it asked for may wait on each round trip, so it is spared one for longer.
local INLINE_BYTES, INLINE_BYTES_IF_FULL = 8000, 24000
return { retryIn, state, tried, finishPage(q, page, taken() < wanted and INLINE_BYTES or INLINE_BYTES_IF_FULL), entries, resting }
