//! After the apply has succeeded or failed, compares the actual nodes with the evaluation.

use std::collections::HashSet;

use lastrites_client::Client;
use lastrites_model::NodeId;
use lastrites_model::api::{Code, Node, Problem};

use super::session::Session;
use super::{Frontend, MAX_NAMED_NODES, Report};
use crate::evaluation::{By, Deviations, Evaluation, Row};
use crate::fleet::{describe_first_nodes, is_live, may_be_tearing_down};
use crate::state::State;

/// Checks that the guards followed their verdicts. A guard does not if the verdict file never reached it, or if
/// `skip_nodes` names it.
pub(super) async fn after_success(
    frontend: &impl Frontend,
    client: &Client,
    evaluation: &Evaluation<'_>,
    report: &mut Report,
) -> Result<(), Problem> {
    if !evaluation.rows.iter().any(|row| matches!(row.by, By::Guard | By::Group | By::Spared)) {
        return Ok(());
    }
    // The apply may have destroyed the controller too.
    let nodes = client.nodes(None).await.unwrap_or_else(|problem| {
        frontend.warn(&format!("cannot compare the nodes with the table: {}", problem.message));
        Vec::new()
    });
    let Deviations { not_torn_down, wrongly_torn_down } = evaluation.deviations(&nodes);
    if !not_torn_down.is_empty() {
        let names = describe_first_nodes(&not_torn_down, MAX_NAMED_NODES);
        let warning = format!("the host of {names} was destroyed with no teardown: check the provider's `skip_nodes`");
        frontend.warn(&warning);
        report.warnings.push(warning);
    }
    if wrongly_torn_down.is_empty() {
        return Ok(());
    }
    report.survivors = wrongly_torn_down.iter().map(|node| node.id.clone()).collect();
    let names = describe_first_nodes(&wrongly_torn_down, MAX_NAMED_NODES);
    let message = format!("the plan was applied, but {names} was to be spared and has been torn down");
    Err(Problem::new(Code::OutcomeUnknown, message).hint(
        "Start the host's services, and run `lastrites node revive`. If --binary is a wrapper, it must pass on \
         LASTRITES_VERDICTS and the file that this variable names. To prevent this, set `require_gate` on the \
         provider.",
    ))
}

/// Shows and returns those nodes of the evaluation's drains that are still drained.
pub(super) async fn still_drained(
    frontend: &impl Frontend,
    session: &mut Session,
    client: &Client,
    evaluation: &Evaluation<'_>,
) -> Vec<NodeId> {
    let ids: HashSet<_> = evaluation.drains.nodes().map(|node| &node.id).collect();
    if ids.is_empty() {
        return Vec::new();
    }
    // The signal that stopped the gate may still be pending. Consume it, so that it does not stop this too.
    let _ = session.unless_interrupted(tokio::task::yield_now()).await;
    let mut nodes = session.unless_interrupted(client.nodes(None)).await.flatten().unwrap_or_else(|problem| {
        frontend.warn(&format!("cannot tell which nodes are still drained: {}", problem.message));
        Vec::new()
    });
    nodes.retain(|node| ids.contains(&node.id) && node.drain.is_some());
    if !nodes.is_empty() {
        frontend.show_drained(&nodes);
    }
    nodes.into_iter().map(|node| node.id).collect()
}

/// Shows and returns the nodes that are fully or partly torn down although their hosts still exist.
pub(super) async fn after_failure(
    frontend: &impl Frontend,
    session: &mut Session,
    client: &Client,
    evaluation: &Evaluation<'_>,
) -> Vec<NodeId> {
    let survivors = find_survivors(session, client, &evaluation.rows).await.unwrap_or_else(|problem| {
        frontend.warn(&format!("cannot tell which torn-down hosts still exist: {}", problem.message));
        frontend.note("`lastrites node list` shows them, and `lastrites node revive` returns a node to service.");
        Vec::new()
    });
    if !survivors.is_empty() {
        frontend.show_survivors(&survivors);
    }
    survivors.into_iter().map(|node| node.id).collect()
}

async fn find_survivors(session: &mut Session, client: &Client, rows: &[Row<'_>]) -> Result<Vec<Node>, Problem> {
    // The signal that stopped the gate may still be pending. Consume it, so that it does not stop this too.
    let _ = session.unless_interrupted(tokio::task::yield_now()).await;
    // If the state cannot be read, assume that every host still exists.
    let remaining = session.pull_state().await.ok().and_then(|json| {
        let objects = State::parse(&json).ok()?.objects.into_iter();
        Some(objects.filter_map(|object| Some((object.resource_type.clone(), object.id()?))).collect::<HashSet<_>>())
    });
    let still_exists = |row: &&Row<'_>| {
        remaining.as_ref().zip(row.host.as_ref()).is_none_or(|(remaining, host)| remaining.contains(host))
    };
    let teardowns = rows.iter().filter(|row| row.hook.is_none() && matches!(row.by, By::Gate | By::Guard | By::Group));
    let ids: HashSet<_> = teardowns.filter(still_exists).filter_map(|row| Some(&row.node?.id)).collect();
    let mut nodes = session.unless_interrupted(client.nodes(None)).await??;
    nodes.retain(|node| ids.contains(&node.id) && (!is_live(node) || may_be_tearing_down(node)));
    Ok(nodes)
}
