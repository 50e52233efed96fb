//! Thousands of nodes on one controller: idle, through a restart, and torn down.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lastrites_tests::{Controller, Fleet, Postgres, Site, Swarm, until};

use crate::measure::{Sample, memory, share_of_a_core, time_cli};
use crate::table::{Table, at_most, grows};
use crate::{EMPTY_SCRIPT, fleet_of, fleet_with, plot};

const SIZES: [usize; 4] = [1_000, 2_500, 5_000, 10_000];
const ROUNDS: usize = 3;
/// Two keepalives.
const IDLE: Duration = Duration::from_secs(30);
const PROBE_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Figures {
    pub(crate) nodes: usize,
    pub(crate) idle_megabytes: Sample,
    pub(crate) peak_megabytes: Sample,
    pub(crate) restart_seconds: Sample,
    pub(crate) teardown_seconds: Sample,
    idle_share: Sample,
    slowest_answer_ms: Sample,
}

pub(crate) fn measure(table: &mut Table) {
    let mut all = SIZES.map(|nodes| Figures { nodes, ..Figures::default() });
    for _ in 0..ROUNDS {
        for figures in &mut all {
            let is_largest = SIZES.last() == Some(&figures.nodes);
            play(fleet_with(EMPTY_SCRIPT), is_largest.then_some(IDLE), figures);
        }
    }
    plot::draw(&table.folder.join("fleet.svg"), &all).expect("the plot can be written");

    let [least, .., most] = &all;
    let mut judge = |what, sample: &Sample, unit: &str, limit| {
        table.judged(what, sample.show(unit), at_most(sample.most(), limit, &format!(" {unit}")));
    };
    judge("**10,000 stand-in nodes**, the controller's memory when idle", &most.idle_megabytes, "MB", 600.0);
    judge("Its peak, through a restart and a teardown of them all", &most.peak_megabytes, "MB", 600.0);
    judge("Of a core when idle, over 30 s", &most.idle_share, "%", 10.0);
    judge("From `kill -9` until all are back", &most.restart_seconds, "s", 45.0);
    judge("The slowest `node show` meanwhile", &most.slowest_answer_ms, "ms", 1000.0);
    judge("All torn down by selector", &most.teardown_seconds, "s", 30.0);
    let scaling = grows(most.teardown_seconds.median(), least.teardown_seconds.median(), 12.0);
    table.judged("The same for a fleet of 1,000", least.teardown_seconds.show("s"), scaling);
}

/// Once, and with no target: the estimate for larger fleets starts from it.
pub(crate) fn measure_on_postgres(table: &mut Table) {
    let site = Site::new();
    let (server, mut controller) = (Postgres::new(&site), Controller::new(&site.host()));
    controller.database_url = Some(server.url());
    let mut figures = Figures { nodes: 10_000, ..Figures::default() };
    play(fleet_of(controller, EMPTY_SCRIPT), None, &mut figures);
    let Figures { restart_seconds, slowest_answer_ms, teardown_seconds, .. } = figures;
    let what = "**10,000 stand-in nodes on PostgreSQL**, from `kill -9` until all are back";
    table.figure(what, format!("{:.1} s, once", restart_seconds.median()));
    table.figure("The slowest `node show` meanwhile", format!("{:.0} ms", slowest_answer_ms.median()));
    table.figure("All torn down by selector", format!("{:.1} s, once", teardown_seconds.median()));
}

/// One life of one fleet.
fn play(mut fleet: Fleet, idle: Option<Duration>, figures: &mut Figures) {
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web"), figures.nodes);
    until("all have joined", || swarm.has_linked(1));
    let pid = fleet.controller.process().pid();
    idle.into_iter().for_each(|period| figures.idle_share.push(share_of_a_core(pid, period)));
    figures.idle_megabytes.push(memory(pid, "VmRSS") / 1e6);

    let began = Instant::now();
    fleet.controller.kill();
    let started = Instant::now();
    fleet.controller.start();
    // A caller that came with the new process has waited for its start too.
    let mut slowest = started.elapsed().as_secs_f64() * 1e3 + time_cli(&fleet.cli, "node show swarm-0");
    until("all are back", || {
        sleep(PROBE_PAUSE);
        slowest = slowest.max(time_cli(&fleet.cli, "node show swarm-0"));
        swarm.has_linked(2)
    });
    figures.restart_seconds.push(began.elapsed().as_secs_f64());
    figures.slowest_answer_ms.push(slowest);

    figures.teardown_seconds.push(time_cli(&fleet.cli, "teardown --selector role=web --yes") / 1e3);
    assert!(swarm.has_run(1), "each node has run its step once");
    figures.peak_megabytes.push(memory(fleet.controller.process().pid(), "VmHWM") / 1e6);
}
