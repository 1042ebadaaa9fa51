-- The first $3 rows from key $1 to key $2, ending with the row that reaches $4 bytes.
SELECT {now}, version, written_at, data, key
FROM (
    SELECT *, sum(octet_length(data)) OVER (ORDER BY key) - octet_length(data) AS bytes_before
    FROM (SELECT * FROM {table} WHERE {guard} AND key BETWEEN $1 AND $2 ORDER BY key LIMIT $3) AS page
) AS sized
WHERE bytes_before < $4
ORDER BY key
