-- args: the seconds that a report lasts, then optionally a replica and its report (empty to
-- withdraw it). Without them it returns the reports. Each is stored after its expiry and a space.
local replicas = prefix .. 'replicas'
local lasts, replica, report = unpack(args)
if report == '' then
  call('HDEL', replicas, replica)
elseif report then
  call('HSET', replicas, replica, (time[1] + lasts) .. ' ' .. report)
  call('EXPIRE', replicas, lasts)
end

local reports = {}
local all = call('HGETALL', replicas)
for i = 1, #all, 2 do
  local expiry, stored = split(all[i + 1])
  if tonumber(expiry) < tonumber(time[1]) then
    call('HDEL', replicas, all[i])
  elseif not replica then
    reports[#reports + 1] = stored
  end
end
return reports
