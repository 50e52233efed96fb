//! Runs a built-in on the controller, and retries it after each transient failure until its timeout.

use std::time::Duration;

use lastrites_model::format_duration;
use lastrites_protocol::Outcome;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::step::{Progress, Started};
use crate::built_ins::{self, Failure, Invocation};
use crate::context::Context;
use crate::engine::dispatch::ControllerStep;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) fn start(context: &Context, step: ControllerStep, uses: String, with: &str) -> Result<Started, String> {
    let with = serde_json::from_str(with).map_err(|error| format!("cannot read its `with`: {error}"))?;
    let ((sender, progress), (canceller, cancel)) = (mpsc::unbounded_channel(), oneshot::channel::<()>());
    let (ControllerStep { run, attempt, rehearse, timeout, node, context: step_context, .. }, lines) =
        (step, sender.clone());
    let invocation = Invocation {
        store: context.store.clone(),
        connections: context.config.connections.clone(),
        node,
        vars: step_context.vars,
        reason: step_context.reason,
        with,
        run,
        step: attempt.step,
        rehearse,
        output: Box::new(move |line| drop(lines.send(Progress::Output(line.into_bytes())))),
        state: Default::default(),
    };
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            _ = cancel => Outcome::Cancelled,
            result = run_with_retries(&uses, &invocation) => match result {
                Ok(()) => Outcome::SUCCESS,
                Err(why) => failed(&invocation, &why),
            },
            () = sleep(timeout) => match invocation.waiting_for() {
                Some(why) => failed(&invocation, &format!("timed out after {}: {why}", format_duration(timeout))),
                None => Outcome::TimedOut,
            },
        };
        drop(sender.send(Progress::Ended(if invocation.is_in_doubt() { Outcome::Lost } else { outcome })));
    });
    Ok(Started { progress, canceller: Box::new(canceller) })
}

/// A rehearsal tests whether the step would work now, so it is not retried.
async fn run_with_retries(uses: &str, invocation: &Invocation) -> Result<(), String> {
    let mut pause = FIRST_PAUSE;
    loop {
        match built_ins::run(uses, invocation).await {
            Ok(()) => return Ok(()),
            Err(Failure::Transient(why)) if !invocation.rehearse && !invocation.is_in_doubt() => {
                invocation.waiting(why)
            }
            Err(Failure::Transient(why) | Failure::Permanent(why)) => return Err(why),
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn failed(invocation: &Invocation, why: &str) -> Outcome {
    invocation.log(why);
    Outcome::Failed(invocation.sanitize(why))
}
