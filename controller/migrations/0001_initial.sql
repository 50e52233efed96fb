-- Plain SQL that SQLite and PostgreSQL both accept. Times are milliseconds since the Unix epoch,
-- flags are 0 or 1, and columns marked JSON hold the serde form of a type in the model.

-- One row.
CREATE TABLE fleet (
    id          TEXT PRIMARY KEY,
    -- By these, a controller with other keys knows that the database is not its own.
    ca_hash     BYTEA NOT NULL,
    seal_hash   BYTEA NOT NULL,
    host_keys   TEXT NOT NULL, -- JSON: those that agents were last told to trust
    restored_at BIGINT -- until somebody confirms it
);

CREATE TABLE controllers (
    id          TEXT PRIMARY KEY,
    seat        TEXT NOT NULL, -- the boot and the folder whose lock it holds
    lease_until BIGINT NOT NULL
);

CREATE TABLE api_keys (
    name       TEXT PRIMARY KEY,
    hash       BYTEA NOT NULL UNIQUE,
    role       TEXT NOT NULL,
    selector   TEXT NOT NULL, -- JSON
    expires_at BIGINT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    revoked_by TEXT
);

CREATE TABLE audit (
    at      BIGINT NOT NULL,
    id      TEXT NOT NULL,
    actor   TEXT NOT NULL,
    address TEXT,
    node    TEXT,
    refused BIGINT NOT NULL,
    what    TEXT NOT NULL,
    PRIMARY KEY (at, id)
);
CREATE INDEX audit_by_node ON audit (node, at, id) WHERE node IS NOT NULL;

CREATE TABLE secrets (
    name   TEXT PRIMARY KEY,
    sealed BYTEA NOT NULL, -- a nonce, then ChaCha20-Poly1305 with the name as associated data
    set_at BIGINT NOT NULL,
    set_by TEXT NOT NULL
);

-- A deleted runbook keeps its row, since nodes keep its last version.
CREATE TABLE runbooks (
    name       TEXT PRIMARY KEY,
    version    BIGINT NOT NULL,
    deleted_by TEXT
);

CREATE TABLE runbook_versions (
    runbook TEXT NOT NULL REFERENCES runbooks (name),
    version BIGINT NOT NULL,
    set_at  BIGINT NOT NULL,
    set_by  TEXT NOT NULL,
    outline TEXT NOT NULL, -- JSON
    vars    TEXT NOT NULL, -- JSON
    source  TEXT NOT NULL, -- JSON
    PRIMARY KEY (runbook, version)
);

CREATE TABLE step_bodies (
    runbook TEXT NOT NULL,
    version BIGINT NOT NULL,
    step    TEXT NOT NULL,
    body    BYTEA NOT NULL, -- as it travels to the agent
    PRIMARY KEY (runbook, version, step),
    FOREIGN KEY (runbook, version) REFERENCES runbook_versions (runbook, version)
);

CREATE TABLE tokens (
    id           TEXT PRIMARY KEY,
    hash         BYTEA NOT NULL,
    runbook      TEXT NOT NULL REFERENCES runbooks (name),
    labels       TEXT NOT NULL, -- JSON
    name_pattern TEXT,
    uses         BIGINT,
    used         BIGINT NOT NULL,
    expires_at   BIGINT,
    created_at   BIGINT NOT NULL,
    created_by   TEXT NOT NULL,
    revoked_by   TEXT
);
CREATE INDEX tokens_by_age ON tokens (created_at, id);

