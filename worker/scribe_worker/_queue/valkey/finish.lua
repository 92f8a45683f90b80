-- ARGV: ID, token and 'done', 'back' or 'front', in threes. Returns how many leases were ended.
local ended = 0
for i = 1, #ARGV, 3 do
  local id, token, next = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local owner = redis.call('HGET', owners, id)
  -- A lease whose owner has vanished could be retaken by a renewal, so it can be ended too.
  if owner == token or (not owner and redis.call('ZSCORE', leases, id)) then
    ended = ended + 1
    if unlease(id) or next ~= 'done' then push(id, next == 'front' and i or now + i) end
  end
end
return ended
