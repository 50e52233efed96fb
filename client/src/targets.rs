//! From the words or the selector that a caller gave to the nodes that they mean. Nothing here can
//! be empty, so nothing can mean "all".

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use lastrites_model::api::{Code, Node, NodeState, Problem, Resolved};
use lastrites_model::{Labels, NodeId, Time, check_labels, printable, shell_word};

use crate::Client;
use crate::batch::CONCURRENCY;
use crate::patience::Patience;

const UNSET: &str = "is a shell variable unset?";

/// A node id, an instance id or a name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NodeIdentifier(String);

/// Labels that a node must all have. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector(Labels);

/// One node that was named, or a word that names none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// The word that was given, or the id of a node that a selector matched.
    pub word: String,
    pub found: Result<Resolved, Problem>,
}

/// Decides which of a selector's matches are left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Takes torn-down nodes too, so that asking again succeeds.
    Teardown,
    /// Takes torn-down nodes only if they are still there to be torn down again.
    Restart,
    Rehearsal,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub nodes: Vec<Node>,
    pub left_torn_down: Vec<Node>,
}

impl FromStr for NodeIdentifier {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err(format!("it is empty: {UNSET}"));
        }
        // Such a word would be an unknown node, which `--missing-ok` takes for success.
        if text.trim() != text || text.contains(char::is_control) {
            return Err(format!("\"{}\" has a space at one end, or a control character", printable(text)));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for NodeIdentifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Selector {
    type Err = String;

    /// Reads `K=V`, or several with commas between them.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut labels = Labels::new();
        for pair in text.split(',').map(str::trim) {
            let (key, value) = match pair.split_once('=') {
                None if !pair.is_empty() => return Err(format!("expected K=V, and \"{}\" has no =", printable(pair))),
                None => return Err(format!("expected K=V, and found nothing: {UNSET}")),
                Some(("", _) | (_, "")) => {
                    return Err(format!("one side of \"{}\" is empty: {UNSET}", printable(pair)));
                }
                Some(sides) => sides,
            };
            if labels.insert(key.to_owned(), value.to_owned()).is_some_and(|other| other != value) {
                return Err(format!("all labels must match, and no node has two values for {}", printable(key)));
            }
        }
        check_labels(&labels).map(|()| Self(labels))
    }
}

impl Selector {
    pub fn into_labels(self) -> Labels {
        self.0
    }

    pub(crate) fn joined(&self, separator: &str) -> String {
        self.0.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(separator)
    }

    fn matches(&self, node: &Node) -> bool {
        self.0.iter().all(|(key, value)| node.labels.get(key) == Some(value))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.joined(","))
    }
}

impl From<Node> for Target {
    fn from(node: Node) -> Self {
        Self {
            word: node.id.to_string(),
            found: Ok(Resolved { node, predecessors: Vec::new(), forgotten: Vec::new() }),
        }
    }
}

impl Client {
    /// One target for each node, in the order given. A word that names no node is a target too, but
    /// one that is ambiguous fails them all, so that nothing is started.
    pub async fn resolve_all(&self, words: &[NodeIdentifier], wait: Option<Duration>) -> Result<Vec<Target>, Problem> {
        let patience = &Patience::new(self, wait);
        let resolve = |word| async move {
            match patience.retry(|| self.resolve(word)).await {
                Err(problem) if !matches!(problem.code, Code::UnknownNode | Code::Conflict) => Err(problem),
                found => Ok(Target { word: word.to_string(), found }),
            }
        };
        let lookups: Vec<_> = words.iter().map(resolve).collect();
        Ok(each_once(stream::iter(lookups).buffered(CONCURRENCY).try_collect().await?))
    }

    pub async fn select(&self, selector: &Selector, purpose: Purpose) -> Result<Selection, Problem> {
        let patience = Patience::new(self, None);
        // The matches that the key cannot see would pass for done.
        let controller = patience.retry(|| self.controller()).await?;
        if purpose != Purpose::Rehearsal {
            refuse_if_restored("--selector", controller.restored_at)?;
        }
        let confined = Selector(controller.selector);
        if confined.0.iter().any(|(key, value)| selector.0.get(key) != Some(value)) {
            let confined = printable(&confined.to_string()).into_owned();
            let message = format!("the API key sees only the nodes with {confined}, and the selector may match others");
            return Err(
                Problem::new(Code::Forbidden, message).hint(format!("Add --selector {}.", shell_word(&confined)))
            );
        }
        Ok(Selection::new(patience.retry(|| self.nodes(Some(selector))).await?, selector, purpose))
    }

