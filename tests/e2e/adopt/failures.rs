//! Hosts that cannot be adopted, and what is left of the attempt.

use std::os::unix::process::ExitStatusExt;

use lastrites_tests::{Fleet, is_alive, text, until};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::json;

use super::{fleet, kept};
use crate::records::column;

fn token_states(fleet: &Fleet) -> Vec<String> {
    column(&json!(fleet.cli.list("token")), "state")
}

fn wait_until_ssh_is_gone(fleet: &Fleet, host: &str) {
    let pid = Pid::from_raw(kept(fleet, host, "pid").trim().parse().unwrap());
    until("ssh is gone", || !is_alive(pid));
}

#[test]
fn each_failing_host_has_its_own_cause_and_holds_up_no_other() {
    let fleet = fleet();
    let failures = [
        ("unknown-key", 3, "the host key is unknown"),
        ("changed-key", 3, "the host key has changed"),
        ("refused", 3, "Connection refused"),
        ("no-shell", 3, "did not run `sh`"),
        ("password", 2, "a password is required"),
        ("no-systemd", 2, "not running systemd"),
        ("riscv", 2, "no agent for riscv64"),
    ];
    let hosts = failures.map(|(host, ..)| host).join(" ");
    let results = fleet.cli.run(&format!("adopt {hosts} web --runbook web --parallel 2 --json")).exits(3).json();
    for (at, (host, code, cause)) in failures.into_iter().enumerate() {
        assert_eq!(json!([results[at]["host"], results[at]["exit_code"]]), json!([host, code]));
        assert!(text(&results[at]["error"]["message"]).contains(cause), "{}", results[at]);
    }
    assert_eq!(results[failures.len()]["result"], "adopted");
    assert_eq!(token_states(&fleet), ["used-up"]);
}

#[test]
fn a_host_that_is_no_node_needs_a_runbook() {
    let fleet = fleet();
    fleet.cli.run("adopt web").exits(2).says("Give --runbook");
    assert_eq!(kept(&fleet, "web", "orders"), "");
}

#[test]
fn a_token_that_no_host_used_is_revoked() {
    let fleet = fleet();
    fleet.cli.run("adopt cut --runbook web").exits(3).says("the connection was cut").says("Broken pipe");
    let walled = fleet.cli.run("adopt walled --runbook web --timeout 3s").exits(3);
    walled.says("has not reached the controller after 3s: no route to host").says("The install was undone.");
    assert_eq!(token_states(&fleet), ["revoked"; 2]);
}

#[test]
fn a_login_that_hangs_is_given_up() {
    let fleet = fleet();
    fleet.cli.run("adopt silent --timeout 3s").exits(3).says("has not logged in after 3s");
    wait_until_ssh_is_gone(&fleet, "silent");
}

#[test]
fn ctrl_c_leaves_no_ssh_and_no_token_behind() {
    let fleet = fleet();
    let mut adopt = fleet.cli.spawn("adopt stuck later --runbook web --parallel 1 --json");
    until("the host has its token", || kept(&fleet, "stuck", "orders").contains("join"));
    adopt.signal(Signal::SIGINT);
    let ended = adopt.wait();
    assert_eq!(ended.status.signal(), Some(Signal::SIGINT as i32));
    assert_eq!(column(&ended.json(), "result"), ["failed"; 2]);
    wait_until_ssh_is_gone(&fleet, "stuck");
    assert_eq!(token_states(&fleet), ["revoked"]);
}
