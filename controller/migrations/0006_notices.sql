-- `record` is the notice. The other columns repeat parts of it, to be searched by.
CREATE TABLE notices (
    id         TEXT PRIMARY KEY,
    namespace  TEXT NOT NULL,
    event      TEXT NOT NULL, -- the same for duplicates of a notice
    source     TEXT NOT NULL,
    instance   TEXT NOT NULL,
    state      TEXT NOT NULL,
    is_open    BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL -- JSON
);
CREATE UNIQUE INDEX notices_by_event ON notices (namespace, source, event);
CREATE INDEX notices_by_age ON notices (namespace, created_at, id);
CREATE INDEX notices_open ON notices (instance) WHERE is_open = 1;

-- `groups` is a keyword.
CREATE TABLE scaling_groups (
    name      TEXT PRIMARY KEY, -- NAMESPACE/NAME outside `default`
    namespace TEXT NOT NULL,
    record    TEXT NOT NULL -- JSON
);

ALTER TABLE nodes ADD COLUMN cloud_group TEXT;
