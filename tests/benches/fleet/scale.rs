//! 100,000 nodes on PostgreSQL, with as few controllers as the limit on open files allows.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lastrites_tests::{Agent, Console, Controller, Fleet, Postgres, Site};
use nix::sys::resource::{Resource, getrlimit};

use crate::measure::{Sample, cpu_percent, interleaved, memory, patiently, time, time_cli, time_teardown};
use crate::swarms::{Counts, SwarmProcess};
use crate::table::{Table, at_most, grows};
use crate::{EMPTY_SCRIPT, fleet_of, join};

const NODES: usize = 100_000;
/// The fleet that a restart of the large one is compared with.
const FEWER: usize = 10_000;
/// Two keepalive periods.
const IDLE: Duration = Duration::from_secs(30);
/// The tables that are written by the clock, however many nodes there are, are left out.
const ROWS_WRITTEN: &str = "SELECT SUM(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables
    WHERE relname <> 'controllers'";
/// PostgreSQL reports the statistics of an idle session this much later.
const STATISTICS_DELAY: Duration = Duration::from_secs(12);

struct Cluster {
    swarms: Vec<SwarmProcess>,
    /// A real one, on the first controller.
    agent: Agent,
    others: Vec<Controller>,
    fleet: Fleet,
    server: Postgres,
}

pub(crate) fn measure(table: &mut Table) {
    let mut small = Cluster::new();
    small.add_nodes(FEWER);
    let (_, fewer_back) = small.restart();
    drop(small);

    let mut cluster = Cluster::new();
    let empty = cluster.time_teardowns();
    let start = Instant::now();
    cluster.add_nodes(NODES);
    let what = format!("**100,000 stand-in nodes** join {} controllers on PostgreSQL", cluster.swarms.len());
    table.figure(&what, format!("{:.0} s, once", start.elapsed().as_secs_f64()));
    measure_idle(table, &mut cluster);
    let loaded = cluster.time_teardowns();
    table.figure("One teardown", loaded.show("ms"));
    table.figure_with_verdict(
        "The same before they joined",
        empty.show("ms"),
        grows(loaded.median(), empty.median(), 2.0),
    );
    measure_reads(table, &cluster.fleet);

    let (awaited, back) = cluster.restart();
    table.figure("From `kill -9` of every controller until all are back", format!("{back:.0} s, once"));
    let linear = grows(back, fewer_back, 1.2 * (NODES / FEWER) as f64);
    table.figure_with_verdict("The same for 10,000", format!("{fewer_back:.1} s, once"), linear);
    table.figure("The teardown of a node that is not back yet, 5 s after the restart", awaited.show("s"));

    let seconds = time_cli(&cluster.fleet.cli, "teardown --selector role=web --yes") / 1e3;
    patiently("each has run its step once", || cluster.count(|counts| counts.steps) == NODES);
    table.figure("All torn down by selector", format!("{seconds:.0} s, once"));
    let peak = cluster.gigabytes("VmHWM");
    table.figure_with_verdict("The controllers' peak memory", format!("{peak:.2} GB"), at_most(peak, 5.0, " GB"));
}

fn measure_idle(table: &mut Table, cluster: &mut Cluster) {
    sleep(STATISTICS_DELAY);
    let rows = |server: &Postgres| server.ask(ROWS_WRITTEN).parse::<f64>().expect("it is a number");
    let before = rows(&cluster.server);
    let cpu = cpu_percent(&Vec::from_iter(cluster.controllers().map(|it| it.process().pid())), IDLE);
    let (written, held) = (rows(&cluster.server) - before, cluster.gigabytes("VmRSS"));
    table.figure_with_verdict("The controllers' memory when idle", format!("{held:.2} GB"), at_most(held, 5.0, " GB"));
    table.figure("Of a core when idle, over 30 s", format!("{cpu:.0} %"));
    table.figure_with_verdict("Rows written meanwhile, except for leases", written, at_most(written, 0.0, ""));
}

fn measure_reads(table: &mut Table, fleet: &Fleet) {
    let mut report =
        |what: &str, measure: &dyn Fn() -> f64| table.figure(what, interleaved(5, [measure])[0].show("ms"));
    for line in ["node show real", "node list --selector role=real", "status --selector role=real", "status"] {
        report(&format!("`{line}`"), &|| time_cli(&fleet.cli, line));
    }
    let metrics = format!("--silent --fail --insecure {}/metrics", fleet.controller.url());
    report("`/metrics`", &|| time(&fleet.site.host(), "curl", &metrics));
    let console = Console::signed_in(&fleet.controller, &fleet.cli);
    for page in ["", "/nodes", "/nodes?selector=role%3Dreal", "/runs", "/runbooks", "/audit"] {
        report(&format!("`/ui{page}`"), &|| {
            let start = Instant::now();
            console.get(page).has_status(200);
            start.elapsed().as_secs_f64() * 1e3
        });
    }
}

impl Cluster {
    fn new() -> Self {
        let site = Site::new();
        let (server, mut controller) = (Postgres::new(&site), Controller::new(&site.host()));
        controller.database_url = Some(server.url());
        let fleet = fleet_of(controller, EMPTY_SCRIPT);
        let agent = join(&fleet, "real", &fleet.cli.token("--runbook web --label role=real"));
        Self { swarms: Vec::new(), agent, others: Vec::new(), fleet, server }
    }

    /// Each controller gets its nodes when the one before has all of its own.
    fn add_nodes(&mut self, nodes: usize) {
        let (_, open_files) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit can be read");
        // A controller keeps a sixteenth for its own steps, and some hundreds are left for callers.
        let count = nodes.div_ceil(open_files as usize * 15 / 16 - 500);
        for index in 0..count {
            let mut cli = self.fleet.cli.clone();
            if index > 0 {
                let mut other = self.fleet.another_controller();
                other.start();
                cli = cli.env("LASTRITES_URL", other.url());
                self.others.push(other);
            }
            let (token, total) = (cli.token("--runbook web --label role=web"), nodes * (index + 1) / count);
            let size = total - self.count(|counts| counts.joined);
            self.swarms.push(SwarmProcess::start(&self.fleet.site, &format!("swarm{index}"), &token, size));
            patiently("all have joined", || self.count(|counts| counts.joined) == total);
        }
    }

    fn controllers(&mut self) -> impl Iterator<Item = &mut Controller> {
        [&mut self.fleet.controller].into_iter().chain(&mut self.others)
    }

    fn count(&self, of: fn(Counts) -> usize) -> usize {
        self.swarms.iter().map(SwarmProcess::counts).map(of).sum()
    }

    fn gigabytes(&mut self, field: &str) -> f64 {
        self.controllers().map(|controller| memory(controller.process().pid(), field)).sum::<f64>() / 1e9
    }

    fn time_teardowns(&self) -> Sample {
        let [sample] = interleaved(100, [&|| time_teardown(&self.fleet.cli, &self.agent.id)]);
        sample
    }

    /// Returns how long the teardown of the real node takes if it connects into the queue, and the seconds until all
    /// nodes are back.
    fn restart(&mut self) -> (Sample, f64) {
        let (nodes, start, mut awaited) = (self.count(|counts| counts.joined), Instant::now(), Sample::default());
        self.agent.kill();
        self.controllers().for_each(|controller| drop(controller.kill()));
        self.controllers().for_each(Controller::start);
        sleep(Duration::from_secs(5));
        self.agent.start();
        awaited.push(time_teardown(&self.fleet.cli, &self.agent.id) / 1e3);
        patiently("all are back", || self.count(|counts| counts.back) == nodes);
        (awaited, start.elapsed().as_secs_f64())
    }
}
