//! Resolves identifiers and selectors to nodes, and decides when finding no node is acceptable.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use lastrites_model::api::{Code, HostIdentifiers, Node, NodeState, Problem, Resolved};
use lastrites_model::{NodeId, Time, printable, shell_word};

use crate::batch::CONCURRENCY;
use crate::naming::join_labels;
use crate::retry::RetryPolicy;
use crate::{Client, NodeIdentifier, Outcome, Selector};

/// A node that the caller named, or an identifier that matches no node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// The identifier that the caller gave, or the id of a node that a selector matched.
    pub identifier: String,
    pub found: Result<Resolved, Problem>,
}

/// Decides which of a selector's matches are skipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Includes torn-down nodes, so that repeating the request succeeds.
    Teardown,
    /// Includes a torn-down node only if it is still connected.
    Restart,
    /// Skips torn-down nodes.
    Rehearsal,
    /// For a drain or a resume. Skips torn-down nodes.
    Maintenance,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub nodes: Vec<Node>,
    pub skipped_torn_down: Vec<Node>,
}

impl Target {
    /// Whether the identifier matches no node.
    pub fn is_unknown(&self) -> bool {
        self.found.as_ref().is_err_and(|problem| problem.code == Code::UnknownNode)
    }

    /// The outcome of a target on which no run can be requested. None if the target has a node.
    ///
    /// With `missing_ok`, an unknown node counts as done: see [`Client::check_missing_ok`].
    pub fn unresolved_outcome(&self, missing_ok: bool) -> Option<Outcome> {
        let problem = self.found.as_ref().err()?;
        let is_allowed = missing_ok && self.is_unknown();
        Some(Outcome { run: None, error: (!is_allowed).then(|| problem.clone()) })
    }
}

impl From<Node> for Target {
    fn from(node: Node) -> Self {
        Self {
            identifier: node.id.to_string(),
            found: Ok(Resolved { node, predecessors: Vec::new(), forgotten: Vec::new() }),
        }
    }
}

impl Client {
    /// Returns one target for each node, in the order given. An identifier that matches no node is also a target.
    /// An ambiguous identifier fails the whole call, so that nothing is started.
    pub async fn resolve_all(
        &self,
        identifiers: &[NodeIdentifier],
        wait: Option<Duration>,
    ) -> Result<Vec<Target>, Problem> {
        let retry = &RetryPolicy::new(self, wait);
        let resolve = |identifier| async move {
            match retry.run(|| self.resolve(identifier)).await {
                Err(problem) if !matches!(problem.code, Code::UnknownNode | Code::Conflict) => Err(problem),
                found => Ok(Target { identifier: identifier.to_string(), found }),
            }
        };
        let lookups: Vec<_> = identifiers.iter().map(resolve).collect();
        Ok(deduplicate(stream::iter(lookups).buffered(CONCURRENCY).try_collect().await?))
    }

    pub async fn select(&self, selector: &Selector, purpose: Purpose) -> Result<Selection, Problem> {
        let retry = RetryPolicy::new(self, None);
        // Refuse the selector if some of its matches may be invisible, after a restore or to this API key. The
        // caller would wrongly count those nodes as done.
        let controller = retry.run(|| self.controller()).await?;
        if purpose != Purpose::Rehearsal {
            refuse_if_restored("--selector", controller.restored_at)?;
        }
        if !selector.requires(&controller.selector) {
            let key_selector = printable(&join_labels(&controller.selector, ",")).into_owned();
            let message =
                format!("the API key sees only the nodes with {key_selector}, and the selector may match others");
            return Err(
                Problem::new(Code::Forbidden, message).hint(format!("Add --selector {}.", shell_word(&key_selector)))
            );
        }
        Ok(Selection::new(retry.run(|| self.nodes(Some(selector))).await?, selector, purpose))
    }

    /// Call this before counting unknown nodes as done. It fails if an unknown node may still be alive: while
    /// a restore is unconfirmed, or if its id is that of a node in another namespace.
    pub async fn check_missing_ok(&self, targets: &[Target]) -> Result<(), Problem> {
        if !targets.iter().any(Target::is_unknown) {
            return Ok(());
        }
        let retry = RetryPolicy::new(self, None);
        let controller = retry.run(|| self.controller()).await?;
        refuse_if_restored("--missing-ok", controller.restored_at)?;
        let unknown: Vec<_> = targets.iter().filter(|it| it.is_unknown() && controller.has_other_namespaces).collect();
        let by_id = |target: &&Target| HostIdentifiers { ids: vec![target.identifier.clone()], ..Default::default() };
        let hosts: Vec<_> = unknown.iter().map(by_id).collect();
        let Some(located) = retry.run(|| self.locate(&hosts)).await?.into_iter().next() else { return Ok(()) };
        let identifier = printable(&unknown[located.index].identifier);
        let message = format!("{identifier} is not missing: it is a node outside namespace {}", controller.namespace);
        Err(Problem::new(Code::Forbidden, message).hint(match located.namespace {
            Some(namespace) => format!("Nothing was started. Add `--namespace {namespace}`."),
            None => "Nothing was started. Use a key for that node's namespace.".to_owned(),
        }))
    }
}

fn refuse_if_restored(flag: &str, restored_at: Option<Time>) -> Result<(), Problem> {
    let Some(at) = restored_at else { return Ok(()) };
    Err(Problem::invalid(format!("{flag} is refused, since the controller was restored from a backup at {at}")).hint(
        "Nodes that joined after the backup are unknown until they connect. Once they have all connected, run \
         `lastrites confirm-restore`.",
    ))
}

