-- What apply.sql does for a lone update, without the set-up that a batch pays for once. Like
-- insert_one.sql it returns a row of NULLs if it wrote, and otherwise nothing.
UPDATE {table}
SET version = $3, written_at = {now}, expires_at = {now} + $5, unsettled = $4, data = $6
WHERE key = $1 AND version = $7 AND (SELECT pg_try_advisory_xact_lock($2))
RETURNING {now}, NULL::bytea, NULL::bigint, NULL::bytea, {durable}
