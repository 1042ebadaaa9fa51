-- Replaces rows that this transaction has written, and so has locked already. If one is not as expected,
-- the cast fails the statement.
INSERT INTO {table} AS stored (key, version, written_at, expires_at, unsettled, data)
SELECT key, version, {now}, {now} + life, unsettled, data FROM ({asked}) AS op
WHERE coalesce(
    (SELECT true FROM {table} AS stored WHERE key = op.key AND version = op.expected),
    ('{gone} ' || position)::boolean
) AND {durable} IS DISTINCT FROM 'off'
{overwrite}