impl Selection {
    /// Fails if no node was selected, because a mistyped label must not look like a finished teardown.
    pub fn require_match(&self, selector: &Selector) -> Result<(), Problem> {
        if !self.nodes.is_empty() {
            return Ok(());
        }
        let selector = selector.to_string();
        let message = format!("no node matches {}", printable(&selector));
        Err(if self.skipped_torn_down.is_empty() {
            Problem::new(Code::UnknownNode, message).hint("`lastrites node list` shows each node's labels.")
        } else {
            Problem::new(Code::UnknownNode, message + ", except the torn-down nodes that were skipped")
                .hint(format!("See `lastrites node list --selector {}`.", shell_word(&selector)))
        })
    }

    fn new(mut nodes: Vec<Node>, selector: &Selector, purpose: Purpose) -> Self {
        // The controller has already filtered the nodes, unless a proxy dropped the query.
        nodes.retain(|node| selector.matches(node));
        nodes.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        nodes.dedup_by(|a, b| a.id == b.id);
        let mut selection = Self::default();
        for node in nodes {
            match (node.state, purpose) {
                (NodeState::TornDown, Purpose::Rehearsal | Purpose::Maintenance) => {
                    selection.skipped_torn_down.push(node)
                }
                (NodeState::TornDown, Purpose::Restart) if !node.connected => selection.skipped_torn_down.push(node),
                // A node in conflict or in an unrecognized state is included, and the controller decides.
                // Skipping the node would report it as done.
                (
                    NodeState::InService
                    | NodeState::TearingDown
                    | NodeState::TornDown
                    | NodeState::Conflict
                    | NodeState::Unrecognized(_),
                    _,
                ) => selection.nodes.push(node),
            }
        }
        selection
    }
}

/// Keeps the first identifier for each node. If any identifier of the node had predecessors, they are kept.
fn deduplicate(targets: Vec<Target>) -> Vec<Target> {
    let mut kept = Vec::<Target>::new();
    let mut indexes = HashMap::<Result<NodeId, String>, usize>::new();
    for target in targets {
        let identity = target.found.as_ref().map(|found| found.node.id.clone()).map_err(|_| target.identifier.clone());
        let index = *indexes.entry(identity).or_insert(kept.len());
        match (kept.get_mut(index), &target.found) {
            (None, _) => kept.push(target),
            (Some(Target { found: Ok(first), .. }), Ok(again)) if first.predecessors.is_empty() => {
                first.predecessors.clone_from(&again.predecessors);
            }
            (Some(_), _) => {}
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(number: u8, state: &str, connected: bool, role: &str) -> Node {
        let node = json!({
            "id": format!("node-{number:016x}"), "name": format!("n{number}"), "instance_id": "i", "state": state,
            "connected": connected, "labels": { "role": role }, "vars": {}, "runbook": "web", "hostname": "h",
            "addresses": [], "macs": [], "agent_release": "1", "token_id": "token-0000000000000001",
            "joined_at": "2030-01-01T00:00:00Z", "link_changed_at": "2030-01-01T00:00:00Z",
        });
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn the_purpose_decides_which_matches_of_a_selector_are_skipped() {
        let fleet = [
            node(1, "in-service", false, "web"),
            node(2, "torn-down", true, "web"),
            node(3, "torn-down", false, "web"),
            node(4, "conflict", true, "web"),
            node(5, "in-service", true, "db"),
        ];
        let selected = |purpose| {
            let selection = Selection::new(fleet.to_vec(), &"role=web".parse().unwrap(), purpose);
            selection.nodes.into_iter().map(|node| node.name).collect::<Vec<_>>()
        };
        assert_eq!(selected(Purpose::Teardown), ["n1", "n2", "n3", "n4"]);
        assert_eq!(selected(Purpose::Restart), ["n1", "n2", "n4"]);
        assert_eq!(selected(Purpose::Rehearsal), ["n1", "n4"]);
    }

    #[test]
    fn missing_ok_allows_an_unknown_node_and_no_other_error() {
        let exit_code = |code, missing_ok| {
            let target = Target { identifier: "web-1".to_owned(), found: Err(Problem::new(code, "no")) };
            target.unresolved_outcome(missing_ok).unwrap().exit_code()
        };
        assert_eq!(exit_code(Code::UnknownNode, true), 0);
        assert_eq!(exit_code(Code::UnknownNode, false), 3);
        assert_eq!(exit_code(Code::Conflict, true), 5);
    }

    #[test]
    fn a_node_that_is_named_twice_is_one_target_and_keeps_its_predecessors() {
        let found = |identifier: &str, number, predecessors: &[NodeId]| Target {
            identifier: identifier.to_owned(),
            found: Ok(Resolved {
                node: node(number, "in-service", true, "web"),
                predecessors: predecessors.to_vec(),
                forgotten: Vec::new(),
            }),
        };
        let unknown =
            Target { identifier: "gone".to_owned(), found: Err(Problem::new(Code::UnknownNode, "no such node")) };
        let earlier = [NodeId::random()];
        let given =
            [found("i-1", 1, &[]), unknown.clone(), found("n1", 1, &earlier), unknown.clone(), found("n2", 2, &[])];
        assert_eq!(deduplicate(given.to_vec()), [found("i-1", 1, &earlier), unknown, found("n2", 2, &[])]);
    }
}
