//! Thousands of nodes on one controller: idle, through a restart, and torn down.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lastrites_tests::{Fleet, Swarm, until};

use crate::measure::{Sample, cpu_percent, memory, time_cli};
use crate::table::{Table, at_most, grows};
use crate::{EMPTY_SCRIPT, fleet_with, plot};

const SIZES: [usize; 4] = [1_000, 2_500, 5_000, 10_000];
const ITERATIONS: usize = 3;
/// Two keepalive periods.
const IDLE: Duration = Duration::from_secs(30);
const PROBE_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Figures {
    pub(crate) nodes: usize,
    pub(crate) idle_megabytes: Sample,
    pub(crate) peak_megabytes: Sample,
    pub(crate) restart_seconds: Sample,
    pub(crate) teardown_seconds: Sample,
    idle_cpu_percent: Sample,
    slowest_response_ms: Sample,
}

pub(crate) fn measure(table: &mut Table) {
    let mut all = SIZES.map(|nodes| Figures { nodes, ..Figures::default() });
    for _ in 0..ITERATIONS {
        for figures in &mut all {
            let is_largest = SIZES.last() == Some(&figures.nodes);
            measure_once(fleet_with(EMPTY_SCRIPT), is_largest.then_some(IDLE), figures);
        }
    }
    plot::draw(&table.directory.join("fleet.svg"), &all).expect("the plot can be written");

    let [smallest, .., largest] = &all;
    let mut report = |what, sample: &Sample, unit: &str, limit| {
        table.figure_with_verdict(what, sample.show(unit), at_most(sample.max(), limit, &format!(" {unit}")));
    };
    report("**10,000 stand-in nodes**, the controller's memory when idle", &largest.idle_megabytes, "MB", 600.0);
    report("Its peak, through a restart and a teardown of them all", &largest.peak_megabytes, "MB", 600.0);
    report("Of a core when idle, over 30 s", &largest.idle_cpu_percent, "%", 10.0);
    report("From `kill -9` until all are back", &largest.restart_seconds, "s", 45.0);
    report("The slowest `node show` meanwhile", &largest.slowest_response_ms, "ms", 1000.0);
    report("All torn down by selector", &largest.teardown_seconds, "s", 30.0);
    let scaling = grows(largest.teardown_seconds.median(), smallest.teardown_seconds.median(), 12.0);
    table.figure_with_verdict("The same for a fleet of 1,000", smallest.teardown_seconds.show("s"), scaling);
}

/// Measures one fleet as it joins, idles, reconnects after a controller restart, and is torn down.
fn measure_once(mut fleet: Fleet, idle: Option<Duration>, figures: &mut Figures) {
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web"), figures.nodes);
    until("all have joined", || swarm.has_linked(1));
    let pid = fleet.controller.process().pid();
    idle.into_iter().for_each(|period| figures.idle_cpu_percent.push(cpu_percent(&[pid], period)));
    figures.idle_megabytes.push(memory(pid, "VmRSS") / 1e6);

    let start = Instant::now();
    fleet.controller.kill();
    let restart = Instant::now();
    fleet.controller.start();
    // A request that arrived as the new process started would also have waited for the startup.
    let mut slowest = restart.elapsed().as_secs_f64() * 1e3 + time_cli(&fleet.cli, "node show swarm-0");
    until("all are back", || {
        sleep(PROBE_PAUSE);
        slowest = slowest.max(time_cli(&fleet.cli, "node show swarm-0"));
        swarm.has_linked(2)
    });
    figures.restart_seconds.push(start.elapsed().as_secs_f64());
    figures.slowest_response_ms.push(slowest);

    figures.teardown_seconds.push(time_cli(&fleet.cli, "teardown --selector role=web --yes") / 1e3);
    assert!(swarm.has_run(1), "each node has run its step once");
    figures.peak_megabytes.push(memory(fleet.controller.process().pid(), "VmHWM") / 1e6);
}
