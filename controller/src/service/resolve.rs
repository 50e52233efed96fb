//! Finds the one node that an identifier refers to. Nodes report their own names and instance ids, so an
//! identifier that matches two nodes is an error and is never guessed.

use std::sync::Arc;
use std::time::Duration;

use lastrites_model::api::{Code, Node, NodeState, Problem, ResolveQuery, Resolved};
use lastrites_model::{NodeId, printable};
use tokio::time::{Instant, timeout_at};

use super::access::{Action, Scope, authorize};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::nodes::{self, NodeRecord};
use crate::store::wakeup::Topic;
use crate::store::{Caller, Conn, Store};

/// Shorter than the idle timeout of common load balancers.
const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// With `wait_ms`, the node must also be connected, and this waits until it is.
pub(crate) async fn resolve(context: &Context, caller: &Arc<Caller>, query: &ResolveQuery) -> Result<Resolved> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    let store = &context.store;
    let lookup = || async {
        let found = find(&mut store.read().await?, &scope, query).await?;
        scope.check_selector(&found.node)?;
        Ok(if query.wait_ms.is_some() { Resolved { node: require_connected(found.node)?, ..found } } else { found })
    };
    wait_for_node(store, query.wait_ms.unwrap_or(0), lookup).await
}

/// Repeats `lookup` whenever a node connects or enters service, while it fails for a reason that such a node could
/// fix. Returns the last result.
pub(super) async fn wait_for_node<T, F: Future<Output = Result<T>>>(
    store: &Store,
    wait_ms: u64,
    lookup: impl Fn() -> F,
) -> Result<T> {
    let deadline = Instant::now() + Duration::from_millis(wait_ms).min(WAIT_LIMIT);
    let mut arrivals = store.subscribe([Topic::Arrival]);
    loop {
        let found = lookup().await;
        let may_change = |code| matches!(code, Code::UnknownNode | Code::NodeUnreachable | Code::Conflict);
        let worth_waiting = matches!(&found, Err(Error::Refused(problem)) if may_change(problem.code));
        if !worth_waiting || Instant::now() >= deadline || timeout_at(deadline, arrivals.next()).await.is_err() {
            return found;
        }
    }
}

async fn find(conn: &mut Conn, scope: &Scope, query: &ResolveQuery) -> Result<Resolved> {
    let identifier = &query.node;
    if identifier.trim().is_empty() || identifier.contains('\0') {
        return Err(Problem::invalid("the node is empty: is a shell variable unset?").into());
    }
    // A node id always means that node, even if another node uses the id as its name. So an id is never
    // ambiguous.
    if let Ok(id) = identifier.parse::<NodeId>() {
        return Ok(Resolved { node: scope.node(conn, &id).await?, predecessors: Vec::new(), forgotten: Vec::new() });
    }
    Ok(choose(scope, query, &nodes::with_name_or_instance_id(conn, scope.namespace(), identifier).await?)?)
}

/// `matches` are the nodes with this name or instance id, oldest first.
fn choose(scope: &Scope, query: &ResolveQuery, matches: &[NodeRecord]) -> std::result::Result<Resolved, Problem> {
    let identifier = query.node.as_str();
    let among = |keep: &dyn Fn(&Node) -> bool| -> Vec<&Node> {
        matches.iter().filter(|record| !record.forgotten).map(|record| &record.node).filter(|node| keep(node)).collect()
    };
    let in_service = among(&|node| matches!(node.state, NodeState::InService | NodeState::TearingDown));
    let mut torn_down = among(&|node| node.state == NodeState::TornDown && node.has_instance_id(identifier));
    // Of one host's registrations, only the last counts. Hosts on other clouds still count.
    if let Some(last) = torn_down.last().copied() {
        torn_down.retain(|node| node.id == last.id || node.cloud != last.cloud);
    }
    let candidates = among(&|node| node.state == NodeState::Conflict);
    let newest = Vec::from_iter(among(&|_| query.torn_down == Some(true)).pop());

    let shown = printable(identifier);
    let node = match [in_service, torn_down, candidates, newest].into_iter().find(|tier| !tier.is_empty()).as_deref() {
        Some([node]) => (*node).clone(),
        Some(several) => {
            let message = format!("{shown} matches {} nodes: {}", several.len(), format_nodes(several));
            return Err(Problem::new(Code::Ambiguous, message).hint("Name the one that you mean by its node id."));
        }
        None => {
            let torn_down_nodes = among(&|_| true);
            let (message, hint) = match torn_down_nodes.rchunks(3).next() {
                Some(last) => (
                    format!("only torn-down nodes have the name {shown}, and a name selects only a node in service"),
                    format!("Use the node id: {}.", format_nodes(last)),
                ),
                None => (
                    format!(
                        "unknown node {shown}{}: no node in service has that id, instance id or name",
                        scope.location()
                    ),
                    "`lastrites node list` shows the nodes.".to_owned(),
                ),
            };
            return Err(Problem::new(Code::UnknownNode, message).hint(hint));
        }
    };
    let others = |keep: &dyn Fn(&NodeRecord) -> bool| -> Vec<NodeId> {
        matches
            .iter()
            .filter(|record| record.node.id != node.id && keep(record))
            .map(|record| record.node.id.clone())
            .collect()
    };
    let shares_id = |other: &Node| {
        node.has_instance_id(identifier)
            && other.has_instance_id(identifier)
            && other.cloud == node.cloud
            && other.name != identifier
    };
    let predecessors = others(&|NodeRecord { node: other, forgotten, .. }| match other.state {
        // If the resolved node is also torn down, a retry cannot affect a new host.
        NodeState::TornDown => !(shares_id(other) && node.state == NodeState::TornDown),
        // By forgetting a node, an operator declares that its instance id now belongs to another node.
        NodeState::InService => *forgotten && !shares_id(other),
        NodeState::TearingDown => *forgotten,
        NodeState::Conflict | NodeState::Unrecognized(_) => false,
    });
    Ok(Resolved { predecessors, forgotten: others(&|record| record.forgotten), node })
}

/// Returns the node if a step could run on it now.
pub(super) fn require_connected(node: Node) -> std::result::Result<Node, Problem> {
    match node.conflict() {
        Some(problem) => Err(problem),
        None if node.connected => Ok(node),
        None => Err(Problem::new(Code::NodeUnreachable, format!("{} is not connected", node.node_ref()))
            .hint("Run `lastrites-agent status` on the host.")),
    }
}

pub(super) fn format_nodes(nodes: &[&Node]) -> String {
    let one = |node: &&Node| format!("{} with instance id {}", node.node_ref(), printable(&node.instance_id));
    nodes.iter().take(20).map(one).collect::<Vec<_>>().join(", ")
}
