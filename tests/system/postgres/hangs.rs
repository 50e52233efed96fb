//! A database connection that hangs, with no TCP reset, does not block the controller for long.

use lastrites_tests::{Controller, Fleet, Postgres, Site, Step, step, until};

use super::proxy::{Lost, Proxy};
use crate::machine::Machine;
use crate::testbed::PORT;

/// The controller derives its database timeouts from the lease.
const SHORT_LEASE: &str = "lease = '9s'";

fn fleet_behind_proxy(config: &str, steps: &[Step]) -> (Fleet, Proxy, Postgres) {
    let site = Site::new();
    let (server, mut controller) = (Postgres::new(&site), Controller::new(&site.host()));
    let proxy = Proxy::new(&site, &server);
    (controller.database_url, controller.config) = (Some(proxy.url()), config.to_owned());
    (Fleet::start(controller, steps), proxy, server)
}

/// Loses the first commit of one teardown, the second commit of the next teardown, and so on.
fn lose_each_commit(lost: Lost) {
    let steps = [step("stop", "true"), step("bill", "true").on_controller(), step("save", "true")];
    let (fleet, proxy, _server) = fleet_behind_proxy(SHORT_LEASE, &steps);
    for commits in 1.. {
        let agent = fleet.join(&format!("web-{commits}"));
        proxy.hang_at(&vec!["COMMIT"; commits], lost);
        let mut teardown = fleet.cli.spawn(&format!("teardown {}", agent.name));
        teardown.wait().exits(0);
        assert_eq!(agent.ran(), ["stop", "bill", "save"], "commit {commits}");
        if !proxy.has_hung() {
            return assert!(commits > steps.len());
        }
    }
}

#[test]
fn whichever_commit_response_is_lost_the_teardown_continues_and_each_step_runs_once() {
    lose_each_commit(Lost::Response);
}

#[test]
fn whichever_commit_never_arrives_the_teardown_continues_and_each_step_runs_once() {
    lose_each_commit(Lost::Statement);
}

#[test]
fn the_exit_code_shows_whether_a_commit_without_a_response_took_effect() {
    let (fleet, proxy, server) = fleet_behind_proxy(SHORT_LEASE, &[step("stop", "true")]);
    for (lost, code, tokens) in [(Lost::Statement, 4, "0"), (Lost::Response, 0, "1")] {
        proxy.hang_at(&["COMMIT"], lost);
        fleet.cli.run("token create --runbook web").exits(code);
        assert_eq!(server.ask("SELECT COUNT(*) FROM tokens"), tokens);
    }
}

#[test]
fn a_writer_that_hangs_in_a_transaction_fails_the_health_check_and_loses_its_lock() {
    let (fleet, proxy, _server) = fleet_behind_proxy(SHORT_LEASE, &[step("stop", "true")]);
    proxy.hang_at(&["LOCK TABLE"], Lost::Response);
    assert!(!fleet.controller.is_healthy());
    until("it is healthy again", || fleet.controller.is_healthy());

    // The audit entry of a teardown request quotes this flag, and no other statement does.
    let in_audit_entry = "--reason destroy";
    for (text, lost) in
        [("LOCK TABLE", Lost::Response), (in_audit_entry, Lost::Response), (in_audit_entry, Lost::LastBytes)]
    {
        let agent = fleet.join(&format!("web-{}", fleet.cli.list("node").len()));
        proxy.hang_at(&[text], lost);
        fleet.cli.ok(&format!("teardown {} --reason destroy", agent.name));
        assert!(proxy.has_hung());
        assert_eq!(agent.ran(), ["stop"]);
    }
}

