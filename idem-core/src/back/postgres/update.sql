-- Updates one row on a caller's connection. It returns NULLs if it wrote, and otherwise nothing.
UPDATE {table}
SET version = $3, written_at = {now}, expires_at = {now} + $5::bigint, unsettled = $4::bigint <> 0, data = $6
WHERE ctid = (
    SELECT ctid FROM {table} WHERE key = $1 AND version = $7 AND (SELECT pg_try_advisory_xact_lock($2))
    FOR NO KEY UPDATE SKIP LOCKED
)
RETURNING {now}, NULL::bytea, NULL::bigint, NULL::bytea, {durable}
