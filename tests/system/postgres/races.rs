//! Two controllers race against each invariant that rests on a lock.
//!
//! A race holds back every commit. The first contender has then read the store and not yet written, and the second
//! gets as far as its locks let it. Without the right lock, both would commit what they decided from the same state.

use lastrites_tests::{Agent, Postgres, Process, Step, step, text, until};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::pair::Pair;
use crate::run_checks::wait_for_waiting_step;

/// Holds the locks of a statement until it is dropped.
struct Held<'a> {
    server: &'a Postgres,
    _session: Process,
}

impl<'a> Held<'a> {
    fn new(server: &'a Postgres, statement: &str) -> Self {
        let held = Self { server, _session: server.psql(&[&format!("BEGIN; {statement}; SELECT pg_sleep(600)")]) };
        until("the lock is held", || held.sessions("wait_event = 'PgSleep'") == 1);
        held
    }

    fn sessions(&self, condition: &str) -> usize {
        self.server.ask(&format!("SELECT COUNT(*) FROM pg_stat_activity WHERE {condition}")).parse().unwrap()
    }

    fn waiters(&self) -> usize {
        self.sessions("wait_event_type = 'Lock'")
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.server.ask("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    }
}

fn pair(steps: &[Step]) -> Pair {
    Pair::new("lease = '10m'", steps)
}

fn race<A, B>(pair: &Pair, first: impl FnOnce() -> A, second: impl FnOnce() -> B) -> (A, B) {
    let commits = Held::new(&pair.server, "LOCK TABLE commit_markers IN EXCLUSIVE MODE");
    let first = first();
    until("the first is about to commit", || commits.waiters() >= 1);
    let second = second();
    until("the second waits too", || commits.waiters() >= 2);
    (first, second)
}

/// Runs one command on each controller.
fn race_commands(pair: &Pair, first: &str, second: &str) -> [Process; 2] {
    race(pair, || pair.fleet.cli.spawn(first), || pair.cli.spawn(second)).into()
}

fn succeed(commands: [Process; 2]) {
    commands.into_iter().for_each(|mut command| _ = command.wait().exits(0));
}

/// An agent for each controller, not started yet.
fn agents(pair: &Pair, names: [&str; 2]) -> [Agent; 2] {
    [pair.fleet.agent(names[0]), Agent::new(&pair.fleet.site.host(), names[1], &pair.cli.token("--runbook web"))]
}

fn joined(pair: &Pair, count: usize) -> Vec<Value> {
    until("they have joined", || pair.cli.list("node").len() == count);
    pair.cli.list("node")
}

fn states(nodes: &[Value]) -> Vec<String> {
    nodes.iter().map(|node| text(&node["state"])).collect()
}

#[test]
fn two_requests_for_one_node_share_one_run() {
    let mut pair = pair(&[step("stop", "true")]);
    let agent = pair.fleet.join("web-1");
    let callers = race_commands(&pair, "teardown web-1 --json", "teardown web-1 --json");
    let [first, second] = callers.map(|mut caller| caller.wait().exits(0).json()[0]["run"]["id"].clone());
    assert_eq!((first, agent.ran()), (second, vec!["stop".to_owned()]));
    // A lost compare-and-swap would also have led to one run, after a retry.
    for controller in [&mut pair.fleet.controller, &mut pair.second] {
        controller.stop().never_says("ERROR");
    }
}

#[test]
fn two_teardowns_cannot_both_take_the_last_slot() {
    let pair = pair(&[]);
    pair.fleet.set("web", "max_parallel = 1", &[step("drain", "gate hold")]);
    let [mut first, mut second] = [pair.fleet.join("web-1"), pair.join_second("web-2")];
    // The requests race, and then the replies to their probes.
    [&mut first, &mut second].into_iter().for_each(|agent| agent.process().signal(Signal::SIGSTOP));
    succeed(race_commands(&pair, "teardown web-1 --detach", "teardown web-2 --detach"));
    race(&pair, || first.process().signal(Signal::SIGCONT), || second.process().signal(Signal::SIGCONT));
    pair.fleet.site.gate("hold").wait();
    wait_for_waiting_step(&pair.cli, "slot");
    assert_eq!((first.ran().len(), second.ran().len()), (1, 0));
    pair.fleet.site.gate("hold").open();
    pair.cli.ok("teardown web-1 web-2");
}

#[test]
fn two_hosts_that_join_with_one_instance_id_are_a_node_and_its_candidate() {
    let pair = pair(&[step("stop", "true")]);
    let [mut first, mut second] = agents(&pair, ["web-1", "web-2"]);
    second.instance_id.clone_from(&first.instance_id);
    race(&pair, || first.start(), || second.start());
    assert_eq!(states(&joined(&pair, 2)), ["in-service", "conflict"]);
}

#[test]
fn a_step_that_starts_after_a_join_knows_of_the_successor() {
    let pair = pair(&[step("stop", r#"echo "${LASTRITES_SUCCESSOR-}" >"$SITE/successor""#)]);
    let [mut old, mut new] = agents(&pair, ["web-1", "web-1"]);
    pair.fleet.connect(&mut old);
    old.process().signal(Signal::SIGSTOP);
    pair.cli.ok("teardown web-1 --detach");
    race(&pair, || new.start(), || old.process().signal(Signal::SIGCONT));
    pair.cli.ok(&format!("teardown {}", old.id));
    assert_eq!(pair.fleet.site.read("successor").trim(), text(&joined(&pair, 2)[1]["id"]));
}

#[test]
fn a_token_with_one_use_admits_one_of_two_hosts() {
    let mut pair = pair(&[step("stop", "true")]);
    // The second host reaches the second controller, because the first then refuses its connection.
    let relay = lastrites_tests::Relay::new(pair.fleet.site.address(), pair.fleet.controller.listen);
    pair.second.advertise = vec![relay.address().to_string(), pair.second.listen.to_string()];
    pair.second.restart();
    let token = pair.cli.token("--runbook web --uses 1");
    let [mut first, mut second] = ["web-1", "web-2"].map(|name| Agent::new(&pair.fleet.site.host(), name, &token));
    let start_second = || {
        relay.refuse();
        second.start();
    };
    race(&pair, || first.start(), start_second);
    second.process().wait_for("used up");
    assert_eq!(joined(&pair, 1)[0]["name"], "web-1");
}

#[test]
fn two_restarted_teardowns_cannot_both_take_back_one_instance_id() {
    let pair = pair(&[step("stop", "true")]);
    let [mut first, mut second] = agents(&pair, ["web-1", "web-2"]);
    second.instance_id.clone_from(&first.instance_id);
    let [first, second] = [&mut first, &mut second].map(|agent| {
        pair.fleet.connect(agent);
        pair.cli.ok(&format!("teardown {}", agent.id));
        format!("teardown {} --restart --detach --json", agent.id)
    });
    pair.fleet.set("web", "", &[step("stop", "gate hold")]);
    let [mut first, mut second] = race_commands(&pair, &first, &second);
    first.wait().exits(0);
    second.wait().fails_with("conflict");
    assert_eq!(states(&joined(&pair, 2)), ["tearing-down", "torn-down"]);
}

#[test]
fn a_key_starts_nothing_after_its_revocation() {
    let pair = pair(&[step("stop", "true")]);
    let (agent, key) = (pair.fleet.join("web-1"), pair.cli.ok("key create ci --role operator").stdout);
    let caller = pair.cli.env("LASTRITES_API_KEY", key.trim());
    let (mut revoke, mut teardown) =
        race(&pair, || pair.fleet.cli.spawn("key revoke ci"), || caller.spawn("teardown web-1 --json"));
    revoke.wait().exits(0);
    teardown.wait().fails_with("unauthorized");
    assert!(pair.cli.list("run").is_empty() && agent.ran().is_empty());
}

#[test]
fn a_forgotten_node_gets_no_run() {
    let pair = pair(&[step("stop", "true")]);
    let agent = pair.fleet.join("web-1");
    let [mut forget, mut teardown] = race_commands(&pair, "node forget web-1 --yes", "teardown web-1 --json");
    forget.wait().exits(0);
    teardown.wait().fails_with("unknown-node");
    assert!(pair.cli.list("run").is_empty() && agent.ran().is_empty());
}

#[test]
fn a_run_that_begins_after_an_edit_has_the_new_version() {
    let pair = pair(&[step("old", "true")]);
    let agent = pair.fleet.join("web-1");
    pair.fleet.site.write("new.toml", lastrites_tests::runbook(&pair.fleet.site, "", &[step("new", "true")]));
    succeed(race_commands(&pair, "runbook set web new.toml", "teardown web-1"));
    assert_eq!(agent.ran(), ["new"]);
}

#[test]
fn no_audit_entry_appears_before_one_that_has_been_read() {
    let pair = pair(&[step("stop", "true")]);
    let (slow, _quick) = (pair.fleet.join("web-1"), pair.join_second("web-2"));
    let ids = || Vec::from_iter(pair.cli.json("audit").as_array().unwrap().iter().map(|entry| text(&entry["id"])));
    // This stops the first request at the check of its run's foreign key, when its entry has been written.
    let held = Held::new(&pair.server, &format!("SELECT FROM nodes WHERE id = '{}' FOR UPDATE", slow.id));
    let first = pair.fleet.cli.spawn("teardown web-1");
    until("the first waits", || held.waiters() == 1);
    let mut second = pair.cli.spawn("teardown web-2");
    until("the second has ended or waits", || !second.is_running() || held.waiters() == 2);
    let read = ids();
    drop(held);
    succeed([first, second]);
    let all = ids();
    assert!(all.len() > read.len() && all.starts_with(&read), "{read:?} and then {all:?}");
}

#[test]
fn a_change_that_waits_for_its_node_or_runbook_does_not_hold_up_later_changes_to_others() {
    let pair = pair(&[step("stop", "true")]);
    pair.fleet.set("db", "max_parallel = 1", &[step("stop", "true")]);
    for (number, lock) in ["SELECT FROM runbooks WHERE name = 'db'", "SELECT FROM ledgers"].into_iter().enumerate() {
        let db = pair.fleet.join_with(&format!("db-{number}"), "--runbook db");
        let token = pair.fleet.cli.token("--runbook web");
        let held = Held::new(&pair.server, &format!("{lock} FOR NO KEY UPDATE"));
        let mut waiting = pair.fleet.cli.spawn(&format!("teardown {}", db.id));
        until("it waits", || held.waiters() == 1);
        let mut web = Agent::new(&pair.fleet.site.host(), &format!("web-{number}"), &token);
        pair.fleet.connect(&mut web);
        pair.fleet.cli.ok(&format!("teardown {}", web.id));
        assert!(db.ran().is_empty());
        drop(held);
        waiting.wait().exits(0);
    }
}
