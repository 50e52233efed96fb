-- Each node's last rehearsal that reached the node.
CREATE TABLE last_rehearsals (
    node     TEXT PRIMARY KEY REFERENCES nodes (id),
    run      TEXT NOT NULL,
    runbook  TEXT NOT NULL,
    version  BIGINT NOT NULL,
    ended_at BIGINT NOT NULL,
    failure  TEXT
);

CREATE TABLE rolls (
    name      TEXT PRIMARY KEY, -- the state's lineage, as NAMESPACE/LINEAGE outside `default`
    namespace TEXT NOT NULL,
    record    TEXT NOT NULL -- JSON
);

-- An alert is deleted once its resolution has become a notification.
CREATE TABLE alerts (
    id          TEXT PRIMARY KEY,
    kind        TEXT NOT NULL,
    node        TEXT,
    incident    TEXT, -- the notification that announced it
    is_resolved BIGINT NOT NULL,
    changed_at  BIGINT NOT NULL,
    record      TEXT NOT NULL -- JSON
);
CREATE INDEX alerts_by_node ON alerts (node);
CREATE INDEX alerts_by_incident ON alerts (incident);

-- The notifications that a receiver has not accepted yet, in the order of `seq`.
CREATE TABLE deliveries (
    receiver TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due_at   BIGINT NOT NULL,
    error    TEXT,
    record   TEXT NOT NULL, -- JSON
    PRIMARY KEY (receiver, seq)
);
