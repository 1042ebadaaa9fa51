-- Moving a row between pages can leave a copy in a page's unused space, which `secure_delete` does
-- not clear. Emptying the table frees, and so zeroes, every page. VACUUM would do too, but it would
-- rewrite the application's tables as well.
CREATE TEMP TABLE idem_kept AS SELECT rowid AS position, * FROM idem_records;
DELETE FROM idem_records;
INSERT INTO idem_records (rowid, key, version, written_at, expires_at, unsettled, data)
    SELECT * FROM idem_kept;
DROP TABLE idem_kept;
