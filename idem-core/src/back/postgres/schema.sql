CREATE TABLE {schema}"{name}" (
    key        bytea PRIMARY KEY,
    version    bytea NOT NULL,
    written_at bigint NOT NULL,
    expires_at bigint,
    unsettled  boolean NOT NULL,
    data       bytea NOT NULL
);
CREATE INDEX "{name}_unsettled" ON {schema}"{name}" (key) WHERE unsettled;
CREATE INDEX "{name}_expiry" ON {schema}"{name}" (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE {schema}"{name}_meta" (format integer NOT NULL, id uuid NOT NULL);
INSERT INTO {schema}"{name}_meta" VALUES (1, gen_random_uuid());
