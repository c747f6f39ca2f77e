-- Reads a commit's plan: ARGV[3], which is JSON and points at the arguments that follow.
-- Lua builds every function at every call, and allows a script 200 names. So the larger files that follow keep theirs
-- in a block that runs only if the plan needs it, and a plan with no settles or appends comes without them.
--
-- The token key holds the number and the answer of its caller's last call. The calls of one token never overlap,
-- so a call that finds its own number is a repeat, and one that finds a later number was given up long ago.
local token = ARGV[1]

local last = call('GET', token)
if last and last:sub(1, #number) > number then return redis.error_reply('OVERTAKEN a later call has been made') end
if last and last:sub(1, #number) == number then
  call('PEXPIRE', token, tokenAge) -- a write, so that a WAIT after this covers the first call
  return #last == #number and 1 or cmsgpack.unpack(last:sub(#number + 1))
end
if latestLost or (last or '0'):sub(1, #number) < expected then return redis.error_reply('GAP earlier calls have been lost') end

local plan
if #ARGV[3] == 1 then
  local append = { queues = { ARGV[6] }, plain = true, time = ARGV[7], span = ARGV[8], first = 9, last = #ARGV }
  if ARGV[3] == PACKED then append.plain, append.last, append.packs, append.indexes, append.size = false, 8, { 9 }, {}, ARGV[9 + PACK_SIZE] + 0 end
  plan = { guards = { { key = ARGV[4], version = ARGV[5] } }, admit = true, appends = { append } }
else
  plan = cjson.decode(ARGV[3])
end
local NONE = {}
local acks, partAcks, settles, appends = plan.acks or NONE, plan.partAcks or NONE, plan.settles or NONE, plan.appends or NONE

