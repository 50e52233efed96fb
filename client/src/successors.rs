//! Protects a successor: a later node with the same name or instance id as an earlier one. A command that is
//! repeated for the earlier node must not reach the successor by accident.

use std::collections::BTreeSet;

use lastrites_model::api::{Node, Problem, Resolved};

use crate::{Client, NodeIdentifier, Target, short_list};

/// Why a person must confirm a teardown before it starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confirmation {
    /// A selector chose the nodes, and it may match more of them than the caller expects.
    Selector,
    /// An identifier matches a successor, and the caller may mean the earlier node.
    Successor,
}

impl Confirmation {
    /// Returns None if a teardown of `targets` needs no confirmation.
    pub fn required_for(targets: &[Target], by_selector: bool) -> Option<Self> {
        if by_selector && targets.iter().any(|target| target.found.is_ok()) {
            return Some(Self::Selector);
        }
        targets.iter().any(|target| target.successor().is_some()).then_some(Self::Successor)
    }
}

impl Target {
    /// The node and its predecessors, if the identifier also matched an earlier node.
    pub fn successor(&self) -> Option<&Resolved> {
        self.found.as_ref().ok().filter(|found| !found.predecessors.is_empty())
    }
}

impl Client {
    /// Like [`Self::resolve`], but fails if the identifier also matches an earlier node, even a forgotten one.
    /// Use this before forgetting or reviving a node.
    pub async fn resolve_unless_successor(&self, identifier: &NodeIdentifier) -> Result<Node, Problem> {
        let Resolved { node, predecessors, forgotten } = self.resolve(identifier).await?;
        let earlier: BTreeSet<_> = predecessors.into_iter().chain(forgotten).collect();
        if earlier.is_empty() {
            return Ok(node);
        }
        let earlier = short_list(earlier.iter().map(ToString::to_string));
        Err(Problem::invalid(format!("that identifier now matches {}, which replaced {earlier}", node.node_ref()))
            .hint("Nothing was changed. Give the id of the node that you mean."))
    }
}
