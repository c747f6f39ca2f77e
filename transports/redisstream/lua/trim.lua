-- Drops a journal's notes that are too old or past a size, and gives the size that is left.
local key, limit = ARGV[1], tonumber(ARGV[2])
local size = tonumber(call('HGET', key .. '|size', 'bytes'))
if not size then return -1 end
return rollJournal(key, size, limit, now() - JOURNAL_AGE)
