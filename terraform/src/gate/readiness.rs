//! Asks the controller which of a plan's nodes are ready: for their teardowns, and to count as available in a roll.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use lastrites_client::{Client, READINESS_INTERVAL};
use lastrites_model::NodeId;
use lastrites_model::api::{Code, Finding, Node, Problem};
use tokio::time::{Instant, sleep, timeout_at};

use super::Frontend;
use crate::evaluation::{By, Evaluation, Rules, evaluate};
use crate::fleet::{Fleet, why_unavailable};
use crate::plan::Plan;

const CHECKS_AT_ONCE: usize = 32;

/// The result of one look at the nodes: what was awaited, or what is still missing.
pub(super) type Polled<T> = Result<Result<T, Problem>, Problem>;

/// Looks until nothing is missing, or `timeout` has passed. An unreachable controller is one more thing to wait for.
pub(super) async fn poll<T>(
    frontend: &impl Frontend,
    timeout: Duration,
    mut look: impl AsyncFnMut() -> Polled<T>,
) -> Polled<T> {
    let (deadline, mut last) = (Instant::now() + timeout, None::<Problem>);
    loop {
        // The first look always ends, so that a short timeout cannot fail a fleet that is ready.
        let looked = match &last {
            None => look().await,
            Some(last) => match timeout_at(deadline, look()).await {
                Ok(looked) => looked,
                Err(_) => return Ok(Err(last.clone())),
            },
        };
        let missing = match looked {
            Ok(Err(missing)) => missing,
            Err(problem) if problem.code == Code::ControllerUnreachable => problem,
            done => return done,
        };
        if last.as_ref().is_none_or(|last| last.message != missing.message) {
            frontend.note(&format!("Waiting, because {}.", missing.message));
        }
        if Instant::now() >= deadline {
            return Ok(Err(missing));
        }
        last = Some(missing);
        sleep(READINESS_INTERVAL).await;
    }
}

/// Those of `nodes` that are unavailable, each with the reason. Runs each node's readiness check once, if it has one.
pub(super) async fn unavailable<'n>(
    client: &Client,
    fleet: &Fleet,
    nodes: &[&'n Node],
) -> Result<Vec<(&'n Node, Problem)>, Problem> {
    let check = async |node: &'n Node| {
        let has_check = fleet.runbooks.get(&node.runbook).is_some_and(|it| !it.outline.ready_steps.is_empty());
        let why = match why_unavailable(node) {
            Some(why) => Some(Problem::invalid(why)),
            None if has_check => client.check_readiness(&node.id).await?,
            None => None,
        };
        Ok::<_, Problem>(why.map(|why| (node, why)))
    };
    let checked: Vec<_> = stream::iter(nodes).map(|node| check(node)).buffered(CHECKS_AT_ONCE).try_collect().await?;
    Ok(checked.into_iter().flatten().collect())
}

/// Checks the nodes of the runbooks whose hosts the plan replaces under a limit. This only orders the batches, and
/// they are checked again before each, so a failure is a warning.
pub(super) async fn not_ready(
    frontend: &impl Frontend,
    client: &Client,
    plan: &Plan<'_>,
    fleet: &Fleet,
    rules: &Rules,
) -> HashSet<NodeId> {
    let limits = evaluate(plan, fleet, rules).rolling.limits;
    let members: Vec<_> = limits.into_values().flat_map(|limit| limit.members).collect();
    let found = unavailable(client, fleet, &members).await.unwrap_or_else(|problem| {
        frontend.warn(&format!("cannot run the readiness checks: {}", problem.message));
        Vec::new()
    });
    found.into_iter().map(|(node, _)| node.id.clone()).collect()
}

/// What `lastrites status` finds about the nodes that the plan tears down.
pub(super) async fn findings(frontend: &impl Frontend, client: &Client, evaluation: &Evaluation<'_>) -> Vec<Finding> {
    let rows =
        evaluation.rows.iter().filter(|row| row.hook.is_none() && matches!(row.by, By::Gate | By::Guard | By::Group));
    let ids: HashSet<_> = rows.filter_map(|row| Some(&row.node?.id)).collect();
    if ids.is_empty() {
        return Vec::new();
    }
    let mut findings = client.status(None).await.map(|status| status.findings).unwrap_or_else(|problem| {
        frontend.warn(&format!("cannot tell whether the teardowns are ready: {}", problem.message));
        Vec::new()
    });
    findings.retain(|finding| finding.node_id.as_ref().is_some_and(|id| ids.contains(id)));
    findings
}
