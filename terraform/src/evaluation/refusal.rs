//! A reason not to apply a plan.

use lastrites_model::api::{Key, Node, Problem};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal<'f> {
    /// The hint names the gate's flags.
    pub problem: Problem,
    pub(super) kind: RefusalKind,
    pub(super) nodes: Vec<&'f Node>,
    /// The `id` of the hook or the `lastrites_group` that is refused.
    pub(super) hook: Option<Key>,
    /// The `id` of a host whose node is in another namespace.
    pub(super) host_id: Option<String>,
}

/// Decides how the provider reports a refusal, because the gate's flags are not available there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RefusalKind {
    /// The refusal is about the gate's own flags, API key or teardowns.
    GateOnly,
    /// A resource with no guard may be a node's host.
    PossibleHost,
    /// The plan does not show whether a guard or a hook should run.
    Undecided,
    /// The plan does not show whether the Auto Scaling group of a `lastrites_group` is destroyed.
    UnknownGroup,
    /// A guard's host is not in the state, or is reported as deleted without proof.
    HostMissing,
    /// A host that has no guard matches a node in another namespace.
    OtherNamespace,
    /// A scaling group loses hosts.
    Group,
    /// The hint applies both with and without the gate.
    Configuration,
}

impl<'f> Refusal<'f> {
    pub(super) fn new(kind: RefusalKind, problem: Problem, nodes: impl IntoIterator<Item = &'f Node>) -> Self {
        Self { problem, kind, nodes: nodes.into_iter().collect(), hook: None, host_id: None }
    }
}
