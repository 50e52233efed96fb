//! Supervises one step on the controller: saves its output to the store, and passes on a cancellation.

use lastrites_model::machine::Action;
use lastrites_model::{NodeId, RunId};
use lastrites_protocol::message::Output;
use lastrites_protocol::{AttemptId, Outcome, StepBody, Work};
use tokio::sync::mpsc;

use super::{built_in, script};
use crate::context::Context;
use crate::engine::dispatch::ControllerStep;
use crate::error::Result;
use crate::store::output::{self, PIECE_SIZE};
use crate::store::wakeup::Topic;
use crate::store::{Actor, Lock, node_runtime};

pub(super) enum Progress {
    Output(Vec<u8>),
    Ended(Outcome),
}

pub(super) struct Started {
    /// Unbounded, because a step's output has its own limit.
    pub(super) progress: mpsc::UnboundedReceiver<Progress>,
    /// Dropping this cancels the step.
    pub(super) canceller: Box<dyn Send>,
}

pub(super) async fn run(context: &Context, node: &NodeId, step: ControllerStep) -> Outcome {
    let (run, attempt) = (step.run.clone(), step.attempt.clone());
    let mut pending_actions = context.store.subscribe([Topic::PendingActions(node.clone())]);
    let started =
        StepBody::from_bytes(&step.body).map_err(|error| error.to_string()).and_then(|body| match body.work {
            Work::BuiltIn { uses, with } => built_in::start(context, step, uses, &with),
            Work::Script { .. } => script::start(context, step, body),
        });
    let Started { mut progress, canceller } = match started {
        Ok(started) => started,
        Err(why) => return Outcome::NotStarted(why),
    };
    let mut canceller = Some(canceller);
    let (mut offset, mut check_cancel) = (0, true);
    loop {
        if std::mem::take(&mut check_cancel) {
            match is_cancelled(context, node, &attempt).await {
                Ok(cancelled) => drop(canceller.take_if(|_| cancelled)),
                Err(error) => context.report(&error),
            }
        }
        let first = tokio::select! {
            first = progress.recv() => first.unwrap_or(Progress::Ended(Outcome::Lost)),
            _ = pending_actions.next() => {
                check_cancel = true;
                continue;
            }
        };
        let (bytes, outcome) = combine(first, &mut progress);
        let output = Output { attempt: attempt.clone(), offset, bytes };
        offset += output.bytes.len() as u64;
        if let Err(error) = save_output(context, node, &run, output).await {
            context.report(&error);
        }
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
}

/// Combines `first` with the progress that is already queued.
fn combine(first: Progress, progress: &mut mpsc::UnboundedReceiver<Progress>) -> (Vec<u8>, Option<Outcome>) {
    let (mut bytes, mut next) = (Vec::new(), Some(first));
    loop {
        match next {
            Some(Progress::Output(more)) => bytes.extend(more),
            Some(Progress::Ended(outcome)) => return (bytes, Some(outcome)),
            None => return (bytes, None),
        }
        next = if bytes.len() < PIECE_SIZE { progress.try_recv().ok() } else { None };
    }
}

async fn is_cancelled(context: &Context, node: &NodeId, attempt: &AttemptId) -> Result<bool> {
    let stored = node_runtime::load(&mut context.store.look_up().await?, node).await?;
    Ok(stored.runtime.pending_actions().contains(&Action::Cancel(attempt.clone())))
}

async fn save_output(context: &Context, node: &NodeId, run: &RunId, output: Output) -> Result<()> {
    if output.bytes.is_empty() {
        return Ok(());
    }
    let mut tx = context.store.begin(Lock::on(node), Actor::Controller).await?;
    output::append(&mut tx, run, output).await?;
    tx.commit().await
}
