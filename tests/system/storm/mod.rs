//! A chaos test: many teardowns under random faults, checked against records that the steps write themselves.
//!
//! `LASTRITES_TEST_STORM` is the number of teardowns on each store, and `LASTRITES_TEST_SEED` selects the faults.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod faults;
mod target;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use lastrites_tests::{Agent, Postgres, Site};

use self::faults::Storm;
use self::target::Target;

const AT_A_TIME: usize = 30;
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
    let mut storm = Storm::new(&site, server(&site), &target::steps(), seed as u64);
    let token = storm.cli(0).token("--runbook web --ttl 2d");
    let mut bystander = Agent::new(&site.host(), "bystander", &token);
    bystander.connect();

    let (mut targets, mut ended, start) = (Vec::new(), Vec::new(), Instant::now());
    let (mut last_fault, mut last_end, mut turn) = (start, start, 0);
    while ended.len() < total {
        while targets.len() < AT_A_TIME.min(total - ended.len()) {
            targets.push(Target::new(&site, ended.len() + targets.len(), &token));
        }
        if last_fault.elapsed() >= BETWEEN_FAULTS {
            storm.inject_fault(&mut targets);
            last_fault = Instant::now();
        }
        storm.recover();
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
    let (unknown, faults) = (ended.iter().map(|end| end.skipped.len()).sum::<usize>(), &storm.faults);
    let starts = record.lines().count();
    println!("{total} teardowns in {:.0?}: {starts} starts, {unknown} unknown, {faults:?}", start.elapsed());
}
