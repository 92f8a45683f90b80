-- ARGV: lease in microseconds, then ID and token in pairs. Returns 1 or 0 for each.
-- A lease that has vanished and has no other owner is taken again.
local kept = {}
for i = 2, #ARGV, 2 do
  local id, token = ARGV[i], ARGV[i + 1]
  local owner = redis.call('HGET', owners, id)
  if owner and owner ~= token then
    kept[#kept + 1] = 0
  else
    redis.call('HSET', owners, id, token)
    redis.call('ZADD', leases, now + ARGV[1], id)
    if redis.call('ZREM', ready_of(id), id) == 1 then redis.call('SADD', again, id) end
    kept[#kept + 1] = 1
  end
end
return kept
