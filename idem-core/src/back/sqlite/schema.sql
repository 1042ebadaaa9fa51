CREATE TABLE idem_records (
    key        BLOB NOT NULL PRIMARY KEY,
    version    BLOB NOT NULL,
    written_at INTEGER NOT NULL,
    expires_at INTEGER,
    unsettled  INTEGER NOT NULL,
    data       BLOB NOT NULL
);
CREATE INDEX idem_records_unsettled ON idem_records (key) WHERE unsettled;
CREATE INDEX idem_records_expiry ON idem_records (expires_at) WHERE expires_at IS NOT NULL;

-- Not PRAGMA user_version, because the file may be the application's own.
CREATE TABLE idem_records_meta (format INTEGER NOT NULL);
INSERT INTO idem_records_meta VALUES (1);
