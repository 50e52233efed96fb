-- The node whose state folder this one joined from, until that node shows itself to be another host.
ALTER TABLE nodes ADD COLUMN may_be TEXT;
-- Such a host has dialled from this node's state folder, and its token was spent.
ALTER TABLE nodes ADD COLUMN doubted BIGINT NOT NULL DEFAULT 0;
CREATE INDEX nodes_in_doubt ON nodes (may_be) WHERE may_be IS NOT NULL;

-- From here on due_at, redial_by and lease_until are by the fleet's monotonic clock, and redial_by is
-- cleared when its time is up.
UPDATE ledgers SET redial_by = NULL WHERE state = 'torn-down';
UPDATE ledgers SET due_at = redial_by WHERE due_at IS NULL;

-- That clock and the database's own, at the controller's last renewal. Others set theirs by these.
ALTER TABLE controllers ADD COLUMN monotonic_at BIGINT;
ALTER TABLE controllers ADD COLUMN wall_at BIGINT;
