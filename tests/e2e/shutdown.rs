//! `on_shutdown`, with a fake `systemctl`. The VM tests use the real systemd.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use lastrites_tests::{Agent, Fleet, Host, Process, Site, Step, agent_binary, step, text, until};
use nix::sys::signal::Signal;

use crate::records::{step_states, teardown};

const ALL: &str = "on_shutdown = 'all'";

fn fleet(settings: &str, steps: &[Step]) -> (Fleet, Agent) {
    let fleet = Fleet::new(&[]);
    fleet.set("web", settings, steps);
    let agent = fleet.join("web-1");
    fleet.sync(&agent, "joined");
    (fleet, agent)
}

fn three_steps() -> [Step; 3] {
    let say = r#"echo "$LASTRITES_STEP for $LASTRITES_REASON""#;
    [step("drain", say).on_controller(), step("stop", say), step("leave", say)]
}

/// A host whose only `systemctl` is this script.
pub(crate) fn with_systemctl(site: &Site, script: &str) -> Host {
    let file = site.write("bin/systemctl.new", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&file, Permissions::from_mode(0o755)).unwrap();
    // Copy with `cp`, because a file that this process has just written may be busy and fail to execute.
    site.copy("bin/systemctl.new", "bin/systemctl");
    site.host().env("PATH", site.path("bin"))
}

/// Runs the command that the shutdown unit runs when it stops, while systemd has a job queued for `target`.
fn stop_unit(agent: &mut Agent, target: &str, flags: &[&str]) -> Process {
    let script =
        format!("case $1 in list-jobs) echo '1 {target} start waiting';; kill) kill {};; esac", agent.process().pid());
    let state = format!("--state-dir={}", agent.state_dir.display());
    with_systemctl(&agent.host.site, &script).spawn(agent_binary(), ["shutdown", &state].iter().chain(flags))
}

fn power_off(agent: &mut Agent) -> Process {
    stop_unit(agent, "poweroff.target", &[])
}

/// Waits until the unit has stopped trying to reach the controller, and continues without it.
///
/// Only the log shows this: each failed connection is a warning, and the decision is the next INFO line.
fn wait_until_running_alone(unit: &Process) {
    until("the node continues without the controller", || {
        unit.stderr().split_once("WARN").is_some_and(|(_, later)| later.contains("INFO"))
    });
}

#[test]
fn a_poweroff_runs_the_whole_teardown_with_the_reason_shutdown() {
    let (fleet, mut agent) = fleet(ALL, &three_steps());
    power_off(&mut agent).wait().exits(0);
    assert_eq!(agent.ran(), ["drain", "stop", "leave"]);
    let node = fleet.cli.node(&agent.id);
    assert_eq!(node["state"], "torn-down");
    fleet
        .cli
        .ok(&format!("run logs {}", text(&node["teardown_id"])))
        .says("drain for shutdown")
        .says("leave for shutdown");
}

#[test]
fn a_reboot_or_on_shutdown_off_runs_nothing_and_leaves_the_agent_running() {
    for (settings, target) in [(ALL, "reboot.target"), (ALL, "multi-user.target"), ("", "poweroff.target")] {
        let (fleet, mut agent) = fleet(settings, &three_steps());
        stop_unit(&mut agent, target, &[]).wait().exits(0);
        assert!(agent.process().is_running() && fleet.cli.list("run").is_empty());
    }
}

#[test]
fn an_expected_stop_runs_nothing_with_or_without_the_controller_until_it_is_withdrawn() {
    let (mut fleet, mut agent) = fleet(ALL, &three_steps());
    assert!(fleet.cli.json("node expect-stop web-1")["stop_expected_until"].is_string());
    fleet.sync(&agent, "expected");
    fleet.controller.kill();
    power_off(&mut agent).wait().exits(0);
    fleet.controller.start();
    fleet.cli.wait_for_node(&agent.id, "connected", true);
    power_off(&mut agent).wait().exits(0);
    assert!(agent.ran().is_empty());

    fleet.cli.ok("node expect-stop web-1 --over");
    fleet.sync(&agent, "over");
    power_off(&mut agent).wait().exits(0);
    assert_eq!(agent.ran(), ["drain", "stop", "leave"]);
}

