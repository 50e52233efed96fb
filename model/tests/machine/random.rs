//! Seeded random histories of requests, crashes, repeats, delays and lost records.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use lastrites_model::api::{NodeState, RunOptions};
use lastrites_model::machine::{Event, IdentityStatus, LinkEnd, NodeEvent, NodeRuntime, RemovalKind};
use lastrites_model::runbook::{IfUnreachable, OnFailure, OnShutdown, Outline, Side, Step};
use lastrites_protocol::Outcome;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use proptest::{collection, option};

use crate::simulation::{NODES, Simulation};

/// Each step name always runs on the same side, as it would in a runbook that is only being corrected.
const STEPS: [(&str, Side); 4] =
    [("a", Side::Controller), ("b", Side::Node), ("c", Side::Node), ("d", Side::Controller)];

#[derive(Debug, Clone)]
enum Op {
    Teardown(RunOptions, bool),
    Task(&'static str, RunOptions),
    DrainOrResume {
        is_drain: bool,
        options: RunOptions,
        restart: bool,
    },
    Rehearse,
    ShutDown(OnShutdown),
    Notice(RemovalKind, Option<u64>),
    RepeatRequest,
    Cancel(usize),
    Revive,
    SetRunbook(Vec<Step>),
    Contest(bool),
    Connect,
    Cut,
    EndLink(LinkEnd),
    GoDown,
    DeliverLateEvent,
    DeliverToAgent(bool),
    DeliverToController(bool),
    Settle,
    EndSteps(Outcome),
    /// The node falsely reports that it has done the controller's step.
    ReportControllerStep,
    KillAgentAndStep,
    Reboot(bool),
    RollBackJournal(usize),
    /// The step starts, and the host loses its record before the controller learns of the start.
    StartAndLose(bool),
    CrashController,
    StopController,
    Upgrade,
    PauseController(u64),
    Wait(u64),
    Backup,
    Restore,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let sometimes = || prop::bool::weighted(0.25);
    let settings = collection::vec((prop::bool::weighted(0.75), sometimes(), sometimes(), sometimes()), STEPS.len());
    (settings, sometimes()).prop_map(|(settings, disconnects)| {
        let kept = STEPS.iter().zip(settings).filter(|((name, _), (kept, ..))| *kept || *name == "c");
        kept.map(|((name, on), (_, retries, repeatable, tolerated))| Step {
            secrets: Vec::new(),
            name: name.parse().unwrap(),
            on: *on,
            timeout_ms: 600_000,
            retries: retries.into(),
            repeatable,
            on_failure: if tolerated { OnFailure::Continue } else { OnFailure::Stop },
            expect_disconnect: disconnects && *name == "c",
        })
        .collect()
    })
}

fn options() -> impl Strategy<Value = RunOptions> {
    let skip = option::weighted(0.1, select(&STEPS[..]));
    let if_unreachable = option::weighted(0.3, Just(IfUnreachable::Skip));
    (prop::bool::weighted(0.2), skip, if_unreachable, option::of(select(&[0, 20_000][..]))).prop_map(
        |(resume, skip, if_unreachable, wait_ms)| {
            let skip = skip.into_iter().map(|(name, _)| name.parse().unwrap()).collect();
            RunOptions { resume, skip, if_unreachable, wait_ms, ..RunOptions::default() }
        },
    )
}

fn op() -> impl Strategy<Value = Op> {
    let failure = select(vec![Outcome::Exited(1), Outcome::TimedOut]);
    prop_oneof![
        14 => (options(), prop::bool::weighted(0.08)).prop_map(|(options, restart)| Op::Teardown(options, restart)),
        2 => (select(&["x", "y"][..]), options()).prop_map(|(key, options)| Op::Task(key, options)),
        1 => Just(Op::Rehearse),
        2 => select(&[OnShutdown::NodeSteps, OnShutdown::All][..]).prop_map(Op::ShutDown),
        2 => Just(Op::RepeatRequest),
        2 => (0..4usize).prop_map(Op::Cancel),
        2 => Just(Op::Revive),
        2 => steps().prop_map(Op::SetRunbook),
        2 => prop::bool::weighted(0.3).prop_map(Op::Contest),
        12 => Just(Op::Connect),
        2 => Just(Op::Cut),
        5 => select(&[LinkEnd::Closed, LinkEnd::Silent, LinkEnd::Dropped][..]).prop_map(Op::EndLink),
        2 => Just(Op::GoDown),
        2 => Just(Op::DeliverLateEvent),
        8 => prop::bool::weighted(0.2).prop_map(Op::DeliverToAgent),
        8 => prop::bool::weighted(0.2).prop_map(Op::DeliverToController),
        20 => Just(Op::Settle),
        12 => Just(Op::EndSteps(Outcome::SUCCESS)),
        4 => failure.prop_map(Op::EndSteps),
        1 => Just(Op::ReportControllerStep),
        2 => Just(Op::KillAgentAndStep),
        2 => any::<bool>().prop_map(Op::Reboot),
        2 => (0..3usize).prop_map(Op::RollBackJournal),
        2 => any::<bool>().prop_map(Op::StartAndLose),
        2 => Just(Op::CrashController),
        2 => select(&[3, 60, 1000][..]).prop_map(Op::PauseController),
        8 => select(&[1, 4, 30, 130, 130, 1000, 90_000][..]).prop_map(Op::Wait),
    ]
}

fn apply_op(sim: &mut Simulation, backup: &mut [NodeRuntime], n: usize, op: Op) {
    match op {
        Op::Teardown(options, restart) => {
            drop(sim.teardown(n, RunOptions { resume: options.resume && !restart, ..options }, restart))
        }
        Op::Task(key, options) => drop(sim.task(n, key, options)),
        Op::DrainOrResume { is_drain, options, restart } => {
            sim.drain_or_resume(n, is_drain, RunOptions { resume: options.resume && !restart, ..options }, restart)
        }
        Op::Rehearse => {
            let request = sim.request(RunOptions::default());
            let _ = sim.apply(n, Event::Rehearse(request));
        }
        Op::ShutDown(mode) => sim.shut_down(n, mode),
        Op::Notice(kind, deadline) => sim.notice(n, kind, deadline),
        Op::RepeatRequest => sim.repeat_request(n),
        Op::Cancel(index) => {
            if let Some(id) = sim.nodes[n].runtime.runs.get(index).map(|run| run.id().clone()) {
                let _ = sim.apply(n, Event::Cancel(id));
            }
        }
        Op::Revive => sim.revive(n),
        Op::SetRunbook(steps) => sim.set_runbook(Outline { steps, ..sim.definition.outline.clone() }),
        Op::Contest(has_candidate) => {
            let (node, candidate) = (&mut sim.nodes[n], "node-00000000000000ff".parse().unwrap());
            if !matches!(node.identity, IdentityStatus::Candidate { .. }) {
                node.identity =
                    if has_candidate { IdentityStatus::HasCandidate { candidate } } else { IdentityStatus::Unique };
            }
        }
        Op::Connect => sim.connect(n),
        Op::Cut => sim.cut(n),
        Op::EndLink(end) => sim.end_link(n, end),
        Op::GoDown => sim.go_down(n),
        Op::DeliverLateEvent => sim.deliver_late_event(n),
        Op::DeliverToAgent(again) => drop(sim.deliver_to_agent(n, again)),
        Op::DeliverToController(again) => drop(sim.deliver_to_controller(n, again)),
        Op::Settle => sim.settle(),
        Op::EndSteps(outcome) => drop(sim.end_steps(n, &outcome)),
        Op::ReportControllerStep => {
            let false_results =
                sim.nodes[n].on_controller.iter().map(|id| NodeEvent::Finished(id.clone(), Outcome::SUCCESS)).collect();
            sim.send_from_node(n, false_results);
        }
        Op::KillAgentAndStep => sim.crash_host(n, |_| {}),
        Op::Reboot(lose_last) => sim.crash_host(n, |host| host.reboot(lose_last)),
        Op::RollBackJournal(records) => sim.crash_host(n, |host| host.roll_back(records)),
        Op::StartAndLose(reboot) => {
            while sim.nodes[n].host.running().is_empty()
                && (sim.deliver_to_agent(n, false) || sim.deliver_to_controller(n, false))
            {}
            sim.crash_host(n, |host| if reboot { host.reboot(true) } else { host.roll_back(1) });
        }
        Op::CrashController => sim.crash_controller(),
        Op::StopController => sim.stop_controller(),
        Op::Upgrade => {
            let is_busy = sim.nodes[n].runtime.runs.iter().any(|run| run.is_active());
            let installs = sim.upgrade(n);
            assert!(!(installs && is_busy), "an agent is replaced during a run");
            sim.checker.seen.insert(format!("upgrade installs: {installs}"));
        }
        Op::PauseController(seconds) => sim.pause_controller(Duration::from_secs(seconds)),
        Op::Wait(seconds) => sim.wait(Duration::from_secs(seconds)),
        Op::Backup => backup[n] = sim.nodes[n].runtime.clone(),
        Op::Restore => sim.restore(n, backup[n].clone()),
    }
}

/// Guarantee 6: after any history, every run ends, and an operator who follows the error messages can tear down
/// every node, alive or dead.
fn assert_recoverable(sim: &mut Simulation, dead: bool) {
    for n in 0..NODES {
        if dead { sim.disconnect(n) } else { sim.connect(n) }
    }
    sim.run_until_idle();
    for n in 0..NODES {
        assert!(sim.nodes[n].runtime.runs.iter().all(|run| !run.is_active()), "guarantee 6: a run waits forever");
        sim.nodes[n].identity = IdentityStatus::Unique;
    }
    let options = RunOptions { resume: true, if_unreachable: Some(IfUnreachable::Skip), ..RunOptions::default() };
    // A teardown may be blocked by one that comes after it.
    for n in (0..NODES).cycle().take(NODES * NODES) {
        sim.teardown(n, options.clone(), false).unwrap();
        sim.run_until_idle();
    }
    for n in 0..NODES {
        assert_eq!(
            sim.nodes[n].runtime.state(),
            NodeState::TornDown,
            "guarantee 6: stuck at {:?}",
            sim.teardown_view(n)
        );
    }
}

/// Runs random histories, and returns the cases that they reached. `LASTRITES_TEST_CASES` overrides `cases`.
fn check(cases: u32, steps: impl Strategy<Value = Vec<Step>>, op: impl Strategy<Value = Op>) -> BTreeSet<String> {
    let cases = std::env::var("LASTRITES_TEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 5000,
        ..Config::default()
    };
    let node = prop_oneof![8 => Just(0), 2 => Just(1), 1 => Just(2)];
    let history =
        (steps, option::of(1..3u32), collection::vec((node, op), 0..120), any::<bool>(), prop::bool::weighted(0.1));
    let seen = RefCell::new(BTreeSet::new());
    let result = TestRunner::new(config).run(&history, |(steps, max_parallel, ops, dead, candidate)| {
        let mut sim = Simulation::new(Outline { steps, max_parallel, ..Outline::default() });
        if candidate {
            sim.nodes[1].identity = IdentityStatus::Candidate { current: sim.nodes[0].id.clone() };
        }
        let mut backup = vec![NodeRuntime::default(); NODES];
        ops.into_iter().for_each(|(n, op)| apply_op(&mut sim, &mut backup, n, op));
        seen.borrow_mut().append(&mut sim.checker.seen);
        assert_recoverable(&mut sim, dead);
        Ok(())
    });
    if let Err(error) = result {
        panic!("{error:?}");
    }
    seen.into_inner()
}

#[test]
fn no_history_breaks_a_guarantee() {
    let seen = check(1000, steps(), op());
    let repeats = ["on request", "as a retry", "as repeatable", "on resume"].map(|why| format!("repeat {why}"));
    let passed = ["Succeeded", "Assumed", "Skipped", "Tolerated"].map(|state| format!("past {state}"));
    let stops =
        ["StepFailed", "Cancelled", "Blocked", "NodeUnreachable", "OutcomeUnknown", "Stale", "Conflict", "Interrupted"];
    for wanted in repeats.into_iter().chain(passed).chain(stops.map(String::from)) {
        assert!(seen.contains(&wanted), "no history reached: {wanted}");
    }
    assert!(seen.contains("skipped as unreachable"));
}

#[test]
fn no_history_with_drains_and_resumes_breaks_a_guarantee() {
    let request = (any::<bool>(), options(), prop::bool::weighted(0.1))
        .prop_map(|(is_drain, options, restart)| Op::DrainOrResume { is_drain, options, restart });
    let fewer_teardowns = (op(), prop::bool::weighted(0.8))
        .prop_map(|(op, drop)| if drop && matches!(op, Op::Teardown(..)) { Op::Settle } else { op });
    let seen = check(300, steps(), prop_oneof![6 => fewer_teardowns, 1 => request]);
    assert!(seen.contains("step of a Drain") && seen.contains("step of a Resume"));
}

#[test]
fn no_history_with_notices_breaks_a_guarantee() {
    let kind = select(&[RemovalKind::Confirmed, RemovalKind::ReportedByNode, RemovalKind::Gone][..]);
    let notice = (kind, option::of(select(&[30, 2000, 90_000][..]))).prop_map(|(kind, at)| Op::Notice(kind, at));
    let fewer_teardowns = (op(), prop::bool::weighted(0.7))
        .prop_map(|(op, drop)| if drop && matches!(op, Op::Teardown(..)) { Op::Settle } else { op });
    let seen = check(500, steps(), prop_oneof![7 => fewer_teardowns, 1 => notice]);
    assert!(seen.contains("Missed") && seen.contains("past Missed"));
}

#[test]
fn no_history_with_upgrades_of_agents_and_controllers_breaks_a_guarantee() {
    let seen = check(300, steps(), prop_oneof![14 => op(), 2 => Just(Op::Upgrade), 1 => Just(Op::StopController)]);
    assert!(seen.contains("upgrade installs: true") && seen.contains("upgrade installs: false"));
}

#[test]
fn a_restored_store_repeats_no_step_that_the_journal_has_as_done() {
    // A restore loses any new generation that the node never learned of, and everything done in it.
    let no_new_generations = op().prop_map(|op| match op {
        Op::Revive | Op::SetRunbook(_) | Op::Reboot(true) | Op::RollBackJournal(_) | Op::StartAndLose(_) => Op::Settle,
        Op::Teardown(options, _) => Op::Teardown(options, false),
        op => op,
    });
    let on_node = steps().prop_map(|steps| steps.into_iter().filter(|step| step.on == Side::Node).collect());
    let seen =
        check(300, on_node, prop_oneof![30 => no_new_generations, 1 => Just(Op::Backup), 1 => Just(Op::Restore)]);
    assert!(seen.contains("Interrupted"));
}
