//! The runbook, actions and options that hand-written scenarios are built from.

use std::time::Duration;

use lastrites_model::api::{Code, RunOptions};
use lastrites_model::runbook::IfUnreachable;
use lastrites_protocol::Outcome;

use crate::simulation::{Simulation, outline};

pub(crate) const TWO_STEPS: &str = "[[step]]\nname = 'stop'\nrun = ':'\n[[step]]\nname = 'leave'\nrun = ':'\n";

/// A simulation in which node 0 is running the first step of its teardown.
pub(crate) fn in_first_step(runbook: &str) -> Simulation {
    let mut sim = Simulation::new(outline(runbook));
    request(&mut sim, 0, RunOptions::default());
    sim
}

/// Requests the teardown of node `n`.
pub(crate) fn request(sim: &mut Simulation, n: usize, options: RunOptions) {
    sim.teardown(n, options, false).unwrap();
    sim.settle();
}

pub(crate) fn end_step(sim: &mut Simulation, n: usize, outcome: &Outcome) {
    assert!(sim.end_steps(n, outcome), "no step was running");
    sim.settle();
}

pub(crate) fn wait(sim: &mut Simulation, seconds: u64) {
    sim.wait(Duration::from_secs(seconds));
    sim.settle();
}

pub(crate) fn error_code(sim: &Simulation, n: usize) -> Option<Code> {
    sim.teardown_view(n).error.map(|error| error.code)
}

pub(crate) fn resume() -> RunOptions {
    RunOptions { resume: true, ..RunOptions::default() }
}

pub(crate) fn skip(step: &str) -> RunOptions {
    RunOptions { skip: vec![step.parse().unwrap()], ..RunOptions::default() }
}

pub(crate) fn skip_if_offline() -> RunOptions {
    RunOptions { wait_ms: Some(0), if_unreachable: Some(IfUnreachable::Skip), ..RunOptions::default() }
}