    /// Fails if a node that the controller does not know may yet be alive.
    pub async fn check_restore_confirmed(&self) -> Result<(), Problem> {
        refuse_if_restored("--missing-ok", Patience::new(self, None).retry(|| self.controller()).await?.restored_at)
    }
}

fn refuse_if_restored(flag: &str, restored_at: Option<Time>) -> Result<(), Problem> {
    let Some(at) = restored_at else { return Ok(()) };
    Err(Problem::invalid(format!("{flag} is refused, since the controller was restored from a backup at {at}")).hint(
        "Nodes that joined after the backup are unknown until they dial in. Once they all have, run \
         `lastrites confirm-restore`.",
    ))
}

impl Selection {
    fn new(mut nodes: Vec<Node>, selector: &Selector, purpose: Purpose) -> Self {
        // The controller has done this, unless something on the way dropped the query.
        nodes.retain(|node| selector.matches(node));
        nodes.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        nodes.dedup_by(|a, b| a.id == b.id);
        let mut selection = Self::default();
        for node in nodes {
            match (node.state, purpose) {
                (NodeState::TornDown, Purpose::Rehearsal) => selection.left_torn_down.push(node),
                (NodeState::TornDown, Purpose::Restart) if !node.connected => selection.left_torn_down.push(node),
                // One in conflict is taken and then refused: leaving it out would pass it off as done.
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

/// Keeps the first word for each node. A doubt about any of its words stays with it.
fn each_once(targets: Vec<Target>) -> Vec<Target> {
    let mut kept = Vec::<Target>::new();
    let mut places = HashMap::<Result<NodeId, String>, usize>::new();
    for target in targets {
        let identity = target.found.as_ref().map(|found| found.node.id.clone()).map_err(|_| target.word.clone());
        let place = *places.entry(identity).or_insert(kept.len());
        match (kept.get_mut(place), &target.found) {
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
    fn a_word_that_a_script_has_mangled_is_refused() {
        for word in ["", " ", "i-0abc\r", " i-0abc", "i-1\ni-2"] {
            assert!(word.parse::<NodeIdentifier>().is_err(), "{word:?}");
        }
        assert!("web 1".parse::<NodeIdentifier>().is_ok());
    }

    #[test]
    fn a_selector_with_any_part_missing_is_refused() {
        for text in ["", " ", ",", "role", "role=", "role= ", "=web", "role=web,", "a=1\nb=2", "role=web,role=db"] {
            assert!(text.parse::<Selector>().is_err(), "{text:?}");
        }
        assert_eq!("role=web, env=a=b".parse::<Selector>().unwrap().joined("\n"), "env=a=b\nrole=web");
    }

    #[test]
    fn what_a_selector_leaves_out_depends_on_its_purpose() {
        let fleet = [
            node(1, "in-service", false, "web"),
            node(2, "torn-down", true, "web"),
            node(3, "torn-down", false, "web"),
            node(4, "conflict", true, "web"),
            node(5, "in-service", true, "db"),
        ];
        let taken = |purpose| {
            let selection = Selection::new(fleet.to_vec(), &"role=web".parse().unwrap(), purpose);
            selection.nodes.into_iter().map(|node| node.name).collect::<Vec<_>>()
        };
        assert_eq!(taken(Purpose::Teardown), ["n1", "n2", "n3", "n4"]);
        assert_eq!(taken(Purpose::Restart), ["n1", "n2", "n4"]);
        assert_eq!(taken(Purpose::Rehearsal), ["n1", "n4"]);
    }

    #[test]
    fn a_node_that_is_named_twice_is_one_target_and_keeps_its_predecessors() {
        let found = |word: &str, number, predecessors: &[NodeId]| Target {
            word: word.to_owned(),
            found: Ok(Resolved {
                node: node(number, "in-service", true, "web"),
                predecessors: predecessors.to_vec(),
                forgotten: Vec::new(),
            }),
        };
        let unknown = Target { word: "gone".to_owned(), found: Err(Problem::new(Code::UnknownNode, "no such node")) };
        let earlier = [NodeId::random()];
        let given =
            [found("i-1", 1, &[]), unknown.clone(), found("n1", 1, &earlier), unknown.clone(), found("n2", 2, &[])];
        assert_eq!(each_once(given.to_vec()), [found("i-1", 1, &earlier), unknown, found("n2", 2, &[])]);
    }
}
