//! Runs a built-in on the controller: tries again after each passing error, until its time is up.

use std::sync::Arc;
use std::time::Duration;

use lastrites_model::format_duration;
use lastrites_protocol::Outcome;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::step::{Progress, Started};
use crate::built_ins::{self, Failure, Task};
use crate::context::Context;
use crate::fleet::orders::ControllerStep;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) fn start(context: &Arc<Context>, step: ControllerStep, uses: String, with: &str) -> Result<Started, String> {
    let with = serde_json::from_str(with).map_err(|error| format!("cannot read its `with`: {error}"))?;
    let ((sender, progress), (canceller, cancel)) = (mpsc::unbounded_channel(), oneshot::channel::<()>());
    let (ControllerStep { run, attempt, rehearse, timeout, node, context: told, .. }, lines) = (step, sender.clone());
    let task = Task {
        context: context.clone(),
        node,
        vars: told.vars,
        with,
        run,
        step: attempt.step,
        rehearse,
        output: Box::new(move |line| drop(lines.send(Progress::Wrote(line.into_bytes())))),
        standing: Default::default(),
    };
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            _ = cancel => Outcome::Cancelled,
            result = persist(&uses, &task) => match result {
                Ok(()) => Outcome::SUCCESS,
                Err(why) => failed(&task, &why),
            },
            () = sleep(timeout) => match task.waiting_for() {
                Some(why) => failed(&task, &format!("timed out after {}: {why}", format_duration(timeout))),
                None => Outcome::TimedOut,
            },
        };
        drop(sender.send(Progress::Ended(if task.is_in_doubt() { Outcome::Lost } else { outcome })));
    });
    Ok(Started { progress, canceller: Box::new(canceller) })
}

/// A rehearsal asks whether it would work now, and so gets one try.
async fn persist(uses: &str, task: &Task) -> Result<(), String> {
    let mut pause = FIRST_PAUSE;
    loop {
        match built_ins::run(uses, task).await {
            Ok(()) => return Ok(()),
            Err(Failure::Passing(why)) if !task.rehearse && !task.is_in_doubt() => task.waiting(why),
            Err(Failure::Passing(why) | Failure::Lasting(why)) => return Err(why),
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn failed(task: &Task, why: &str) -> Outcome {
    task.say(why);
    Outcome::Failed(task.harmless(why))
}
