-- Under WAL, anything less can lose the last commits in a power cut.
PRAGMA synchronous = FULL;
-- macOS syncs only to the drive's cache without these.
PRAGMA fullfsync = ON;
PRAGMA checkpoint_fullfsync = ON;
-- An erased value must not linger in a free page.
PRAGMA secure_delete = ON;
-- Keys are random, so a batch dirties a page for each. Rarer checkpoints copy each page less often.
PRAGMA wal_autocheckpoint = 4096;
-- 64 MiB, which holds the index of a million keys.
PRAGMA cache_size = -65536;
