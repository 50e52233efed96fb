//! `lastrites status` for 10,000 nodes.

use std::time::Instant;

use lastrites_tests::{Swarm, until};

use crate::measure::interleaved;
use crate::table::{Table, at_most};
use crate::{EMPTY_SCRIPT, fleet_with};

const NODES: usize = 10_000;
const ITERATIONS: usize = 10;

pub(crate) fn measure(table: &mut Table) {
    let fleet = fleet_with(EMPTY_SCRIPT);
    let swarm = Swarm::start(&fleet.cli.token("--runbook web"), NODES);
    until("all have joined", || swarm.has_linked(1));
    let mut report = |what, ready: usize| {
        let time = || {
            let start = Instant::now();
            fleet.cli.run("status").says(&format!("\n{ready} of "));
            start.elapsed().as_secs_f64() * 1e3
        };
        let [sample] = interleaved(ITERATIONS, [&time]);
        table.figure_with_verdict(what, sample.show("ms"), at_most(sample.max(), 1000.0, " ms"));
    };
    report("**`status` of 10,000 stand-in nodes**, all ready", NODES);
    fleet.set_file("web", "web.toml", "[[step]]\nname = 'a'\nrun = 'true'\nsecrets = ['unset']");
    report("With a finding for each", 0);
}
