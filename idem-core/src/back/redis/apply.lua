-- Applies operations on distinct keys.
--
-- A row is 13 digits of the time that it was written, 16 bytes of version, then its data. Each key
-- has three arguments: the version to replace (empty for an absent row), the row's life in
-- milliseconds (empty for ever), and its version and data (empty for a read). The last argument is how
-- many bytes of rows the reply may hold.
--
-- The reply has, for each key, 1 if it was written, an error, the size of a large row for which there
-- was no room, or else what it holds. The time is last.
local time = redis.call('TIME')
local now = time[1] .. string.format('%03d', time[2] / 1000)
local replies = #KEYS > 0 and redis.call('MGET', unpack(KEYS)) or {}
local room = tonumber(ARGV[#ARGV])
local lasting, count, written = {}, 0, {}

for i = 1, #KEYS do
    local row, life, body = replies[i], ARGV[3 * i - 1], ARGV[3 * i]
    if body ~= '' and ARGV[3 * i - 2] == (row and string.sub(row, 14, 29) or '') then
        if life == '' then
            lasting[count + 1], lasting[count + 2], count = KEYS[i], now .. body, count + 2
            written[count / 2] = i
        else
            -- A script does not roll back, so a write that fails must not end it.
            local reply = redis.pcall('SET', KEYS[i], now .. body, 'PX', life)
            replies[i] = reply.err and reply or 1
        end
    elseif row and room <= 0 and #row > 4096 then
        replies[i] = #row
    elseif row then
        room = room - #row
    end
end

if count > 0 then
    -- MSET clears any expiry that the old rows had.
    local reply = redis.pcall('MSET', unpack(lasting))
    for _, i in ipairs(written) do
        replies[i] = reply.err and reply or 1
    end
end

replies[#KEYS + 1] = tonumber(now)
return replies
