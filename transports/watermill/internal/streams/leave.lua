-- Hands back all that a consumer holds, and deletes it. KEYS: its streams.
local group, me, released, idle = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
for _, key in ipairs(KEYS) do
  repeat
    local pending = redis.call('XPENDING', key, group, '-', '+', 512, me)
    local moved = 0
    for _, p in ipairs(pending) do
      moved = moved + #redis.call('XCLAIM', key, group, released, 0, p[1], 'IDLE', idle, 'JUSTID')
    end
  until moved == 0
  if #redis.call('XPENDING', key, group, '-', '+', 1, me) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', key, group, me)
  end
end
return 0
