-- Gives the version, value and expiry of the first memos among these keys, as many as fit in ARGV[3] bytes.
-- ARGV[2] is set for records. One that is gone has the expiry -2, and one that stays -1.
local memos, room = {}, tonumber(ARGV[3])
for at = 4, #ARGV do
  local key, n = ARGV[at], #memos
  local version, value = '', redis.call('GET', key) or ''
  if ARGV[2] ~= '' then version, value = value, redis.call('GET', key .. '|value') or '' end
  -- Nothing else needs this command, and Redis 7.0 does not say which one an ACL has refused.
  local expiry = redis.pcall('PEXPIRETIME', key)
  if type(expiry) == 'table' then return redis.error_reply(expiry.err .. ': PEXPIRETIME; add +pexpiretime to the ACL') end
  memos[n + 1], memos[n + 2], memos[n + 3] = version, value, expiry
  room = room - #value
  if room <= 0 then break end
end
return memos
