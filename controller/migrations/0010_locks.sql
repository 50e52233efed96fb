-- A controller has several connections that write, and each has its own marker.
DROP TABLE commits;
CREATE TABLE commit_markers (
    controller TEXT NOT NULL REFERENCES controllers (id) ON DELETE CASCADE,
    writer     BIGINT NOT NULL,
    mark       TEXT NOT NULL,
    PRIMARY KEY (controller, writer)
);

-- Whether any version has `max_parallel`. A run keeps the version that it began with.
ALTER TABLE runbooks ADD COLUMN has_slots BIGINT NOT NULL DEFAULT 0;
UPDATE runbooks SET has_slots = 1 WHERE name IN (
    SELECT runbook FROM runbook_versions
    WHERE outline LIKE '%"max_parallel":%' AND outline NOT LIKE '%"max_parallel":null%'
);

CREATE INDEX runs_around_stops ON runs (node) WHERE kind IN ('drain', 'resume');
-- A whole value may be too long for an index.
CREATE INDEX node_labels_by_value ON node_labels (name, substr(value, 1, 200));
