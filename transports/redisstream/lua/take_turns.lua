-- Taking from a queue that has tenants, or limits for them. See tenants.lua.

-- A fetch this large is a fast worker's. A tenant's turn then brings several messages, which costs less for each.
local LARGE_FETCH, LARGE_TURN = 128, 8
-- A take looks at no more tenants than this, and has its caller come straight back for the rest.
local MOST_TENANTS = 2048

local time, tenantInterval = 0, tenantRate > 0 and 1000 / tenantRate or 0
local tenants, looked = {}, 0

-- Reads what limits these tenants, unless that is known.
local function lookAt(names)
  local new = {}
  for _, name in ipairs(names) do
    if not tenants[name] then tenants[name], new[#new + 1] = { took = 0 }, name end
  end
  local rests = bulkRead('ZMSCORE', q .. 'resting', new)
  local running = tenantMax > 0 and bulkRead('ZMSCORE', q .. 'running', new) or {}
  local paces = tenantRate > 0 and bulkRead('ZMSCORE', q .. 'paced', new) or {}
  for i, name in ipairs(new) do
    local tenant = tenants[name]
    tenant.restsUntil, tenant.running = tonumber(rests[i]) or 0, tonumber(running[i]) or 0
    tenant.nextStart = math.max(tonumber(paces[i]) or 0, time)
    if name == '' and tenantMax > 0 then
      tenant.running = heldAtStart - (tonumber(call('HGET', q .. 'meta', 'runningForTenants')) or 0)
    end
  end
  looked = looked + #new
end

-- Gives how many more of a tenant's messages may start. If that is none, it notes what the tenant waits for.
local function allowance(name)
  local tenant = tenants[name]
  if tenant.restsUntil > time then return 0 end
  local allowed = tenantMax > 0 and tenantMax - tenant.running - tenant.took or wanted
  if allowed <= 0 then
    if name == '' then call('HSET', q .. 'meta', 'capped', '1') else call('SADD', q .. 'saturated', name) end
    return 0
  end
  if tenantRate == 0 then return allowed end
  local ahead = tenant.nextStart + tenant.took * tenantInterval - time
  local credit = math.floor(tenantBurst - ahead / tenantInterval + 1e-6)
  if credit > 0 then return math.min(allowed, credit) end
  tenant.restsUntil = math.ceil(time + ahead - (tenantBurst - 1) * tenantInterval)
  call('ZADD', q .. 'resting', tenant.restsUntil, name)
  return 0
end

local function beginTenants()
  local clock = call('TIME')
  time = clock[1] * 1000 + clock[2] / 1000
  local rested = call('ZRANGE', q .. 'resting', '-inf', time, 'BYSCORE', 'LIMIT', 0, 1024)
  bulk('ZREM', q .. 'resting', rested)
  rejoinTurns(q, rested)
end

local function endTenants()
  countRunning(q, page.refs, 1)
  if tenantRate > 0 then
    local paces = {}
    for name, tenant in pairs(tenants) do
      if tenant.took > 0 then push(paces, string.format('%.6f', tenant.nextStart + tenant.took * tenantInterval), name) end
    end
    bulk('ZREM', q .. 'paced', call('ZRANGE', q .. 'paced', '-inf', time, 'BYSCORE', 'LIMIT', 0, #paces + 16))
    bulk('ZADD', q .. 'paced', paces)
    if #paces > 0 then call('PEXPIRE', q .. 'paced', math.ceil(math.min((tenantBurst + 1) * tenantInterval, 2 ^ 40))) end
  end
  local nextRested = tonumber(call('ZRANGE', q .. 'resting', 0, 0, 'WITHSCORES')[2])
  if nextRested then retrySooner(math.ceil(nextRested - time)) end
end

-- Gives the rank of the most urgent message with no tenant, and how many have that rank, counting up to limit.
local function firstWithNoTenant(limit)
  local counts, best = { [tonumber(NORMAL)] = call('XLEN', q .. 'stream') - pending }, nil
  local ready, parts = readyFront(q, '-', '+', limit)
  for _, refs in ipairs({ ready, overdueFrom(q, 0, limit) }) do
    for _, ref in ipairs(refs) do counts[rankOf(ref)] = (counts[rankOf(ref)] or 0) + sizeOf(parts[ref]) end
  end
  for rank = 9, 0, -1 do best = (counts[rank] or 0) > 0 and rank or best end
  return best, best and math.min(counts[best], limit)
end

-- Takes up to count messages of one rank from a line, and gives the rank of the one that is then first.
local function takeFromLine(line, rank, count, lined)
  if line == NEW then
    local first, ready = firstWithNoTenant(count)
    if first ~= rank then return first end
    local before = taken()
    takeInOrder(ready)
    return taken() > before and firstWithNoTenant(1) -- entries of a deleted consumer only seem to be ready
  end
  local key, n = q .. 'line|' .. line, 0
  local refs = call('ZRANGE', key, '0', count)
  while n < count and refs[n + 1] and rankOf(refs[n + 1]) == rank do
    n = n + 1
    addTo(page, refs[n])
    lined[#lined + 1] = refs[n]
  end
  if n > 0 then call('ZREMRANGEBYRANK', key, '0', n - 1) end
  return refs[n + 1] and rankOf(refs[n + 1])
end

local function takeInTurns()
  if groupSize == 1 then wanted = math.min(wanted, MOST_STORED) end
  local least, lined, first = wanted >= LARGE_FETCH and LARGE_TURN or 1, {}, firstWithNoTenant(1)
  if first then enterTurns(q, { NEW }, { [NEW] = first }) end
  while taken() < wanted do
    local front = call('ZRANGE', q .. 'turns', 0, math.max(math.ceil((wanted - taken()) / least), 8) - 1, 'WITHSCORES')
    if #front == 0 then break end
    if looked > MOST_TENANTS then
      retrySooner(1)
      break
    end
    local rank, lines, names = math.floor(front[2] / RANK_SPAN), {}, {}
    for i = 1, #front, 2 do
      if math.floor(front[i + 1] / RANK_SPAN) == rank then lines[#lines + 1], names[#lines + 1] = front[i], front[i]:sub(2) end
    end
    lookAt(names)
    local share, staying, ranks, leaving = math.max(math.floor((wanted - taken()) / #lines), least), {}, {}, {}
    for i, line in ipairs(lines) do
      local before = taken()
      if before == wanted then break end
      local count = math.min(share, wanted - before, allowance(names[i]))
      ranks[line] = count > 0 and takeFromLine(line, rank, count, lined)
      tenants[names[i]].took = tenants[names[i]].took + taken() - before
      push(ranks[line] and staying or leaving, line)
    end
    bulk('ZREM', q .. 'turns', leaving)
    bulk('ZADD', q .. 'turns', atBack(q, staying, ranks))
  end
  bulk('ZREM', q .. 'lined', lined)
end
