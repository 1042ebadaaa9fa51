-- Unlike UPDATE, this finds its rows by the index even if it was planned while the table was small.
INSERT INTO {table} AS stored (key, version, written_at, expires_at, unsettled, data)
SELECT key, version, now, now + life, unsettled, data
-- An update does not wait for a row that someone has locked.
FROM op, LATERAL (
    SELECT FROM {table} AS stored
    WHERE op.locked AND op.expected IS NOT NULL AND key = op.key AND version = op.expected
    FOR NO KEY UPDATE SKIP LOCKED
) AS unlocked
{overwrite}
RETURNING key
