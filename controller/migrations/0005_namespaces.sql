-- `default` has no row until its grants change. A deleted namespace keeps its row, since its history stays.
CREATE TABLE namespaces (
    name          TEXT PRIMARY KEY,
    allow_scripts BIGINT NOT NULL,
    connections   TEXT NOT NULL, -- JSON
    deleted_by    TEXT
);

-- Outside `default`, the name of a key, a secret or a runbook is stored as NAMESPACE/NAME, also where another
-- table refers to it. So the existing keys and references keep names unique within a namespace.
ALTER TABLE api_keys ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
ALTER TABLE api_keys ADD COLUMN other_namespaces TEXT NOT NULL DEFAULT '[]'; -- JSON
ALTER TABLE audit ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
ALTER TABLE secrets ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
ALTER TABLE runbooks ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
ALTER TABLE tokens ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
ALTER TABLE nodes ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
ALTER TABLE runs ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';

DROP INDEX tokens_by_age;
DROP INDEX nodes_by_age;
DROP INDEX runs_by_age;
CREATE INDEX tokens_by_age ON tokens (namespace, created_at, id);
CREATE INDEX nodes_by_age ON nodes (namespace, joined_at, id);
CREATE INDEX runs_by_age ON runs (namespace, created_at, id);
CREATE INDEX audit_by_age ON audit (namespace, at, id);

-- The earlier version that a rollback restored.
ALTER TABLE runbook_versions ADD COLUMN rollback_to BIGINT;

-- JSON: the node's drain, as `record` and the node's runs imply it.
ALTER TABLE ledgers ADD COLUMN drain TEXT;
