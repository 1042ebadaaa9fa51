-- Applies operations on distinct keys, and returns one row for each, in order.
WITH op AS MATERIALIZED (
    SELECT op.*, (SELECT {now}) AS now,
           met.version AS met_version, met.written_at AS met_at, met.data AS met_data,
           -- Only a write that may be made takes the lock, and it never waits for it: an open
           -- transaction that holds one key must not stall the batch. NULL means no such write.
           CASE WHEN op.version IS NOT NULL AND met.version IS NULL
                THEN pg_try_advisory_xact_lock(op.lock) END AS locked
    -- The subqueries hide the arrays' sizes. Knowing them, the server would plan afresh each time.
    FROM unnest((SELECT $1::bytea[]), (SELECT $2::bigint[]), (SELECT $3::bytea[]), (SELECT $4::bytea[]),
                (SELECT $5::boolean[]), (SELECT $6::bigint[]), (SELECT $7::bytea[]))
         WITH ORDINALITY AS op (key, lock, expected, version, unsettled, life, data, position)
    -- An update is nearly always made, so it is not worth a read first.
    LEFT JOIN LATERAL (SELECT * FROM {table} WHERE key = op.key AND op.expected IS NULL LIMIT 1) AS met ON true
    WHERE {guard}
), inserted AS (
    INSERT INTO {table} (key, version, written_at, expires_at, unsettled, data)
    SELECT key, version, now, now + life, unsettled, data
    FROM op WHERE locked AND expected IS NULL
    ON CONFLICT (key) DO NOTHING
    RETURNING key
), updated AS (
    UPDATE {table} AS stored
    SET version = op.version, written_at = op.now, expires_at = op.now + op.life,
        unsettled = op.unsettled, data = op.data
    -- Nor does an update wait for a row that someone has locked.
    FROM op, LATERAL (
        SELECT ctid FROM {table} WHERE op.locked AND key = op.key AND version = op.expected
        FOR NO KEY UPDATE SKIP LOCKED
    ) AS unlocked
    WHERE stored.ctid = unlocked.ctid
    RETURNING stored.key
)
SELECT now, met_version, met_at,
       -- Once the reply is full, a large row gives only its size.
       CASE WHEN octet_length(met_data) <= {small_row}
              OR sum(octet_length(met_data)) OVER (ORDER BY position) - octet_length(met_data) < {reply_bytes}
            THEN met_data END,
       octet_length(met_data), locked, locked IS TRUE AND key IN (TABLE inserted UNION ALL TABLE updated),
       {durable}
FROM op ORDER BY position
