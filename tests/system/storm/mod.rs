//! Teardowns while everything fails, judged by the steps' own records.
//!
//! `LASTRITES_TEST_STORM` is the number of teardowns on each store, and `LASTRITES_TEST_SEED` picks the faults.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod faults;
mod victim;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use lastrites_tests::{Agent, Postgres, Site};

use self::faults::Storm;
use self::victim::Victim;

const AT_A_TIME: usize = 30;
const BETWEEN_FAULTS: Duration = Duration::from_millis(1500);
const STALL: Duration = Duration::from_secs(180);

/// Each keeps the cores busy by itself.
static TURN: Mutex<()> = Mutex::new(());

#[test]
fn on_sqlite_no_step_runs_twice_or_on_the_wrong_host_and_no_success_is_false() {
    weather(|_| None);
}

#[test]
fn on_postgresql_no_step_runs_twice_or_on_the_wrong_host_and_no_success_is_false() {
    weather(|site| Some(Postgres::new(site)));
}

fn weather(server: impl FnOnce(&Site) -> Option<Postgres>) {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (total, seed) = (setting("LASTRITES_TEST_STORM", 90), setting("LASTRITES_TEST_SEED", 1));
    let site = Site::with_short_keepalive();
    let mut storm = Storm::new(&site, server(&site), &victim::steps(), seed as u64);
    let token = storm.cli(0).token("--runbook web --ttl 2d");
    let mut bystander = Agent::new(&site.host(), "bystander", &token);
    bystander.connect();

    let (mut victims, mut ended, began) = (Vec::new(), Vec::new(), Instant::now());
    let (mut last_fault, mut last_end, mut turn) = (began, began, 0);
    while ended.len() < total {
        while victims.len() < AT_A_TIME.min(total - ended.len()) {
            victims.push(Victim::new(&site, ended.len() + victims.len(), &token));
        }
        if last_fault.elapsed() >= BETWEEN_FAULTS {
            storm.strike(&mut victims);
            last_fault = Instant::now();
        }
        storm.mend();
        turn += 1 + victims.len() % 2;
        for index in (0..victims.len()).rev() {
            turn += 1;
            if let Some(end) = victims[index].advance(storm.cli(turn)) {
                victims.swap_remove(index);
                ended.push(end);
                last_end = Instant::now();
            }
        }
        assert!(last_end.elapsed() < STALL, "{} teardowns cannot be brought to an end", victims.len());
        thread::sleep(Duration::from_millis(50));
    }

    // Once more, for a step that ran after its teardown was over.
    ended.iter().for_each(|end| end.check(&site));
    let (record, ids) = (site.read("began"), ended.iter().map(|end| end.id.as_str()).collect::<BTreeSet<_>>());
    assert!(record.lines().all(|start| ids.contains(start.split(' ').next().unwrap())), "a step ran for another node");
    assert!(!storm.faults.is_empty());
    let (unknown, faults) = (ended.iter().map(|end| end.skipped.len()).sum::<usize>(), &storm.faults);
    let starts = record.lines().count();
    println!("{total} teardowns in {:.0?}: {starts} starts, {unknown} unknown, {faults:?}", began.elapsed());
}
