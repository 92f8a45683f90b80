-- Books a further start for each of `runs`: an ID, a ticket and a group. Returns 1 or 0 for each.
-- A booking that must wait overfills its window, which keeps claims out until it has had its start.
-- It is also in `booked`, since it must not count against other bookings.

local function has_room(window, ticket)
  call('ZREMRANGEBYSCORE', window.starts, '-inf', now)
  call('ZREMRANGEBYSCORE', window.booked, '-inf', now)
  local is_granted = call('ZSCORE', window.starts, ticket) and not call('ZSCORE', window.booked, ticket)
  return is_granted or call('ZCARD', window.starts) - call('ZCARD', window.booked) < window.most
end

local function book(window, ticket, may_start)
  local expiry = now + args.start + window.per
  call('ZADD', window.starts, expiry, ticket)
  if may_start then call('ZREM', window.booked, ticket) else call('ZADD', window.booked, expiry, ticket) end
  expire_with_last(window.starts)
  expire_with_last(window.booked)
end

local function windows_of(type, group)
  local of_type, of_group = counters('starts', type, group)
  local booked_of_type, booked_of_group = counters('booked', type, group)
  local windows = {}
  if args.starts > 0 then
    table.insert(windows, { starts = of_type, booked = booked_of_type, most = args.starts, per = args.per })
  end
  if args.group_starts > 0 then
    table.insert(windows, { starts = of_group, booked = booked_of_group, most = args.group_starts, per = args.group_per })
  end
  return windows
end

local granted = {}
for i, run in ipairs(args.runs) do
  local id, ticket, group = unpack(run)
  local windows = windows_of(split(id), group)
  -- Both limits grant it or neither does, or two runs could each keep what the other lacks.
  local may_start = true
  for _, window in ipairs(windows) do may_start = has_room(window, ticket .. ' ' .. id) and may_start end
  for _, window in ipairs(windows) do book(window, ticket .. ' ' .. id, may_start) end
  granted[i] = may_start and 1 or 0
end
return granted
