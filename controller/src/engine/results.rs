//! Records what follows from the end of a run: the node's last rehearsal, and alerts.

use lastrites_model::api::{self, Alert, AlertKind, Code, RunKind, RunState, StepState};
use lastrites_model::machine::{Event, NodeRuntime, Run};
use lastrites_model::{RunId, Time};

use crate::error::Result;
use crate::store::node_runtime::StoredRuntime;
use crate::store::wakeup::Topic;
use crate::store::{Tx, alerts, rehearsals};

const RUN_ALERTS: [AlertKind; 2] = [AlertKind::RunFailed, AlertKind::NeedsDecision];

/// `view` shows `run`, which has just ended or changed its result.
pub(super) async fn record(tx: &mut Tx<'_>, node: &StoredRuntime, run: &Run, view: &api::Run) -> Result<()> {
    let kind = match (view.kind, view.state) {
        (RunKind::ReadinessCheck, _) => return Ok(()),
        (RunKind::Rehearsal, _) => return record_rehearsal(tx, node, run, view).await,
        (RunKind::Teardown, RunState::Succeeded | RunState::Missed) => {
            return if may_have_alerts(tx, node) { alerts::resolve_all_of(tx, &node.node).await } else { Ok(()) };
        }
        (_, RunState::Failed | RunState::Unreachable) => AlertKind::RunFailed,
        (_, RunState::Unknown | RunState::Interrupted) => AlertKind::NeedsDecision,
        _ => return resolve_run(tx, node, run.id()).await,
    };
    alerts::fire(tx, &alert(kind, node, view, tx.now())).await
}

/// The runs that a person gives up with an event.
pub(super) enum GivenUp {
    Run(RunId),
    /// The last drain and resume. One that is continued is among them: if it fails again, that is a new alert.
    Drain,
    Nothing,
}

impl GivenUp {
    pub(super) fn by(event: &Event) -> Self {
        match event {
            Event::Cancel(id) => Self::Run(id.clone()),
            Event::Drain { .. } | Event::Resume { .. } => Self::Drain,
            _ => Self::Nothing,
        }
    }
}

/// Call this before the new state's runs are saved, so that a run that fails at once keeps its alert.
pub(super) async fn record_change(
    tx: &mut Tx<'_>,
    old: &StoredRuntime,
    new: &NodeRuntime,
    given_up: GivenUp,
) -> Result<()> {
    let given_up = match given_up {
        GivenUp::Run(id) => vec![id],
        // The repeat of a request changes nothing.
        GivenUp::Drain if new.runs != old.runtime.runs => old.runtime.drain_runs().cloned().collect(),
        GivenUp::Drain | GivenUp::Nothing => Vec::new(),
    };
    let abandoned = old.runtime.teardown().filter(|_| new.generation() != old.runtime.generation());
    for id in given_up.iter().chain(abandoned.map(Run::id)) {
        resolve_run(tx, old, id).await?;
    }
    match (old.runtime.is_disputed(), new.is_disputed()) {
        (false, true) => {
            let alert = Alert::new(AlertKind::Conflict, old.namespace.clone(), old.name.clone(), tx.now());
            alerts::fire(tx, &Alert { node_id: Some(old.node.clone()), ..alert }).await
        }
        (true, false) => alerts::resolve(tx, AlertKind::Conflict, old.node.as_str()).await,
        _ => Ok(()),
    }
}

async fn resolve_run(tx: &mut Tx<'_>, node: &StoredRuntime, id: &RunId) -> Result<()> {
    if may_have_alerts(tx, node) {
        for kind in RUN_ALERTS {
            alerts::resolve(tx, kind, id.as_str()).await?;
        }
    }
    Ok(())
}

/// Spares the usual run a statement. An alert may also have been fired since the node was loaded.
fn may_have_alerts(tx: &Tx<'_>, node: &StoredRuntime) -> bool {
    node.has_alerts || tx.will_wake(&Topic::Alerts)
}

async fn record_rehearsal(tx: &mut Tx<'_>, node: &StoredRuntime, run: &Run, view: &api::Run) -> Result<()> {
    let failure = match &view.error {
        None => None,
        Some(error) if error.code == Code::StepFailed => Some(error.message.clone()),
        // Nothing was learned about the steps. The status shows an offline node or another's failed teardown anyway.
        Some(error) if matches!(error.code, Code::NodeUnreachable | Code::Cancelled) => return Ok(()),
        Some(error) => match view.steps.iter().find(|step| step.state == StepState::Failed) {
            Some(step) => Some(format!("step {} {}", step.name, step.detail.as_deref().unwrap_or("failed"))),
            None if error.code == Code::Blocked => None,
            None => Some(error.message.clone()),
        },
    };
    match failure {
        Some(_) => alerts::fire(tx, &alert(AlertKind::RehearsalFailed, node, view, tx.now())).await?,
        None => alerts::resolve(tx, AlertKind::RehearsalFailed, node.node.as_str()).await?,
    }
    rehearsals::set_last(tx, &node.node, run, failure).await
}

fn alert(kind: AlertKind, node: &StoredRuntime, run: &api::Run, now: Time) -> Alert {
    let step = run.steps.iter().find(|step| matches!(step.state, StepState::Failed | StepState::Unknown));
    Alert {
        node_id: Some(node.node.clone()),
        runbook: Some(run.runbook.clone()),
        run_id: Some(run.id.clone()),
        run_kind: Some(run.kind),
        step: step.map(|step| step.name.clone()),
        code: run.error.as_ref().map(|error| error.code),
        ..Alert::new(kind, node.namespace.clone(), node.name.clone(), now)
    }
}
