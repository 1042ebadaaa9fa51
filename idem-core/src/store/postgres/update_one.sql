-- What apply.sql does for a lone update, without the set-up that a batch pays for once.
UPDATE {table}
SET version = $4, written_at = {now}, expires_at = {now} + $6, unsettled = $5, data = $7
WHERE key = $1 AND version = $3 AND (SELECT pg_try_advisory_xact_lock($2))
RETURNING {now}, {durable}
