-- Applies operations on distinct keys, and returns one row for each, in order. The table always has
-- an alias, because its own name could be one of the others here.
WITH asked AS ({asked}), op AS MATERIALIZED (
    SELECT asked.*, (SELECT {now}) AS now, {patience} AS patience,
        met.version AS met_version, met.written_at AS met_at, met.data AS met_data,
        -- Only a write that may be made takes its lock, and it never waits for it: an open
        -- transaction that holds one key must not stall the batch. NULL means no such write.
        CASE WHEN asked.version IS NOT NULL AND met.version IS NULL
            THEN pg_try_advisory_xact_lock(asked.lock) IS NOT FALSE END AS locked
    FROM asked
    -- An update is nearly always made, so it is not worth a read first.
    LEFT JOIN LATERAL (
        SELECT * FROM {table} AS stored
        WHERE {reads} AND asked.expected IS NULL AND key = asked.key LIMIT 1
    ) AS met ON true
    WHERE {guard}
), inserted AS ({insert}), updated AS ({update})
SELECT now, met_version, met_at,
    -- Once the reply is full, a large row gives only its size.
    CASE WHEN octet_length(met_data) <= {small_row}
        OR sum(octet_length(met_data)) OVER (ORDER BY position) - octet_length(met_data) < {reply_bytes}
        THEN met_data END,
    octet_length(met_data)::bigint,
    -- NULL for no write, 0 if its key is locked, 1 if it was not made, and 2 if it was.
    CASE WHEN locked THEN 1 + (key IN (TABLE inserted UNION ALL TABLE updated))::integer
        ELSE locked::integer END::bigint,
    {durable}
FROM op ORDER BY position