#[test]
fn a_read_that_gets_no_response_is_retried() {
    let (fleet, proxy, _server) = fleet_behind_proxy(SHORT_LEASE, &[step("stop", "true")]);
    let agent = fleet.join("web-1");
    proxy.hang_at(&["web-1"], Lost::Response);
    fleet.cli.ok("teardown web-1");
    assert!(proxy.has_hung());
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_hung_listener_fails_the_health_check_and_is_replaced_however_long_the_lease() {
    let (fleet, proxy, _server) = fleet_behind_proxy("lease = '10m'", &[step("stop", "true")]);
    let agent = fleet.join("web-1");
    assert!(fleet.controller.is_healthy());
    assert_eq!(proxy.hang_listeners(), 1);
    assert!(!fleet.controller.is_healthy());
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_caller_on_another_controller_learns_of_a_commit_whose_controller_died_before_it_could_notify() {
    let (mut fleet, proxy, server) = fleet_behind_proxy(SHORT_LEASE, &[step("stop", "echo stopping; gate stop")]);
    let (_agent, mut second) = (fleet.join("web-1"), fleet.another_controller());
    second.database_url = Some(server.url());
    second.start();
    let mut teardown = fleet.cli.env("LASTRITES_URL", second.url()).spawn("teardown web-1");
    teardown.wait_for("stopping");
    assert_eq!(proxy.hang_listeners(), 1);
    fleet.site.gate("stop").open();
    until("the run has ended", || server.ask("SELECT state FROM runs") == "succeeded");
    fleet.controller.kill();
    teardown.wait().exits(0);
}

#[test]
fn a_node_whose_probe_waits_for_a_hung_read_is_not_taken_for_unreachable() {
    let (fleet, proxy, _server) = fleet_behind_proxy("lease = '10m'", &[step("stop", "true")]);
    let agent = fleet.join("web-1");
    fleet.sync(&agent, "ready");
    // After the request's commit, the next statement with the node's id is the link's.
    proxy.hang_at(&["--if-unreachable skip", "COMMIT", agent.id.clone().leak()], Lost::Response);
    fleet.cli.ok("teardown web-1 --wait 0 --if-unreachable skip");
    assert!(proxy.has_hung());
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn idle_connections_that_a_firewall_has_dropped_lose_neither_a_request_nor_the_lease() {
    let (fleet, proxy, _server) = fleet_behind_proxy(SHORT_LEASE, &[step("stop", "true")]);
    let agent = fleet.join("web-1");
    proxy.hang_all();
    fleet.cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["stop"]);
    until("it is healthy", || fleet.controller.is_healthy());
}

#[test]
fn a_request_waits_out_a_restart_of_the_database() {
    let (fleet, proxy, mut server) = fleet_behind_proxy("lease = '10m'", &[step("stop", "true")]);
    server.crash();
    let (refused, mut request) = (proxy.refused(), fleet.cli.spawn("token create --runbook web"));
    until("it has been refused again and again", || proxy.refused() > refused + 20 || !request.is_running());
    server.start();
    request.wait().exits(0);
}

#[test]
fn a_start_whose_connection_hangs_fails_and_the_next_start_works() {
    let site = Site::new();
    let (server, mut controller) = (Postgres::new(&site), Controller::new(&site.host()));
    let proxy = Proxy::new(&site, &server);
    controller.database_url = Some(proxy.url());
    for text in ["synchronous_commit", "CREATE TABLE fleet"] {
        proxy.hang_at(&[text], Lost::Response);
        controller.spawn().wait().exits(2).says("PostgreSQL");
    }
    controller.start();
}

#[test]
fn when_packets_are_dropped_in_a_transaction_both_ends_close_their_connections() {
    let site = Site::new();
    let (hub, database) = (Machine::new(&site, "hub", 1), Machine::new(&site, "database", 2));
    hub.wire_to(&database);
    let (server, mut controller) =
        (Postgres::on(&database.host, (database.address, 5432).into()), Controller::new(&hub.host));
    (controller.listen, controller.database_url) = ((hub.address, PORT).into(), Some(server.url()));
    controller.config = "lease = '15s'".to_owned();
    let fleet = Fleet::start(controller, &[step("stop", "true")]);
    let mut agent = fleet.agent_on(&hub.host, "web-1");
    fleet.connect(&mut agent);

    let _holder = server.psql(&["BEGIN; LOCK TABLE fleet IN EXCLUSIVE MODE; SELECT pg_sleep(600)"]);
    let sessions = |condition: &str| format!("FROM pg_stat_activity WHERE {condition}");
    let count = |condition: &str| server.ask(&format!("SELECT COUNT(*) {}", sessions(condition)));
    until("the lock is held", || count("wait_event = 'PgSleep'") == "1");
    let mut teardown = fleet.cli.spawn("teardown web-1");
    until("the controller waits for it", || count("wait_event_type = 'Lock'") != "0");
    let from_hub = format!("client_addr = '{}'", hub.address);
    let ports = server.ask(&format!("SELECT string_agg(client_port::TEXT, ', ') {}", sessions(&from_hub)));
    for (machine, end) in [(&hub, "dport"), (&database, "sport")] {
        let chain = format!("chain input {{ type filter hook input priority 0; tcp {end} {{ {ports} }} drop; }}");
        machine.sh(&format!("nft 'table inet loss {{ {chain}; }}'"));
    }
    server.ask(&format!("SELECT pg_terminate_backend(pid) {}", sessions("wait_event = 'PgSleep'")));

    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["stop"]);
    until("the server has ended the dead sessions", || {
        count(&format!("{from_hub} AND client_port IN ({ports})")) == "0"
    });
    assert!(fleet.controller.is_healthy());
}
