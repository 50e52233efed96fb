//! What a transaction locks. `docs/architecture.md` lists the invariants that rest on each lock.
//!
//! On PostgreSQL, a batch takes all of its locks before it reads, and always in this order: the fleet, runbooks by
//! name, nodes by id, and at its commit the audit trail. So batches cannot deadlock. SQLite has only one lock.

use lastrites_model::NodeId;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Lock {
    /// Excludes every other transaction.
    Fleet,
    /// Excludes other joins. For adding a node that has nothing in common with any other.
    Joins,
    /// One node with its runs, output and alerts, and the `max_parallel` slots of its runbooks.
    Node(NodeId),
    /// Only the fleet lock in shared mode, which the two above include.
    Shared,
}

impl Lock {
    pub(crate) fn on(node: &NodeId) -> Self {
        Self::Node(node.clone())
    }

    pub(super) fn node(&self) -> Option<&NodeId> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}
