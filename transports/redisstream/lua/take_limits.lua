-- The start of the take script: its arguments, and how many messages the limits of the whole queue allow.
local q, owner, receipt = ARGV[1], ARGV[2], ARGV[3]
local wanted, groupSize, maxGroups = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local rate, burst = tonumber(ARGV[7]), tonumber(ARGV[8])
local tenantMax, tenantRate, tenantBurst = tonumber(ARGV[9]), tonumber(ARGV[10]), tonumber(ARGV[11])
local FIRST_REF = 12 -- if there are any, only these are taken

if not call('ZSCORE', q .. 'members', owner) then return redis.error_reply('NOTMEMBER of this queue') end
local paused, scanned, nextStart = unpack(call('HMGET', q .. 'meta', 'paused', 'scanned', 'nextStart'))
local page, entries, tried = newPage(), {}, 0
if paused then return { 0, 'paused', 0, finishPage(q, page), entries } end

local retryIn = sortOverdue(q, scanned)
local delivered, pending = ensureGroup(q)

local function heldOutsideStream()
  local count = call('HLEN', q .. 'entries')
  if count == 0 then return 0 end
  for _, set in ipairs({ 'ready', 'lined', 'blocked', 'delayed', 'dead' }) do
    count = count - call('ZCARD', q .. set)
  end
  return count + (call('HGET', q .. 'meta', MORE_HELD) or 0)
end

local heldAtStart = tenantMax > 0 and pending + heldOutsideStream()

local function taken() return page.count + #entries end

local function retrySooner(millis)
  if retryIn == 0 or millis < retryIn then retryIn = math.max(millis, 1) end
end

local function groupsHeld()
  if groupSize == 1 then return pending + heldOutsideStream() end
  local count, seen = pending, {}
  for _, holder in ipairs(call('SMEMBERS', q .. 'holders')) do
    for _, group in ipairs(call('HVALS', q .. 'held|' .. holder)) do
      if not seen[group] then seen[group], count = true, count + 1 end
    end
  end
  return count
end

if maxGroups > 0 then
  wanted = math.min(wanted, (maxGroups - groupsHeld()) * groupSize)
  if wanted <= 0 then call('HSET', q .. 'meta', 'capped', '1') end
end

-- The rate is kept as the time at which the next group would start if there were no burst.
local interval
if rate > 0 and wanted > 0 then
  local time = call('TIME')
  time, interval = time[1] * 1000 + time[2] / 1000, 1000 / rate
  nextStart = math.max(tonumber(nextStart) or 0, time)
  local allowed = math.floor(burst - (nextStart - time) / interval + 1e-6)
  wanted = math.min(wanted, allowed * groupSize)
  if allowed < 1 then
    local slack = (burst - 1) * interval
    retryIn = math.ceil(math.max(nextStart - slack - time, math.min(slack, 5), 1))
  end
end
