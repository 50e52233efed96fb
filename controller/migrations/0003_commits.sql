-- A random mark that each controller last committed. By it, one that never got the answer to a COMMIT
-- learns whether it took effect. The health check writes it too.
CREATE TABLE commits (
    controller TEXT PRIMARY KEY REFERENCES controllers (id) ON DELETE CASCADE,
    mark       TEXT NOT NULL
);