#[test]
fn the_poweroff_of_a_drained_node_runs_nothing_with_or_without_the_controller_until_it_is_resumed() {
    let (mut fleet, mut agent) = fleet(ALL, &three_steps());
    fleet.cli.ok("node drain web-1");
    fleet.sync(&agent, "drained");
    fleet.controller.kill();
    power_off(&mut agent).wait().exits(0);
    fleet.controller.start();
    fleet.cli.wait_for_node(&agent.id, "connected", true);
    power_off(&mut agent).wait().exits(0);
    assert!(agent.ran().is_empty());

    fleet.cli.ok("node resume web-1");
    fleet.sync(&agent, "resumed");
    power_off(&mut agent).wait().exits(0);
    assert_eq!(agent.ran(), ["drain", "stop", "leave"]);
}

#[test]
fn an_expected_stop_runs_nothing_even_if_the_node_has_not_received_the_notice() {
    let (fleet, mut agent) = fleet(ALL, &three_steps());
    agent.process().signal(Signal::SIGSTOP);
    fleet.cli.ok("node expect-stop web-1");
    let script = format!(
        "case $1 in list-jobs) echo '1 poweroff.target start waiting';; kill) kill -9 {};; esac",
        agent.process().pid()
    );
    let state = format!("--state-dir={}", agent.state_dir.display());
    with_systemctl(&fleet.site, &script)
        .spawn(agent_binary(), ["shutdown", &state])
        .wait()
        .exits(0)
        .mentions("expected");
    assert!(fleet.cli.list("run").is_empty());
}

#[test]
fn node_steps_leaves_the_controller_steps_to_a_later_teardown_that_does_not_need_the_node() {
    let (fleet, mut agent) = fleet("on_shutdown = 'node-steps'", &three_steps());
    power_off(&mut agent).wait().exits(0);
    assert_eq!(teardown(&fleet.cli, &agent.id)["error"]["code"], "interrupted");
    assert_eq!(agent.ran(), ["stop", "leave"]);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "tearing-down");
    fleet.cli.ok(&format!("teardown {}", agent.id));
    assert_eq!(agent.ran(), ["stop", "leave", "drain"]);
}

