//! Finds the one node that a word means. Names and instance ids are the nodes' own claims, so a
//! word that could mean two is never guessed at.

use lastrites_model::api::{Code, Node, NodeState, Problem, Resolved};
use lastrites_model::{NodeId, printable};

use super::membership::member;
use crate::error::Result;
use crate::store::Conn;
use crate::store::nodes::{self, Known};

pub(crate) async fn resolve(conn: &mut Conn, word: &str) -> Result<Resolved> {
    if word.trim().is_empty() || word.contains('\0') {
        return Err(Problem::invalid("the node is empty: is a shell variable unset?").into());
    }
    // An id always means its node, whatever another has named itself: it is the way out of doubt.
    if let Ok(id) = word.parse::<NodeId>() {
        return Ok(Resolved { node: member(conn, &id).await?, predecessors: Vec::new(), forgotten: Vec::new() });
    }
    Ok(choose(word, &nodes::called(conn, word).await?)?)
}

/// `fits` are the nodes with this name or instance id, oldest first.
fn choose(word: &str, fits: &[Known]) -> std::result::Result<Resolved, Problem> {
    let among = |keep: &dyn Fn(&Node) -> bool| -> Vec<&Node> {
        fits.iter().filter(|fit| !fit.forgotten).map(|fit| &fit.node).filter(|node| keep(node)).collect()
    };
    let in_service = among(&|node| matches!(node.state, NodeState::InService | NodeState::TearingDown));
    let mut torn_down = among(&|node| node.state == NodeState::TornDown && node.has_instance_id(word));
    // Earlier lives of one host give way to its last. Hosts on other clouds do not.
    if let Some(last) = torn_down.last().copied() {
        torn_down.retain(|node| node.id == last.id || node.cloud != last.cloud);
    }
    let candidates = among(&|node| node.state == NodeState::Conflict);

    let word_shown = printable(word);
    let node = match [in_service, torn_down, candidates].into_iter().find(|tier| !tier.is_empty()).as_deref() {
        Some([node]) => (*node).clone(),
        Some(several) => {
            let message = format!("{word_shown} fits {} nodes: {}", several.len(), listed(several));
            return Err(Problem::new(Code::Ambiguous, message).hint("Name the one that you mean by its node id."));
        }
        None => {
            let gone = among(&|_| true);
            let hint = match gone.rchunks(3).next() {
                Some(last) => format!("Torn-down nodes had that name, and go by their ids now: {}.", listed(last)),
                None => "`lastrites node list` shows the nodes.".to_owned(),
            };
            let message = format!("unknown node {word_shown}: no node in service has that id, instance id or name");
            return Err(Problem::new(Code::UnknownNode, message).hint(hint));
        }
    };
    let others = |keep: &dyn Fn(&Known) -> bool| -> Vec<NodeId> {
        fits.iter().filter(|fit| fit.node.id != node.id && keep(fit)).map(|fit| fit.node.id.clone()).collect()
    };
    let shares_id = |other: &Node| {
        node.has_instance_id(word) && other.has_instance_id(word) && other.cloud == node.cloud && other.name != word
    };
    let predecessors = others(&|Known { node: other, forgotten, .. }| match other.state {
        // A retry that finds the last of them torn down reaches nothing new.
        NodeState::TornDown => !(shares_id(other) && node.state == NodeState::TornDown),
        // Forgetting a node is how an operator says that its instance id is now another's.
        NodeState::InService => *forgotten && !shares_id(other),
        NodeState::TearingDown => *forgotten,
        NodeState::Conflict | NodeState::Unrecognized(_) => false,
    });
    Ok(Resolved { predecessors, forgotten: others(&|fit| fit.forgotten), node })
}

/// The node, if a step could run on it now.
pub(crate) fn present(node: Node) -> std::result::Result<Node, Problem> {
    match node.conflict() {
        Some(problem) => Err(problem),
        None if node.connected => Ok(node),
        None => Err(Problem::new(Code::NodeUnreachable, format!("{} is not connected", node.node_ref()))
            .hint("Run `lastrites-agent status` on the host.")),
    }
}

pub(super) fn listed(nodes: &[&Node]) -> String {
    let one = |node: &&Node| format!("{} with instance id {}", node.node_ref(), printable(&node.instance_id));
    nodes.iter().take(20).map(one).collect::<Vec<_>>().join(", ")
}
