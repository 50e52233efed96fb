//! Reads from the store what a node or the controller needs in order to run steps.

use std::collections::BTreeMap;
use std::time::Duration;

use lastrites_model::api::{Namespace, NamespaceName, Node, RunState};
use lastrites_model::machine::{NodeRuntime, Run, RunbookVersion};
use lastrites_model::runbook::{OnFailure, Side, Step};
use lastrites_model::{NodeId, RunId, Vars, overlay_vars};
use lastrites_protocol::message::{AssignedStep, Assignment, ShutdownAssignment, StartRequest};
use lastrites_protocol::{AttemptId, StepBody, StepContext, Work};

use super::grants;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::node_runtime::{self, StoredRuntime};
use crate::store::{Conn, Tx, namespaces, runbooks, secrets};

/// An attempt that is ready to start.
pub(crate) enum Launch {
    Node(Box<StartRequest>),
    Controller(Box<ControllerStep>),
}

/// An attempt that runs on the controller.
pub(crate) struct ControllerStep {
    pub(crate) run: RunId,
    pub(crate) attempt: AttemptId,
    pub(crate) body: Vec<u8>,
    pub(crate) rehearse: bool,
    pub(crate) timeout: Duration,
    pub(crate) node: Node,
    pub(crate) context: StepContext,
}

/// Collects the attempt's body, vars and secrets. The inner error is the reason why the attempt cannot start.
pub(super) async fn prepare(
    tx: &mut Tx<'_>,
    old: &StoredRuntime,
    runtime: &NodeRuntime,
    id: AttemptId,
) -> Result<Result<Launch, String>> {
    let missing = || Error::Corrupt(format!("{id} was dispatched, but its record is incomplete"));
    let (run, attempt) = runtime.attempt(&id).ok_or_else(missing)?;
    let node = old.record()?.node;
    let vars = vars(tx, run.definition(), &node).await?;
    let (body, mut secrets) = (runbooks::body(tx, &node.namespace, run.definition(), &id.step).await?, BTreeMap::new());
    // Check again: the grant may have been revoked after the runbook was set.
    if !attempt.is_on_node()
        && let Err(why) = check_grant(tx, &node.namespace, &body).await?
    {
        return Ok(Err(why));
    }
    for name in run.secrets_of(&id.step) {
        match secrets::open(tx, &node.namespace, name).await? {
            Ok(value) => secrets.insert(name.to_string(), value),
            Err(why) => return Ok(Err(why)),
        };
    }
    // The loop above has shown that the secrets exist. In a rehearsal, only a `check` script needs their values.
    let has_check =
        || StepBody::from_bytes(&body).is_ok_and(|it| matches!(it.work, Work::Script { check: Some(_), .. }));
    if run.is_rehearsal() && !has_check() {
        secrets.clear();
    }
    let context = StepContext {
        secrets,
        successor: old.successor.clone(),
        node_id: node.id.clone(),
        node_name: node.name.clone(),
        instance_id: node.instance_id.clone(),
        reason: run.reason().to_string(),
        deadline: run.deadline().map(|deadline| deadline.as_millis() / 1000),
        vars: run.vars().into_iter().fold(vars, overlay_vars),
    };
    if attempt.is_on_node() {
        return attempt
            .start_request(run, body, context)
            .map(|request| Ok(Launch::Node(Box::new(request))))
            .ok_or_else(missing);
    }
    let state = if node.conflicts_with.is_some() { node.state } else { runtime.state() };
    let node =
        Node { state, teardown_id: runtime.teardown().map(|run| run.id().clone()), drain: runtime.drain(), ..node };
    let (rehearse, timeout) = (run.is_rehearsal(), attempt.timeout());
    let step = ControllerStep { run: run.id().clone(), attempt: id, body, rehearse, timeout, node, context };
    Ok(Ok(Launch::Controller(Box::new(step))))
}

async fn check_grant(conn: &mut Conn, namespace: &NamespaceName, body: &[u8]) -> Result<Result<(), String>> {
    let granted = namespaces::get(conn, namespace).await?.unwrap_or_else(|| Namespace::new(namespace.clone()));
    let body = StepBody::from_bytes(body).map_err(|error| error.to_string());
    Ok(body.and_then(|body| grants::check(&granted, &body).map_err(|missing| missing.to_string().replace('\n', ". "))))
}

/// Builds a node's assignment: what its agent needs to know between runs. Also returns the node as it was read.
pub(crate) async fn assignment(conn: &mut Conn, context: &Context, id: &NodeId) -> Result<(Assignment, Node)> {
    let stored = node_runtime::load(conn, id).await?;
    let (node, StoredRuntime { runtime, successor, .. }) = (stored.record()?.node, stored);
    let definition = runbooks::definition(conn, &node.namespace, &node.runbook).await?;
    let mut steps = Vec::new();
    for step in definition.outline.steps.iter().filter(|step| step.on == Side::Node) {
        let Step { timeout_ms, retries, repeatable, .. } = *step;
        let (body, may_fail) = (
            runbooks::body(conn, &node.namespace, &definition, &step.name).await?,
            step.on_failure == OnFailure::Continue,
        );
        steps.push(AssignedStep { body, timeout_ms, retries, repeatable, may_fail });
    }
    let mut alone = None;
    let at_poweroff = !definition.outline.on_shutdown.is_off() && !node.expects_stop(context.store.now());
    let at_notice = !definition.outline.on_notice.is_off();
    if (at_poweroff || at_notice) && node.conflicts_with.is_none() {
        let (mut completed, unknown) = runtime.teardown().map(Run::completed_and_unknown_steps).unwrap_or_default();
        // A teardown that has succeeded does not run steps that were added to the runbook later.
        if let Some(done) = runtime.teardown().filter(|run| run.state() == RunState::Succeeded) {
            let added =
                definition.outline.steps.iter().filter(|step| done.definition().outline.step(&step.name).is_none());
            completed.extend(added.map(|step| step.name.clone()));
        }
        alone = Some(ShutdownAssignment { node_name: node.name.clone(), successor, completed, unknown });
    }
    let assignment = Assignment {
        addresses: context.addresses.clone(),
        host_keys: context.host_keys.clone(),
        generation: runtime.generation(),
        runbook: definition.runbook.to_string(),
        runbook_version: definition.version,
        steps,
        vars: vars(conn, &definition, &node).await?,
        on_shutdown: alone.clone().filter(|_| at_poweroff),
        on_notice: alone.filter(|_| at_notice),
    };
    Ok((assignment, node))
}

async fn vars(conn: &mut Conn, definition: &RunbookVersion, node: &Node) -> Result<Vars> {
    Ok(overlay_vars(runbooks::default_vars(conn, &node.namespace, definition).await?, &node.vars))
}
