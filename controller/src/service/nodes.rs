//! Lists, shows, changes, revives and forgets nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lastrites_model::api::{AlertKind, Code, Forgotten, Node, NodeChange, NodeQuery, NodeState, Page, Problem};
use lastrites_model::machine::{Event, StopReason};
use lastrites_model::{Labels, NodeId, RunId, check_labels, check_labels_and_vars, overlay_vars, printable};

use super::access::{Action, Scope, authorize, unless_forgotten};
use super::{runbooks, transaction, transaction_under};
use crate::context::Context;
use crate::engine;
use crate::error::{Error, Result};
use crate::store::nodes;
use crate::store::search::nodes::{self as search, FoundNodes, NodeSearch};
use crate::store::wakeup::Topic;
use crate::store::{Caller, Conn, Lock, Tx, alerts, node_runtime, rehearsals};

/// Longer than any Terraform apply. The limit matters only if the caller dies before it ends the expected stop. A
/// new boot cannot end the expected stop, because one apply may stop a host twice.
pub(super) const STOP_EXPECTED_FOR: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) async fn list(context: &Context, caller: &Arc<Caller>, query: &NodeQuery) -> Result<Page<Node>> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    let wanted =
        query.selector.as_deref().map(parse_selector).transpose().map_err(Problem::invalid)?.unwrap_or_default();
    let conn = &mut context.store.read().await?;
    nodes::list(conn, scope.namespace(), [&wanted, scope.selector()], query.token_id.as_ref(), query.after.as_deref())
        .await
}

pub(crate) async fn search(context: &Context, caller: &Arc<Caller>, wanted: &NodeSearch) -> Result<FoundNodes> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    search::find(&mut context.store.read().await?, scope.namespace(), scope.selector(), wanted).await
}

/// An empty selector is an error. It never means "all nodes".
pub(super) fn parse_selector(text: &str) -> Result<Labels, String> {
    let mut labels = Labels::new();
    for line in text.split('\n') {
        let (name, value) = line.split_once('=').ok_or("a selector must have one K=V on each line")?;
        if labels.insert(name.to_owned(), value.to_owned()).is_some_and(|other| other != value) {
            return Err("the selector gives one label two values, which no node can have".to_owned());
        }
    }
    check_labels(&labels).map(|()| labels)
}

pub(crate) async fn get(context: &Context, caller: &Arc<Caller>, id: &NodeId) -> Result<Node> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    scope.node(&mut context.store.read().await?, id).await
}

/// A node, with what is stored beside it.
pub(crate) struct NodeDetails {
    pub(crate) node: Node,
    /// Two hosts have used its key.
    pub(crate) is_disputed: bool,
    /// The nodes that claim its instance id, as far as the caller may see them.
    pub(crate) candidates: Vec<Node>,
    pub(crate) is_teardown_active: bool,
    /// The drain or the resume that a request would continue.
    pub(crate) last_drain_or_resume: Option<RunId>,
    pub(crate) last_rehearsal: Option<RunId>,
}

pub(crate) async fn details(context: &Context, caller: &Arc<Caller>, id: &NodeId) -> Result<NodeDetails> {
    let scope = authorize(context, caller, Action::ReadNodes).await?;
    let conn = &mut context.store.read().await?;
    let (node, mut candidates) = (scope.node(conn, id).await?, nodes::candidates(conn, id).await?);
    candidates.retain(|candidate| scope.check_selector(candidate).is_ok());
    let runtime = node_runtime::load(conn, id).await?.runtime;
    Ok(NodeDetails {
        node,
        is_disputed: runtime.is_disputed(),
        candidates,
        is_teardown_active: runtime.teardown().is_some_and(|run| run.is_active()),
        last_drain_or_resume: runtime.drain_runs().last().cloned(),
        last_rehearsal: rehearsals::last(conn, id).await?,
    })
}

/// Changes the node's runbook, labels or vars.
pub(crate) async fn change(context: &Context, caller: &Arc<Caller>, id: &NodeId, change: NodeChange) -> Result<Node> {
    let scope = authorize(context, caller, Action::ChangeNode).await?;
    transaction(context, &scope, async |tx| change_in(tx, &scope, id, change).await).await
}

