-- args: the minutes to keep, and for each type its runs, failures and microseconds since last time.
local activity = prefix .. 'activity'
local minutes, tallies = unpack(args)
local minute = math.floor(time[1] / 60)

if call('HGET', activity, 'trimmed') ~= tostring(minute) then
  for _, field in ipairs(call('HKEYS', activity)) do
    local its_minute = tonumber(string.match(field, '^%d+'))
    if its_minute and its_minute <= minute - minutes then call('HDEL', activity, field) end
  end
  call('HSET', activity, 'trimmed', minute)
end

for _, tally in ipairs(tallies) do
  local type, runs, failures, micros = unpack(tally)
  local field = minute .. ' ' .. type
  local before = call('HGET', activity, field) or '0 0 0'
  local old_runs, old_failures, old_micros = string.match(before, '(%d+) (%d+) (%d+)')
  local sums = string.format('%.0f %.0f %.0f', old_runs + runs, old_failures + failures, old_micros + micros)
  call('HSET', activity, field, sums)
end
call('EXPIRE', activity, 60 * minutes)
