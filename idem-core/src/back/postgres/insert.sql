-- Inserts one row on a caller's connection. It returns the row that it met, or NULLs if it wrote, or
-- nothing if something was in the way.
WITH met AS MATERIALIZED (
    SELECT version, written_at, data FROM {table} WHERE key = $1 AND {guard}
), inserted AS (
    INSERT INTO {table} (key, version, written_at, expires_at, unsettled, data)
    SELECT $1, $3, {now}, {now} + $5::bigint, $4::bigint <> 0, $6
    WHERE CASE WHEN EXISTS (TABLE met) OR {guard} IS NOT TRUE THEN false ELSE pg_try_advisory_xact_lock($2) END
    ON CONFLICT (key) DO NOTHING
    RETURNING {durable}
)
SELECT {now}, version, written_at, data FROM met
UNION ALL SELECT {now}, NULL, NULL, NULL FROM inserted
