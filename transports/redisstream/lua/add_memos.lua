-- Stores the memos that are missing. Each is its key, version, value and expiry; a dedup key has no version.
for at = 2, #ARGV, 4 do
  local key, version, value, expires = unpack(ARGV, at, at + 3)
  local function set(name, content)
    if expires == '0' then redis.call('SET', name, content) else redis.call('SET', name, content, 'PXAT', expires) end
  end
  if redis.call('EXISTS', key) == 0 then
    if version == '' then
      set(key, value)
    else
      set(key, version)
      set(key .. '|value', value)
    end
  end
end
return 1
