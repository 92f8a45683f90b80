-- Books a further start for each of `runs`: an ID, a ticket and a group. Returns 1 or 0 for each.
-- A booking may overfill its window, which keeps claims out until those before it have left.

local function book(key, ticket, starts, per)
  if starts == 0 then return true end
  call('ZREMRANGEBYSCORE', key, '-inf', now)
  local before = call('ZRANK', key, ticket) or call('ZCARD', key)
  local may_start = before < starts
  -- One that must wait keeps its place. One that may start gets its whole time to do so.
  call('ZADD', key, may_start and 'CH' or 'NX', now + args.start + per, ticket)
  expire_starts(key)
  return may_start
end

local granted = {}
for i, run in ipairs(args.runs) do
  local id, ticket, group = unpack(run)
  local of_type, of_group = counters('starts', split(id), group)
  local by_type = book(of_type, ticket .. ' ' .. id, args.starts, args.per)
  local by_group = book(of_group, ticket .. ' ' .. id, args.group_starts, args.group_per)
  granted[i] = by_type and by_group and 1 or 0
end
return granted
