-- ARGV: token, lease in microseconds, most jobs wanted.
-- Returns the claimed IDs, the IDs whose expired leases were recovered, and 1 if more are ready.
local token, expiry, wanted = ARGV[1], now + ARGV[2], tonumber(ARGV[3])

-- A type unknown here is only unleased: a replica that knows it will dispatch it again.
local recovered = redis.call('ZRANGE', leases, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1000)
for _, id in ipairs(recovered) do
  unlease(id)
  push(id, 0)
end

local heads = {}
for k = 4, #KEYS do
  local head = redis.call('ZRANGE', KEYS[k], 0, wanted, 'WITHSCORES')
  for i = 1, #head, 2 do heads[#heads + 1] = { tonumber(head[i + 1]), head[i], KEYS[k] } end
end
table.sort(heads, function(a, b) return a[1] < b[1] end)

local claimed, expiries, tokens = {}, {}, {}
expiry = string.format('%.0f', expiry)
for i = 1, math.min(wanted, #heads) do
  local id = heads[i][2]
  redis.call('ZREM', heads[i][3], id)
  claimed[i] = id
  expiries[2 * i - 1], expiries[2 * i] = expiry, id
  tokens[2 * i - 1], tokens[2 * i] = id, token
end
if #claimed > 0 then
  redis.call('ZADD', leases, unpack(expiries))
  redis.call('HSET', owners, unpack(tokens))
end
return { claimed, recovered, #heads > wanted and 1 or 0 }
