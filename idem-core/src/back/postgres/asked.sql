-- The operations of a statement. Every client library can bind bytes, so they are packed into $1, and
-- the arrays that describe them are text.
SELECT substring($1 FROM start + 1 FOR 32) AS key, lock, life, position,
    get_byte($1, start + 32) & 1 = 1 AS unsettled,
    CASE WHEN get_byte($1, start + 32) & 2 = 2 THEN substring($1 FROM start + 34 FOR 16) END AS expected,
    CASE WHEN size IS NOT NULL THEN substring($1 FROM start + 50 FOR 16) END AS version,
    substring($1 FROM start + 66 FOR size) AS data
-- The subqueries hide the arrays' sizes. If the server knew them, it would replan each time.
FROM unnest((SELECT convert_from($2, 'UTF8')::integer[]), (SELECT convert_from($3, 'UTF8')::integer[]),
            (SELECT convert_from($4, 'UTF8')::bigint[]), (SELECT convert_from($5, 'UTF8')::bigint[]))
    WITH ORDINALITY AS asked (start, size, lock, life, position)