#[test]
fn with_the_controller_unreachable_the_node_runs_its_remaining_steps_and_reports_later() {
    let steps = [
        step("done", "true"),
        step("skipped", "true"),
        step("failed", r#"test "$LASTRITES_REASON" = shutdown"#),
        step("last", "echo alone"),
    ];
    let (mut fleet, mut agent) = fleet(ALL, &steps);
    fleet.cli.run("teardown web-1 --skip skipped").exits(1);
    fleet.sync(&agent, "failed");
    fleet.controller.kill();
    power_off(&mut agent).wait().exits(0);
    assert_eq!(agent.ran(), ["done", "failed", "failed", "last"]);

    fleet.controller.start();
    agent.wait();
    fleet.connect(&mut agent);
    let run = text(&fleet.cli.json("teardown web-1")[0]["run"]["id"]);
    assert_eq!(agent.ran(), ["done", "failed", "failed", "last"]);
    fleet.cli.ok(&format!("run logs {run}")).says("alone");
}

#[test]
fn a_controller_crash_during_a_shutdown_neither_skips_nor_repeats_a_step() {
    let (mut fleet, mut agent) = fleet(ALL, &[step("stop", "gate hold"), step("leave", "true")]);
    let mut unit = power_off(&mut agent);
    fleet.site.gate("hold").wait();
    fleet.controller.kill();
    wait_until_running_alone(&unit);
    fleet.site.gate("hold").open();
    unit.wait().exits(0);
    assert_eq!(agent.ran(), ["stop", "leave"]);
}

#[test]
fn a_poweroff_joins_a_teardown_in_progress() {
    let (fleet, mut agent) = fleet(ALL, &[step("stop", "gate hold"), step("leave", r#"echo "for $LASTRITES_REASON""#)]);
    let mut caller = fleet.cli.spawn("teardown web-1 --reason destroy");
    fleet.site.gate("hold").wait();
    let agent_link = fleet.cli.node(&agent.id)["link_changed_at"].clone();
    let mut unit = power_off(&mut agent);
    until("the unit has connected in place of the agent", || {
        let node = fleet.cli.node(&agent.id);
        node["connected"] == true && node["link_changed_at"] != agent_link
    });
    fleet.site.gate("hold").open();
    caller.wait().exits(0).says("for destroy");
    unit.wait().exits(0);
    assert_eq!(agent.ran(), ["stop", "leave"]);
}

#[test]
fn a_poweroff_does_not_wait_for_the_step_that_caused_it() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", ALL, &[step("off", "gate hold").with("expect_disconnect = true")]);
    let mut agent = fleet.agent_on(&with_systemctl(&fleet.site, ""), "web-1");
    fleet.connect(&mut agent);
    fleet.sync(&agent, "joined");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    power_off(&mut agent).wait().exits(0);
    caller.wait().exits(0);
    assert_eq!(step_states(&fleet.cli, &agent.id), ["assumed"]);
}

#[test]
fn a_poweroff_is_not_blocked_by_max_parallel() {
    let (fleet, mut agent) =
        fleet(&format!("max_parallel = 1\n{ALL}"), &[step("stop", r#"test "$LASTRITES_NODE_NAME" = web-1"#)]);
    let _broken = fleet.join("web-2");
    fleet.cli.run("teardown web-2").exits(1);
    power_off(&mut agent).wait().exits(0);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "torn-down");
}

#[test]
fn a_node_in_conflict_runs_nothing_as_it_powers_off() {
    let (fleet, current) = fleet(ALL, &three_steps());
    let mut candidate = fleet.agent("web-2");
    candidate.instance_id.clone_from(&current.instance_id);
    fleet.connect(&mut candidate);
    fleet.sync(&candidate, "joined");
    power_off(&mut candidate).wait().exits(0);
    assert!(candidate.ran().is_empty() && current.ran().is_empty());
}

#[test]
fn a_step_cancelled_at_the_shutdown_timeout_does_not_count_as_an_expected_disconnect() {
    let (fleet, mut agent) = fleet(ALL, &[step("leave", "gate hold").with("expect_disconnect = true")]);
    stop_unit(&mut agent, "halt.target", &["--timeout=8s"]).wait().exits(0);
    let run = teardown(&fleet.cli, &agent.id);
    assert_eq!((&run["steps"][0]["state"], &run["exit_code"]), (&"cancelled".into(), &1.into()));
}

#[test]
fn a_task_does_not_keep_the_teardown_waiting() {
    let (fleet, mut agent) = fleet(ALL, &[step("stop", "true")]);
    fleet.set("slow", "", &[step("slow", "gate hold").with("expect_disconnect = true")]);
    fleet.cli.ok("run start web-1 --runbook slow --detach");
    fleet.site.gate("hold").wait();
    power_off(&mut agent).wait().exits(0);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "torn-down");
    assert_eq!(agent.ran(), ["slow", "stop"]);
}

#[test]
fn a_step_that_fails_after_the_poweroff_started_is_not_retried_without_the_controller() {
    let (mut fleet, mut agent) = fleet(ALL, &[step("stop", "gate hold; exit 73")]);
    fleet.cli.ok("teardown web-1 --detach");
    fleet.site.gate("hold").wait();
    fleet.controller.kill();
    let mut unit = power_off(&mut agent);
    wait_until_running_alone(&unit);
    fleet.site.gate("hold").open();
    unit.wait().exits(0).mentions_on_one_line(&["stop", " 73"]);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn the_systemctl_shim_stops_a_unit_and_its_dependents_regardless_of_job_ordering() {
    let site = Site::new();
    let host = with_systemctl(&site, r#"case "$*" in show*app) echo part.service;; show*) ;; *) echo "$*";; esac"#);
    fs::create_dir(site.path("shim")).unwrap();
    symlink(agent_binary(), site.path("shim/systemctl")).unwrap();
    let host = host.env("PATH", std::env::join_paths([site.path("shim"), site.path("bin")]).unwrap());
    let calls = host.spawn(site.path("shim/systemctl"), ["stop", "app"]).wait().exits(0).stdout;
    assert_eq!(calls, "--job-mode=ignore-dependencies stop -- part.service\n--job-mode=ignore-dependencies stop app\n");
}

#[test]
fn a_run_started_by_the_node_gets_no_secrets() {
    let has_none = |name| step(name, r#"test -z "${LASTRITES_SECRET_KEY:-}""#).with("secrets = ['key']");
    let (fleet, mut agent) = fleet(ALL, &[has_none("drain").on_controller(), has_none("stop")]);
    crate::secrets::set(&fleet, "key", "value").exits(0);
    fleet.cli.run("run start web-1 --runbook web").exits(1);
    power_off(&mut agent).wait().exits(0);
    assert_eq!(fleet.cli.node(&agent.id)["state"], "torn-down");
    assert_eq!(agent.ran(), ["drain", "drain", "stop"]);
}
