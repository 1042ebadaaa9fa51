INSERT INTO {table} AS stored (key, version, written_at, expires_at, unsettled, data)
SELECT key, version, now, now + life, unsettled, data FROM op WHERE locked AND expected IS NULL
ON CONFLICT (key) DO NOTHING
RETURNING key
