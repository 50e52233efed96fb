//! What an operator does to a node itself: change it, revive it, forget it.

use std::collections::BTreeMap;
use std::time::Duration;

use lastrites_model::api::{Code, Forgotten, Node, NodeChange, NodeState, Problem};
use lastrites_model::machine::Event;
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, check_pairs, overlay_vars, printable};

use super::engine;
use crate::error::Result;
use crate::store::nodes::{self, Known};
use crate::store::{Conn, Tx, runbooks};
use crate::wake::Topic;

/// Longer than any apply, for a caller that dies before it can say that the stop is over. A new boot
/// cannot end it, since one apply may stop a host twice.
const STOP_EXPECTED_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// The node, unless it is unknown or forgotten.
pub(crate) async fn member(conn: &mut Conn, id: &NodeId) -> Result<Node> {
    let why = match nodes::get(conn, id).await? {
        Some(Known { node, forgotten: false, .. }) => return Ok(node),
        Some(Known { node, forgotten: true, .. }) => format!("{} has been forgotten", node.node_ref()),
        None => format!("no node has the id {id}"),
    };
    Err(Problem::new(Code::UnknownNode, why).hint("`lastrites node list` shows the nodes.").into())
}

pub(crate) async fn require_runbook(conn: &mut Conn, name: &RunbookName) -> Result<()> {
    if runbooks::is_offered(conn, name).await? { Ok(()) } else { Err(no_runbook(name).into()) }
}

pub(crate) fn no_runbook(name: &RunbookName) -> Problem {
    Problem::new(Code::NotFound, format!("there is no runbook {name}"))
        .hint(format!("`lastrites runbook list` shows them, and `lastrites runbook set {name} FILE` makes it."))
}

pub(crate) async fn change(tx: &mut Tx<'_>, id: &NodeId, change: NodeChange) -> Result<Node> {
    let mut node = member(tx, id).await?;
    // A var's value is left out, since it may be long or private.
    let labels =
        change.labels.iter().map(|(name, value)| format!("label {name}={}", value.as_deref().unwrap_or_default()));
    let changes = change.runbook.iter().map(|runbook| format!("runbook {runbook}")).chain(labels);
    let changes: Vec<_> = changes
        .chain(change.vars.keys().map(|name| format!("var {name}")))
        .map(|text| printable(&text).into_owned())
        .collect();
    if let Some(runbook) = change.runbook.filter(|runbook| *runbook != node.runbook) {
        require_runbook(tx, &runbook).await?;
        node.runbook = runbook;
    }
    for (pairs, edits) in [(&mut node.labels, change.labels), (&mut node.vars, change.vars)] {
        edit(pairs, edits);
    }
    check_pairs(&node.labels, &node.vars).map_err(Problem::invalid)?;
    nodes::update(tx, &node).await?;
    tx.audit(Some(id), format!("{} was changed: {}", node.node_ref(), changes.join(", ")));
    Ok(node)
}

fn edit(pairs: &mut BTreeMap<String, String>, edits: BTreeMap<String, Option<String>>) {
    for (name, value) in edits {
        match value {
            Some(value) => pairs.insert(name, value),
            None => pairs.remove(&name),
        };
    }
}

/// Says that the node's host is to stop and start again, or that this is over.
pub(crate) async fn expect_stop(tx: &mut Tx<'_>, id: &NodeId, expected: bool) -> Result<Node> {
    let (node, until) = (member(tx, id).await?, expected.then(|| tx.now() + STOP_EXPECTED_FOR));
    nodes::expect_stop(tx, id, until).await?;
    let how = if expected { "is" } else { "is no longer" };
    tx.audit(Some(id), format!("{} {how} expected to stop", node.node_ref()));
    Ok(Node { stop_expected_until: until, ..node })
}

pub(crate) async fn revive(tx: &mut Tx<'_>, id: &NodeId) -> Result<Node> {
    let node = member(tx, id).await?;
    if let Some(current) = node.conflicts_with.clone() {
        return Err(lastrites_model::machine::StopReason::Candidate { current }.explain(node.node_ref(), None).into());
    }
    refuse_if_replaced(tx, &node).await?;
    engine::apply(tx, id, Event::Revive).await?;
    tx.audit(Some(id), format!("{} was revived", node.node_ref()));
    member(tx, id).await
}

/// A torn-down node gives up its instance id. Once another has taken it, bringing the first back
/// would leave two in service with one id, and its controller steps could act on the wrong host.
pub(crate) async fn refuse_if_replaced(conn: &mut Conn, node: &Node) -> Result<()> {
    if node.state != NodeState::TornDown {
        return Ok(());
    }
    let Some(holder) = nodes::holder(conn, &node.instance_id, node.cloud.as_deref()).await? else { return Ok(()) };
    let message = format!("{} is in service with the instance id that {} had", holder.node_ref(), node.node_ref());
    let hint = format!("If that one is not the host, run `lastrites node forget {}` first.", holder.id);
    Err(Problem::new(Code::Conflict, message).hint(hint).into())
}

pub(crate) async fn forget(tx: &mut Tx<'_>, id: &NodeId) -> Result<Forgotten> {
    let node = member(tx, id).await?;
    let mut candidates = nodes::candidates(tx, id).await?;
    if candidates.len() > 1 {
        let listed: Vec<_> = candidates.iter().map(|candidate| candidate.node_ref().to_string()).collect();
        let message = format!("several nodes claim the instance id of {}: {}", node.node_ref(), listed.join(", "));
        let hint = "Only one can be promoted. Run `lastrites node forget` on the others first.";
        return Err(Problem::new(Code::Conflict, message).hint(hint).into());
    }
    engine::apply(tx, id, Event::Forget).await?;
    tx.audit(Some(id), format!("{} was forgotten", node.node_ref()));

    // If the node was torn down, a third may be in service with its instance id by now.
    let holder = nodes::holder(tx, &node.instance_id, node.cloud.as_deref()).await?;
    let holder = holder.map(|holder| holder.id).filter(|holder| holder != id);
    let mut promoted = None;
    if let Some(mut candidate) = candidates.pop() {
        if holder.is_none() {
            candidate.vars = overlay_vars(node.vars, &candidate.vars);
            candidate.host_resource_id = node.host_resource_id;
            check_pairs(&candidate.labels, &candidate.vars).map_err(Problem::invalid)?;
            promoted = Some(candidate.id.clone());
            tx.audit(Some(&candidate.id), format!("{} was promoted", candidate.node_ref()));
            tx.wake(Topic::Arrival);
        }
        candidate.conflicts_with = holder;
        nodes::update(tx, &candidate).await?;
    }
    nodes::forget(tx, id, promoted.as_ref()).await?;
    if let Some(current) = &node.conflicts_with
        && nodes::candidates(tx, current).await?.is_empty()
    {
        engine::apply(tx, current, Event::DisputeResolved).await?;
    }
    let promoted = match promoted {
        Some(promoted) => Some(member(tx, &promoted).await?),
        None => None,
    };
    Ok(Forgotten { id: id.clone(), promoted })
}
