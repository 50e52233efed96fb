//! The guarantees that apply across two controllers, and moving a fleet from SQLite to PostgreSQL.

use lastrites_tests::{Controller, Fleet, Site, WallClock, is_alive, step, until};
use nix::sys::signal::Signal;

use super::pair::Pair;
use crate::run_checks::{RunChecks, wait_for_waiting_step};
use lastrites_tests::Postgres;

#[test]
fn an_agent_on_one_controller_is_driven_from_the_other_also_after_the_database_has_crashed() {
    let mut pair =
        Pair::new("lease = '5m'", &[step("stop", "echo stopping; gate stop"), step("bill", "true").on_controller()]);
    let agent = pair.fleet.join("web-1");
    let mut teardown = pair.cli.spawn("teardown web-1");
    teardown.wait_for("stopping");
    pair.server.crash();
    pair.fleet.site.gate("stop").finish_step();
    pair.server.start();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["stop", "bill"]);
}

#[test]
fn a_handshake_that_one_controller_evicts_starts_a_reconnect_period_on_the_other() {
    // With this limit, 128 handshakes may be in progress.
    let pair =
        Pair::with_first_on(&Site::with_short_keepalive().host().with_open_files(512), "", &[step("stop", "true")]);
    let (mut agent, _other) = (pair.fleet.join("web-1"), pair.fleet.join("web-2"));
    pair.fleet.kill_agent(&mut agent);
    // This run ends when the first reconnect period has passed.
    pair.cli.ok("run start web-1 --runbook web --if-unreachable skip --wait 0");
    let stalled = pair.fleet.controller.stall_handshakes(129);
    // The last is greeted when it has taken the place of another.
    stalled.iter().for_each(|stream| assert_eq!(stream.peek(&mut [0]).unwrap(), 1));
    // The second controller hears of this run's end after the eviction.
    pair.cli.ok("run start web-2 --runbook web");

    pair.cli.ok("teardown web-1 --if-unreachable skip --wait 0 --detach");
    agent.start();
    pair.cli.wait_for_node("web-1", "state", "torn-down");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn max_parallel_applies_across_controllers() {
    let pair = Pair::new("", &[]);
    pair.fleet.set("web", "max_parallel = 1", &[step("drain", r#"gate "$LASTRITES_NODE_NAME""#)]);
    let (_first, second) = (pair.fleet.join("web-1"), pair.join_second("web-2"));
    let mut held = pair.fleet.cli.spawn("teardown web-1");
    pair.fleet.site.gate("web-1").wait();
    let mut queued = pair.cli.spawn("teardown web-2");
    wait_for_waiting_step(&pair.cli, "slot");
    assert!(second.ran().is_empty());
    ["web-1", "web-2"].into_iter().for_each(|name| pair.fleet.site.gate(name).open());
    held.wait().exits(0);
    queued.wait().exits(0);
}

#[test]
fn a_script_is_unknown_if_its_controllers_lease_expires_and_that_controller_exits() {
    let mut pair =
        Pair::new("lease = '10s'", &[step("bill", "gate bill").on_controller(), step("next", "true").on_controller()]);
    let agent = pair.join_second("web-1");
    let mut teardown = pair.fleet.cli.spawn("teardown web-1 --json");
    let script = pair.fleet.site.gate("bill").script();
    pair.second.process().signal(Signal::SIGSTOP);
    teardown.wait().fails_with("outcome-unknown").has_step_states(&["unknown", "pending"]);

    pair.fleet.site.gate("bill").open();
    pair.second.process().signal(Signal::SIGCONT);
    pair.second.process().wait().exits(4).says(" lease");
    until("the script has ended", || !is_alive(script));
    pair.fleet.cli.run("teardown web-1 --json").fails_with("outcome-unknown");
    assert_eq!(agent.ran(), ["bill"]);
}

#[test]
fn a_controller_whose_database_a_newer_release_has_migrated_changes_nothing_more() {
    let mut pair = Pair::new("", &[step("stop", "true")]);
    let agent = pair.fleet.join("web-1");
    pair.second.store().execute(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         VALUES (999, 'newer', TRUE, '', 0)",
    );
    pair.cli.run("token create --runbook web").exits(4);
    pair.second.process().wait().exits(4);
    pair.second.spawn().wait().exits(2).says("999");
    assert_eq!((pair.second.store().execute("SELECT id FROM tokens"), agent.ran().len()), (1, 0));
}

#[test]
fn a_controller_that_stops_hands_its_link_and_its_run_to_the_other() {
    let steps =
        [step("first", "gate hold").on_controller(), step("second", "true"), step("third", "true").on_controller()];
    let mut pair = Pair::new("lease = '10m'", &steps);
    pair.second.advertise = vec![pair.second.listen.to_string(), pair.fleet.controller.listen.to_string()];
    pair.second.restart();
    let (agent, mut teardown) = (pair.join_second("web-1"), pair.fleet.cli.spawn("teardown web-1 --wait 0"));
    pair.fleet.site.gate("hold").wait();
    pair.second.process().signal(Signal::SIGTERM);
    until("it is stopping", || !pair.second.is_healthy());
    pair.fleet.site.gate("hold").open();
    pair.second.wait().exits(0);
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["first", "second", "third"]);
}

#[test]
fn a_stopped_controller_releases_its_lease() {
    let mut pair = Pair::new("lease = '10m'", &[step("stop", "true")]);
    let agent = pair.join_second("web-1");
    pair.second.stop();
    pair.fleet.cli.wait_for_node(&agent.id, "connected", false);
}

#[test]
fn a_key_that_is_revoked_on_one_controller_stops_in_mid_stream_on_the_other() {
    let pair = Pair::new("", &[step("stop", "echo stopping; gate stop")]);
    let (_agent, key) = (pair.fleet.join("web-1"), pair.cli.ok("key create ci --role operator").stdout);
    let mut teardown = pair.cli.env("LASTRITES_API_KEY", key.trim()).spawn("teardown web-1 --json");
    teardown.wait_for("stopping");
    pair.fleet.cli.ok("key revoke ci");
    teardown.wait().fails_with("unauthorized").says("revoked");
}

#[test]
fn a_fleet_moves_from_sqlite_during_a_teardown_and_a_mismatched_database_is_refused() {
    let mut fleet = Fleet::new(&[step("stop", "echo stopping; gate stop"), step("save", "true")]);
    let (agent, server) = (fleet.join("web-1"), Postgres::new(&fleet.site));
    let mut teardown = fleet.cli.spawn("teardown web-1");
    teardown.wait_for("stopping");
    let line =
        format!("move-to-postgres --data-dir {} --database-url {}", fleet.controller.data_dir.display(), server.url());
    fleet.cli.run(&line).exits(2).says(&fleet.controller.data_dir.to_string_lossy());
    fleet.controller.stop();
    fleet.controller.database_url = Some(server.url());
    fleet.controller.spawn().wait().exits(2).says("lastrites move-to-postgres");

    fleet.cli.ok(&line);
    fleet.controller.start();
    fleet.site.gate("stop").open();
    assert_eq!(teardown.wait().exits(0).stdout, "stopping\n");
    assert_eq!(agent.ran(), ["stop", "save"]);

    fleet.controller.stop();
    let url = fleet.controller.database_url.take();
    fleet.controller.spawn().wait().exits(2).says("--database-url");
    let mut foreign = Controller::new(&fleet.site.host());
    foreign.database_url = url;
    foreign.spawn().wait().exits(2).says("ca.pem");
    foreign.database_url = Some(server.url().replace("postgres@", "nobody:private@"));
    foreign.spawn().wait().exits(2).says("nobody").never_says("private");
}

#[test]
fn changing_the_databases_clock_loses_no_lease_repeats_no_step_and_hides_no_dead_controller() {
    for offset in ["+1h", "-1h"] {
        let (site, steps) = (Site::new(), [step("drain", "gate hold").with("repeatable = true")]);
        let (clock, mut first) = (WallClock::new(&site), Controller::new(&site.host()));
        let server = Postgres::with_clock(&site, &clock);
        (first.database_url, first.config) = (Some(server.url()), "lease = '6s'".to_owned());
        let mut fleet = Fleet::start(first, &steps);
        let agent = fleet.join("web-1");
        let mut teardown = fleet.cli.spawn("teardown web-1");
        site.gate("hold").wait();

        clock.set(offset);
        let has_moved = "SELECT abs(wall_at - monotonic_at) > 3000000 FROM controllers";
        until("the lease is renewed by the new time", || server.ask(has_moved) == "t");
        let mut second = fleet.another_controller();
        second.start();
        let cli = fleet.cli.env("LASTRITES_URL", format!("https://{}", second.listen));
        cli.ok("teardown web-1 --detach");
        site.gate("hold").open();
        teardown.wait().exits(0);
        assert_eq!(agent.ran(), ["drain"]);

        fleet.controller.kill();
        cli.wait_for_node(&agent.id, "connected", false);
    }
}
