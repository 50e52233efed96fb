//! A chaos test: many teardowns under random faults, checked against records that the steps write themselves.
//!
//! `LASTRITES_TEST_STORM` is the number of teardowns on each store, and `LASTRITES_TEST_SEED` selects the faults.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod faults;
mod follower;
mod overload;
mod target;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use lastrites_tests::{Agent, Postgres, Site, eventually};

use self::faults::{MAX_PARALLEL, Storm};
use self::follower::Follower;
use self::target::Target;

const AT_A_TIME: usize = 30;
/// Three of this many hosts have the runbook with `max_parallel`.
const LIMITED_EVERY: usize = 30;
const BETWEEN_FAULTS: Duration = Duration::from_millis(1500);
const STALL: Duration = Duration::from_secs(180);

/// Each test uses all cores, so only one runs at a time.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[test]
fn on_sqlite_no_step_runs_twice_or_on_the_wrong_host_and_no_success_is_false() {
    run_storm(|_| None);
}

#[test]
fn on_postgresql_no_step_runs_twice_or_on_the_wrong_host_and_no_success_is_false() {
    run_storm(|site| Some(Postgres::new(site)));
}

fn run_storm(server: impl FnOnce(&Site) -> Option<Postgres>) {
    let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (total, seed) = (setting("LASTRITES_TEST_STORM", 90), setting("LASTRITES_TEST_SEED", 1));
    let site = Site::with_short_keepalive();
    let server = server(&site);
    // On SQLite, an entry has the time of the controller, whose clock the storm sets back.
    let mut follower = server.is_some().then(Follower::default);
    let mut storm = Storm::new(&site, server, &target::steps(), seed as u64);
    let [token, limited] = ["web", "limited"].map(|name| storm.cli(0).token(&format!("--runbook {name} --ttl 2d")));
    let mut bystander = Agent::new(&site.host(), "bystander", &token);
    bystander.connect();

    let (mut targets, mut ended, start) = (Vec::new(), Vec::new(), Instant::now());
    let (mut last_fault, mut last_end, mut turn) = (start, start, 0);
    while ended.len() < total {
        while targets.len() < AT_A_TIME.min(total - ended.len()) {
            let number = ended.len() + targets.len();
            targets.push(Target::new(&site, number, if number % LIMITED_EVERY < 3 { &limited } else { &token }));
        }
        if last_fault.elapsed() >= BETWEEN_FAULTS {
            storm.inject_fault(&mut targets);
            last_fault = Instant::now();
        }
        storm.recover();
        follower.iter_mut().for_each(|follower| follower.advance(storm.cli(turn)));
        turn += 1 + targets.len() % 2;
        for index in (0..targets.len()).rev() {
            turn += 1;
            if let Some(end) = targets[index].advance(storm.cli(turn)) {
                targets.swap_remove(index);
                ended.push(end);
                last_end = Instant::now();
            }
        }
        assert!(last_end.elapsed() < STALL, "{} teardowns do not finish", targets.len());
        thread::sleep(Duration::from_millis(50));
    }

    // Check again, to catch a step that ran after its teardown had ended.
    ended.iter().for_each(|end| end.check(&site));
    let (record, ids) = (site.read("began"), ended.iter().map(|end| end.id.as_str()).collect::<BTreeSet<_>>());
    assert!(record.lines().all(|start| ids.contains(start.split(' ').next().unwrap())), "a step ran for another node");
    assert!(!storm.faults.is_empty());
    let mut read = |line: &str| {
        eventually("the fleet has recovered", || {
            storm.recover();
            Some(storm.cli(0).run(line)).filter(|ended| ended.status.success()).map(|ended| ended.json())
        })
    };
    let nodes = read("node list --json");
    let limited = nodes.as_array().unwrap().iter().filter(|node| node["runbook"] == "limited");
    let most = most_at_once(&record, limited.filter_map(|node| node["id"].as_str()));
    assert!((1..=MAX_PARALLEL).contains(&most), "{most} teardowns of the limited runbook ran at once");
    let followed = follower.map_or(0, |follower| follower.check(&read("audit --json")));
    let (unknown, faults) = (ended.iter().map(|end| end.skipped.len()).sum::<usize>(), &storm.faults);
    let starts = record.lines().count();
    println!("{total} teardowns in {:.0?}: {starts} starts, {unknown} unknown, {faults:?}", start.elapsed());
    println!("at most {most} of the limited at once, {followed} audit entries followed");
}

/// A teardown has its slot at least from the start of its first step to the start of its last.
fn most_at_once<'a>(record: &str, nodes: impl Iterator<Item = &'a str>) -> usize {
    let starts = |node| Vec::from_iter(record.lines().enumerate().filter(move |(_, line)| line.starts_with(node)));
    let spans: Vec<_> = nodes.map(starts).filter_map(|starts| Some(starts.first()?.0..=starts.last()?.0)).collect();
    spans.iter().map(|span| spans.iter().filter(|other| other.contains(span.start())).count()).max().unwrap_or(0)
}