async fn change_in(tx: &mut Tx<'_>, scope: &Scope, id: &NodeId, change: NodeChange) -> Result<Node> {
    let mut node = scope.node(tx, id).await?;
    // The audit entry omits the values of vars, which may be long or private.
    let labels =
        change.labels.iter().map(|(name, value)| format!("label {name}={}", value.as_deref().unwrap_or_default()));
    let changes = change.runbook.iter().map(|runbook| format!("runbook {runbook}")).chain(labels);
    let changes: Vec<_> = changes
        .chain(change.vars.keys().map(|name| format!("var {name}")))
        .map(|text| printable(&text).into_owned())
        .collect();
    if let Some(runbook) = change.runbook.filter(|runbook| *runbook != node.runbook) {
        runbooks::require(tx, scope, &runbook).await?;
        node.runbook = runbook;
    }
    for (pairs, edits) in [(&mut node.labels, change.labels), (&mut node.vars, change.vars)] {
        edit(pairs, edits);
    }
    check_labels_and_vars(&node.labels, &node.vars).map_err(Problem::invalid)?;
    nodes::update(tx, &node).await?;
    tx.audit(&node.namespace, Some(id), format!("{} was changed: {}", node.node_ref(), changes.join(", ")));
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

/// Sets whether the node's host is expected to stop and start again. While it is, a poweroff starts no teardown.
pub(crate) async fn set_expected_stop(
    context: &Context,
    caller: &Arc<Caller>,
    id: &NodeId,
    expected: bool,
) -> Result<Node> {
    let scope = authorize(context, caller, Action::ExpectStop).await?;
    transaction_under(context, &scope, Lock::on(id), async |tx| {
        let (node, until) = (scope.node(tx, id).await?, expected.then(|| tx.now() + STOP_EXPECTED_FOR));
        nodes::expect_stop(tx, id, until).await?;
        let how = if expected { "is" } else { "is no longer" };
        tx.audit(&node.namespace, Some(id), format!("{} {how} expected to stop", node.node_ref()));
        Ok(Node { stop_expected_until: until, ..node })
    })
    .await
}

/// Returns the node to service.
pub(crate) async fn revive(context: &Context, caller: &Arc<Caller>, id: &NodeId) -> Result<Node> {
    let scope = authorize(context, caller, Action::Revive).await?;
    transaction(context, &scope, async |tx| {
        let node = scope.node(tx, id).await?;
        if let Some(current) = node.conflicts_with.clone() {
            return Err(StopReason::Candidate { current }.explain(node.node_ref(), None).into());
        }
        refuse_if_replaced(tx, &node).await?;
        engine::apply(tx, id, Event::Revive).await?;
        tx.audit(&node.namespace, Some(id), format!("{} was revived", node.node_ref()));
        existing(tx, id).await
    })
    .await
}

/// Blocks the node's key, ends its runs, and promotes its candidate.
pub(crate) async fn forget(context: &Context, caller: &Arc<Caller>, id: &NodeId) -> Result<Forgotten> {
    let scope = authorize(context, caller, Action::ForgetNode).await?;
    transaction(context, &scope, async |tx| {
        scope.node(tx, id).await?;
        forget_in(tx, id).await
    })
    .await
}

pub(crate) async fn forget_in(tx: &mut Tx<'_>, id: &NodeId) -> Result<Forgotten> {
    let node = existing(tx, id).await?;
    let mut candidates = nodes::candidates(tx, id).await?;
    if candidates.len() > 1 {
        let listed: Vec<_> = candidates.iter().map(|candidate| candidate.node_ref().to_string()).collect();
        let message = format!("several nodes claim the instance id of {}: {}", node.node_ref(), listed.join(", "));
        let hint = "Only one can be promoted. Run `lastrites node forget` on the others first.";
        return Err(Problem::new(Code::Conflict, message).hint(hint).into());
    }
    engine::apply(tx, id, Event::Forget).await?;
    tx.audit(&node.namespace, Some(id), format!("{} was forgotten", node.node_ref()));

    // If the node was torn down, a third node may now be in service with its instance id.
    let owner = nodes::current_owner(tx, &node.namespace, &node.instance_id, node.cloud.as_deref()).await?;
    let owner = owner.map(|owner| owner.id).filter(|owner| owner != id);
    let mut promoted = None;
    if let Some(mut candidate) = candidates.pop() {
        if owner.is_none() {
            candidate.vars = overlay_vars(node.vars, &candidate.vars);
            candidate.host_resource_id = node.host_resource_id;
            check_labels_and_vars(&candidate.labels, &candidate.vars).map_err(Problem::invalid)?;
            promoted = Some(candidate.id.clone());
            tx.audit(&node.namespace, Some(&candidate.id), format!("{} was promoted", candidate.node_ref()));
            tx.wake(Topic::Arrival);
        }
        if owner.is_none() {
            alerts::resolve(tx, AlertKind::Conflict, candidate.id.as_str()).await?;
        }
        candidate.conflicts_with = owner;
        nodes::update(tx, &candidate).await?;
    }
    nodes::forget(tx, id, promoted.as_ref()).await?;
    if let Some(current) = &node.conflicts_with
        && nodes::candidates(tx, current).await?.is_empty()
    {
        engine::apply(tx, current, Event::DisputeResolved).await?;
    }
    let promoted = match promoted {
        Some(promoted) => Some(existing(tx, &promoted).await?),
        None => None,
    };
    Ok(Forgotten { id: id.clone(), promoted })
}

/// Returns a node that the store itself refers to, unless it is forgotten. An id from a caller needs
/// [`Scope::node`] instead.
pub(crate) async fn existing(conn: &mut Conn, id: &NodeId) -> Result<Node> {
    Ok(unless_forgotten(nodes::get(conn, id).await?.ok_or_else(|| Error::Corrupt(format!("{id} is missing")))?)?)
}

/// A torn-down node releases its instance id. If another node has taken that id, returning the first node to
/// service would give two nodes one id, and controller steps could act on the wrong host.
pub(super) async fn refuse_if_replaced(conn: &mut Conn, node: &Node) -> Result<()> {
    if node.state != NodeState::TornDown {
        return Ok(());
    }
    let Some(owner) = nodes::current_owner(conn, &node.namespace, &node.instance_id, node.cloud.as_deref()).await?
    else {
        return Ok(());
    };
    let message = format!("{} is in service with the instance id that {} had", owner.node_ref(), node.node_ref());
    let hint = format!("If that node is not the host, run `lastrites node forget {}` first.", owner.id);
    Err(Problem::new(Code::Conflict, message).hint(hint).into())
}