-- Who a node is. A forgotten node keeps its row, which is what shuts its key out.
CREATE TABLE nodes (
    id             TEXT PRIMARY KEY,
    public_key     BYTEA NOT NULL UNIQUE,
    name           TEXT NOT NULL,
    instance_id    TEXT NOT NULL,
    cloud          TEXT NOT NULL, -- empty if the node named none
    token          TEXT NOT NULL REFERENCES tokens (id),
    joined_at      BIGINT NOT NULL,
    runbook        TEXT NOT NULL REFERENCES runbooks (name),
    conflicts_with TEXT REFERENCES nodes (id) DEFERRABLE INITIALLY DEFERRED,
    forgotten      BIGINT NOT NULL,
    promoted       TEXT REFERENCES nodes (id) DEFERRABLE INITIALLY DEFERRED, -- the claimant that took its place
    bound_as       TEXT, -- the word by which a guard or a hook last named it
    host_resource  TEXT, -- the id of the Terraform resource that is its host
    changed_by     TEXT NOT NULL,
    agent_release  TEXT NOT NULL,
    host           TEXT NOT NULL, -- JSON
    labels         TEXT NOT NULL, -- JSON
    vars           TEXT NOT NULL  -- JSON
);
CREATE INDEX nodes_by_name ON nodes (name, joined_at);
CREATE INDEX nodes_by_instance ON nodes (instance_id);
CREATE INDEX nodes_by_age ON nodes (joined_at, id);
CREATE INDEX nodes_by_runbook ON nodes (runbook);
CREATE INDEX nodes_in_conflict ON nodes (conflicts_with) WHERE conflicts_with IS NOT NULL;

-- An index of nodes.labels, for selectors.
CREATE TABLE node_labels (
    node  TEXT NOT NULL REFERENCES nodes (id),
    name  TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (node, name)
);

-- What is happening to a node. Each transition swaps `version`, and writes the node's runs with it.
CREATE TABLE ledgers (
    node            TEXT PRIMARY KEY REFERENCES nodes (id),
    version         BIGINT NOT NULL,
    state           TEXT NOT NULL,
    teardown        TEXT,
    link            TEXT,
    link_controller TEXT,
    link_changed_at BIGINT NOT NULL,
    redial_by       BIGINT,
    due_at          BIGINT,
    -- A second link with the node's key raises the first; the link's owner raises the second.
    challenges      BIGINT NOT NULL,
    answered        BIGINT NOT NULL,
    changed_by      TEXT NOT NULL,
    record          TEXT NOT NULL -- JSON
);
CREATE INDEX ledgers_by_controller ON ledgers (link_controller) WHERE link_controller IS NOT NULL;
CREATE INDEX ledgers_by_due ON ledgers (due_at) WHERE due_at IS NOT NULL;

-- `record` is the run. The other columns repeat parts of it, to be searched by.
CREATE TABLE runs (
    id           TEXT PRIMARY KEY,
    node         TEXT NOT NULL REFERENCES nodes (id),
    kind         TEXT NOT NULL,
    task_key     TEXT,
    runbook      TEXT NOT NULL,
    state        TEXT NOT NULL,
    is_open      BIGINT NOT NULL,
    place        TEXT, -- under max_parallel: wanted, held or broken
    created_at   BIGINT NOT NULL,
    changed_at   BIGINT NOT NULL,
    output_after BIGINT NOT NULL, -- the last output from before its latest pass
    record       TEXT NOT NULL -- JSON
);
CREATE UNIQUE INDEX runs_by_key ON runs (node, task_key) WHERE task_key IS NOT NULL;
CREATE INDEX runs_by_node ON runs (node, created_at, id);
CREATE INDEX runs_by_age ON runs (created_at, id);
CREATE INDEX runs_open ON runs (node) WHERE is_open = 1;
CREATE INDEX runs_by_place ON runs (runbook, place, created_at) WHERE place IS NOT NULL;

CREATE TABLE output (
    run         TEXT NOT NULL REFERENCES runs (id),
    seq         BIGINT NOT NULL,
    -- The attempt's own id. Its run is another one if the attempt was adopted from a journal.
    attempt_run TEXT NOT NULL,
    step        TEXT NOT NULL,
    attempt     BIGINT NOT NULL,
    end_offset  BIGINT NOT NULL,
    data        BYTEA NOT NULL,
    PRIMARY KEY (run, seq)
);
CREATE INDEX output_by_attempt ON output (run, attempt_run, step, attempt, end_offset);

-- What a built-in has learnt in one try of a step, for its later tries.
CREATE TABLE step_notes (
    run  TEXT NOT NULL REFERENCES runs (id),
    step TEXT NOT NULL,
    note TEXT NOT NULL,
    PRIMARY KEY (run, step)
);
