-- Applies operations on distinct keys, and returns one row for each, in order. Every client library
-- can bind bytes, so the operations are packed into $1, and the arrays that describe them are text.
WITH asked AS (
    SELECT substring($1 FROM start + 1 FOR 32) AS key, lock, life, position,
        get_byte($1, start + 32) & 1 = 1 AS unsettled,
        CASE WHEN get_byte($1, start + 32) & 2 = 2 THEN substring($1 FROM start + 34 FOR 16) END AS expected,
        CASE WHEN size IS NOT NULL THEN substring($1 FROM start + 50 FOR 16) END AS version,
        substring($1 FROM start + 66 FOR size) AS data
    -- The subqueries hide the arrays' sizes. If the server knew them, it would replan each time.
    FROM unnest((SELECT convert_from($2, 'UTF8')::integer[]), (SELECT convert_from($3, 'UTF8')::integer[]),
                (SELECT convert_from($4, 'UTF8')::bigint[]), (SELECT convert_from($5, 'UTF8')::bigint[]))
        WITH ORDINALITY AS asked (start, size, lock, life, position)
), op AS MATERIALIZED (
    SELECT asked.*, (SELECT {now}) AS now, {patience} AS patience,
        met.version AS met_version, met.written_at AS met_at, met.data AS met_data,
        -- Only a write that may be made takes its lock, and it never waits for it: an open
        -- transaction that holds one key must not stall the batch. NULL means no such write.
        CASE WHEN asked.version IS NOT NULL AND met.version IS NULL
            THEN pg_try_advisory_xact_lock(asked.lock) IS NOT FALSE END AS locked
    FROM asked
    -- An update is nearly always made, so it is not worth a read first.
    LEFT JOIN LATERAL (
        SELECT * FROM {table} WHERE {reads} AND asked.expected IS NULL AND key = asked.key LIMIT 1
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
