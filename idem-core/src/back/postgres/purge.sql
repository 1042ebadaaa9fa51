-- FOR UPDATE tests each row again once it is locked, so a key reserved afresh survives.
DELETE FROM {table} WHERE key = ANY (ARRAY (
    SELECT key FROM {table} WHERE expires_at <= {now} AND {guard}
    ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
))
RETURNING true
