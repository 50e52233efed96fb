//! Runs a script on the controller, passing its output to the store and a cancel to it.

use std::io;
use std::os::fd::AsFd;

use lastrites_model::machine::Action;
use lastrites_model::{NodeId, RunId};
use lastrites_protocol::message::Output;
use lastrites_protocol::{AttemptId, Outcome, StepBody};
use lastrites_script::Job;
use tokio::sync::mpsc;

use crate::controller::Context;
use crate::error::Result;
use crate::fleet::orders::ControllerStep;
use crate::store::output::{self, PIECE_SIZE};
use crate::store::{Actor, ledgers};
use crate::wake::Topic;

enum Progress {
    Wrote(Vec<u8>),
    Ended(Outcome),
}

pub(super) async fn run(context: &Context, node: &NodeId, step: ControllerStep) -> Outcome {
    // The setting may have been on when the runbook was set.
    if !context.config.allow_scripts {
        return Outcome::NotStarted("scripts on the controller need `allow_scripts = true` in its config".to_owned());
    }
    let (run, attempt) = (step.run.clone(), step.attempt.clone());
    let mut errands = context.store.subscribe([Topic::Errands(node.clone())]);
    let (mut progress, canceller) = match spawn(step) {
        Ok(started) => started,
        Err(error) => return Outcome::NotStarted(error.to_string()),
    };
    let mut canceller = Some(canceller);
    let (mut offset, mut look) = (0, true);
    loop {
        if std::mem::take(&mut look) {
            match is_cancelled(context, node, &attempt).await {
                Ok(cancelled) => drop(canceller.take_if(|_| cancelled)),
                Err(error) => context.report(&error),
            }
        }
        let first = tokio::select! {
            first = progress.recv() => first.unwrap_or(Progress::Ended(Outcome::Lost)),
            _ = errands.next() => {
                look = true;
                continue;
            }
        };
        let (bytes, outcome) = gather(first, &mut progress);
        let output = Output { attempt: attempt.clone(), offset, bytes };
        offset += output.bytes.len() as u64;
        if let Err(error) = keep(context, &run, &output).await {
            context.report(&error);
        }
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
}

/// Closing the pipe that is returned cancels the script. The channel needs no bound, since the
/// output that a script keeps has one.
fn spawn(step: ControllerStep) -> io::Result<(mpsc::UnboundedReceiver<Progress>, io::PipeWriter)> {
    let (cancel, canceller) = io::pipe()?;
    let (sender, progress) = mpsc::unbounded_channel();
    // The kernel kills the script when the thread that started it ends, so it gets one to itself.
    std::thread::Builder::new().name("script".to_owned()).spawn(move || {
        let report = |progress| drop(sender.send(progress));
        let body = StepBody::from_bytes(&step.body).map_err(|error| error.to_string());
        match body.and_then(|body| Job::prepare(&body, step.rehearse, step.context.environment(&step.attempt))) {
            Ok(job) => {
                let ended = job.run(step.timeout, cancel.as_fd(), &mut |bytes| report(Progress::Wrote(bytes.to_vec())));
                report(Progress::Ended(ended.outcome.clone()));
                ended.drain();
            }
            Err(why) => report(Progress::Ended(Outcome::NotStarted(why))),
        }
    })?;
    Ok((progress, canceller))
}

/// Joins `first` with what else is waiting.
fn gather(first: Progress, progress: &mut mpsc::UnboundedReceiver<Progress>) -> (Vec<u8>, Option<Outcome>) {
    let (mut bytes, mut next) = (Vec::new(), Some(first));
    loop {
        match next {
            Some(Progress::Wrote(more)) => bytes.extend(more),
            Some(Progress::Ended(outcome)) => return (bytes, Some(outcome)),
            None => return (bytes, None),
        }
        next = if bytes.len() < PIECE_SIZE { progress.try_recv().ok() } else { None };
    }
}

async fn is_cancelled(context: &Context, node: &NodeId, attempt: &AttemptId) -> Result<bool> {
    let stored = ledgers::load(&mut *context.store.read().await?, node).await?;
    Ok(stored.ledger.errands().contains(&Action::Cancel(attempt.clone())))
}

async fn keep(context: &Context, run: &RunId, output: &Output) -> Result<()> {
    if output.bytes.is_empty() {
        return Ok(());
    }
    let mut tx = context.store.begin(Actor::Controller).await?;
    output::append(&mut tx, run, output).await?;
    tx.commit().await
}
