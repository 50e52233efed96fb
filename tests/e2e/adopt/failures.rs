//! Hosts that cannot be adopted, and the cleanup after a failed adoption.

use std::os::unix::process::ExitStatusExt;

use lastrites_tests::{Fleet, is_alive, until};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::json;

use super::{fleet, host_file};
use crate::records::column;

fn token_states(fleet: &Fleet) -> Vec<String> {
    column(&json!(fleet.cli.list("token")), "state")
}

fn wait_until_ssh_exits(fleet: &Fleet, host: &str) {
    let pid = Pid::from_raw(host_file(fleet, host, "pid").trim().parse().unwrap());
    until("ssh has exited", || !is_alive(pid));
}

#[test]
fn each_failing_host_reports_its_own_cause_and_blocks_no_other_host() {
    let fleet = fleet();
    let failures = [
        ("unknown-key", 3, "known_hosts"),
        ("changed-key", 3, "ssh-keygen -R"),
        ("refused", 3, "Connection refused"),
        ("no-shell", 3, "`sh`"),
        ("password", 2, "a password is required"),
        ("no-systemd", 2, "systemd"),
        ("riscv", 2, "riscv64"),
    ];
    let hosts = failures.map(|(host, ..)| host).join(" ");
    let results = fleet.cli.run(&format!("adopt {hosts} web --runbook web --parallel 2 --json")).exits(3).json();
    for (index, (host, code, cause)) in failures.into_iter().enumerate() {
        assert_eq!(json!([results[index]["host"], results[index]["exit_code"]]), json!([host, code]));
        assert!(results[index]["error"].to_string().contains(cause), "{}", results[index]);
    }
    assert_eq!(results[failures.len()]["result"], "adopted");
    assert_eq!(token_states(&fleet), ["used-up"]);
}

#[test]
fn a_host_that_is_not_a_node_yet_needs_a_runbook() {
    let fleet = fleet();
    fleet.cli.fails("adopt web", 2, "invalid").mentions("--runbook");
    assert_eq!(host_file(&fleet, "web", "commands"), "");
}

#[test]
fn a_token_that_no_host_used_is_revoked() {
    let fleet = fleet();
    fleet.cli.fails("adopt cut --runbook web", 3, "node-unreachable").mentions("Broken pipe");
    let firewalled = fleet.cli.fails("adopt firewalled --runbook web --timeout 3s", 3, "node-unreachable");
    firewalled.mentions("3s").mentions("no route to host").mentions("undone");
    assert_eq!(token_states(&fleet), ["revoked"; 2]);
}

#[test]
fn a_login_that_hangs_times_out() {
    let fleet = fleet();
    fleet.cli.fails("adopt silent --timeout 3s", 3, "node-unreachable").mentions("3s").mentions("--timeout");
    wait_until_ssh_exits(&fleet, "silent");
}

#[test]
fn ctrl_c_leaves_no_ssh_and_no_token_behind() {
    let fleet = fleet();
    let mut adopt = fleet.cli.spawn("adopt stuck later --runbook web --parallel 1 --json");
    until("the host has its token", || host_file(&fleet, "stuck", "commands").contains("join"));
    adopt.signal(Signal::SIGINT);
    let finished = adopt.wait();
    assert_eq!(finished.status.signal(), Some(Signal::SIGINT as i32));
    assert_eq!(column(&finished.json(), "result"), ["failed"; 2]);
    wait_until_ssh_exits(&fleet, "stuck");
    assert_eq!(token_states(&fleet), ["revoked"]);
}
