-- Prepended to every script. A queue's keys begin `scribe:{namespace/database/realm/queue}:`, so
-- they share one cluster slot. A job's ID is its type, a space and its key.
--
--   KEYS[1]   leases        sorted set   ID -> expiry, in microseconds of this server's clock
--   KEYS[2]   owners        hash         ID -> the lease's token
--   KEYS[3]   again         set          IDs that were enqueued while leased
--   KEYS[4…]  ready:<type>  sorted set   ID -> place in the queue
--             replicas      hash         replica -> its last report (presence.lua)
--
-- Any one of them may vanish, so no script trusts one key to imply another. Idle workers
-- subscribe to the channel `<prefix>bell`, which rings when a ready set stops being empty.
local leases, owners, again = KEYS[1], KEYS[2], KEYS[3]
local prefix = string.sub(leases, 1, -#'leases' - 1)
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local declared = {}
for i = 4, #KEYS do declared[KEYS[i]] = true end

-- The job's ready set, or nil if the caller doesn't know its type.
local function ready_of(id)
  local key = prefix .. 'ready:' .. string.match(id, '^%S*')
  return declared[key] and key or nil
end

local rung = {}
local function push(id, place)
  local ready = ready_of(id)
  if not ready then return 0 end
  local first = not rung[ready]
  if first and redis.call('EXISTS', ready) == 0 then redis.pcall('PUBLISH', prefix .. 'bell', '') end
  local added = redis.call('ZADD', ready, 'NX', place, id)
  -- Hints for a type that no worker takes would otherwise stay for ever.
  if first then redis.call('EXPIRE', ready, 86400) end
  rung[ready] = true
  return added
end

-- Ends a lease, and says whether the job was enqueued meanwhile.
local function unlease(id)
  redis.call('ZREM', leases, id)
  redis.call('HDEL', owners, id)
  return redis.call('SREM', again, id) == 1
end
