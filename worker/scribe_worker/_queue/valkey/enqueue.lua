-- ARGV: IDs. Returns how many were not yet queued or leased.
local added = 0
local leased = redis.call('ZMSCORE', leases, unpack(ARGV))
for i, id in ipairs(ARGV) do
  if leased[i] then redis.call('SADD', again, id) else added = added + push(id, now + i) end
end
return added
