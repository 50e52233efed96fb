//! Starts a script on the controller.

use std::io;
use std::os::fd::AsFd;

use lastrites_protocol::{Outcome, StepBody};
use lastrites_script::Job;
use tokio::sync::mpsc;

use super::step::{Progress, Started};
use crate::context::Context;
use crate::engine::dispatch::ControllerStep;

pub(super) fn start(context: &Context, step: ControllerStep, body: StepBody) -> Result<Started, String> {
    // Check again: the setting may have been turned off after the runbook was set.
    if !context.config.allow_scripts {
        return Err("scripts on the controller need `allow_scripts = true` in its config".to_owned());
    }
    let (cancel, canceller) = io::pipe().map_err(|error| error.to_string())?;
    let (sender, progress) = mpsc::unbounded_channel();
    let run = move || {
        let report = |progress| drop(sender.send(progress));
        match Job::prepare(&body, step.rehearse, step.context.environment(&step.attempt)) {
            Ok(job) => {
                let ended =
                    job.run(step.timeout, cancel.as_fd(), &mut |bytes| report(Progress::Output(bytes.to_vec())));
                report(Progress::Ended(ended.outcome.clone()));
                ended.drain();
            }
            Err(why) => report(Progress::Ended(Outcome::NotStarted(why))),
        }
    };
    // The kernel kills the script when the thread that started it ends, so each script gets its own thread.
    std::thread::Builder::new().name("script".to_owned()).spawn(run).map_err(|error| error.to_string())?;
    Ok(Started { progress, canceller: Box::new(canceller) })
}
