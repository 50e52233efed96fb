//! A reason not to apply a plan.

use lastrites_model::api::{Key, Node, Problem};

/// How many nodes a message names before it only counts them.
const NAMED_AT_MOST: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal<'f> {
    /// In the gate's terms.
    pub problem: Problem,
    pub(super) kind: Kind,
    pub(super) nodes: Vec<&'f Node>,
    pub(super) hook: Option<Key>,
}

/// Decides what becomes of a refusal where there is no gate, and so none of its flags.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It is about the gate's own flags, key or teardowns.
    GateOnly,
    /// Something with no guard may be a node's host.
    Doubt,
    /// The plan does not show whether a guard or a hook should run.
    Undecided,
    /// A guard's host is not in the state, or is reported deleted with no proof.
    Missing,
    /// Hosts of a group go.
    Group,
    /// Its hint holds with and without the gate.
    Configuration,
}

impl<'f> Refusal<'f> {
    pub(super) fn new(kind: Kind, problem: Problem, nodes: impl IntoIterator<Item = &'f Node>) -> Self {
        Self { problem, kind, nodes: nodes.into_iter().collect(), hook: None }
    }
}

pub fn listed(nodes: &[&Node]) -> String {
    let named: Vec<_> = nodes.iter().take(NAMED_AT_MOST).map(|node| node.node_ref().to_string()).collect();
    match nodes.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
