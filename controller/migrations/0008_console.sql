-- The console's sessions, and the links that start one.
CREATE TABLE sessions (
    hash       BYTEA PRIMARY KEY,
    kind       TEXT NOT NULL, -- cookie or link
    key_hash   BYTEA NOT NULL, -- not the key's name, which a later key may have
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_key ON sessions (key_hash, kind, expires_at);

-- The forms that have made their change. A row is needed until its session ends.
CREATE TABLE submissions (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);
CREATE INDEX submissions_by_expiry ON submissions (expires_at);

CREATE INDEX runs_without_checks ON runs (namespace, created_at, id, kind, state)
    WHERE kind NOT IN ('rehearsal', 'readiness-check');
CREATE INDEX runs_that_are_checks ON runs (namespace, kind, created_at, id, state)
    WHERE kind IN ('rehearsal', 'readiness-check');
