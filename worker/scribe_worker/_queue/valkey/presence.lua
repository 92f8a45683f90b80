-- KEYS[4] is `replicas`. ARGV: seconds a report lasts, then optionally a replica and its report
-- (empty to withdraw it). Each value is an expiry, a space and the report.
local replicas, lasts = KEYS[4], tonumber(ARGV[1])
if ARGV[3] == '' then
  redis.call('HDEL', replicas, ARGV[2])
elseif ARGV[3] then
  redis.call('HSET', replicas, ARGV[2], (time[1] + lasts) .. ' ' .. ARGV[3])
  redis.call('EXPIRE', replicas, lasts)
end

local reports = {}
local all = redis.call('HGETALL', replicas)
for i = 1, #all, 2 do
  local expiry, report = string.match(all[i + 1], '^(%d+) (.*)$')
  if tonumber(expiry) < tonumber(time[1]) then
    redis.call('HDEL', replicas, all[i])
  else
    reports[#reports + 1] = report
  end
end
-- Only a reader wants the reports and the leases' owners.
if not ARGV[2] then return { reports, redis.call('HGETALL', owners) } end
