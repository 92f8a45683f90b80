-- args: `lease`, and `leases`, each an ID, a token and a place. Returns 1 or 0 for each.
-- A lease that has vanished and has no other owner is taken again, and counts towards limits again.
local expiry = now + args.lease
local kept = {}
for i, lease in ipairs(args.leases) do
  local id, token, place = unpack(lease)
  local owner = call('HGET', owners, id)
  if owner ~= token then take_back_loss(id, token) end
  kept[i] = (not owner or owner == token) and 1 or 0
  if kept[i] == 1 then
    local type = split(id)
    local known = place_of(id)
    call('HSET', owners, id, token)
    call('ZADD', leases, expiry, id)
    for _, queued in ipairs({ known, ANYWHERE }) do
      if call('ZSCORE', line_of(type, queued), id) then
        leave(id, type, queued)
        call('SADD', again, id)
      end
    end
    set_place(id, raised(type, place, known))
    local _, group = split(place)
    for _, key in ipairs({ counters('running', type, group) }) do
      call('ZADD', key, expiry, id)
      expire_with_last(key)
    end
  end
end
return kept
