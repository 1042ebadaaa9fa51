-- Reads one row on a caller's connection. It returns NULLs if there is none.
SELECT {now}, version, written_at, data FROM (SELECT) AS one LEFT JOIN {table} ON key = $1 WHERE {guard}
