//! `expect_disconnect`: which events count as the expected disconnect, and which do not.

use lastrites_tests::{Agent, Fleet, Process, Relay, Site, step};
use nix::sys::signal::Signal;

use crate::records::{step_states, wait_for_steps};
use crate::shutdown::with_systemctl;

struct Fixture {
    fleet: Fleet,
    relay: Relay,
    agent: Agent,
    caller: Process,
}

/// Starts a teardown and waits until its step is recorded as started. The step fails if it passes its gate. `jobs` is
/// what `systemctl list-jobs` prints.
fn fixture(jobs: &str) -> Fixture {
    let leave = step("leave", "echo leaving; gate hold; echo failing; exit 1").with("expect_disconnect = true");
    let steps = [leave, step("forget", "true").on_controller()];
    let (fleet, relay) = Fleet::behind_relay_on(&Site::with_short_keepalive().host(), &steps);
    let mut agent = fleet.agent_on(&with_systemctl(&fleet.site, &format!("echo '{jobs}'")), "web-1");
    fleet.connect(&mut agent);
    let mut caller = fleet.cli.spawn("teardown web-1 --wait 0 --json");
    caller.wait_for("leaving");
    Fixture { fleet, relay, agent, caller }
}

impl Fixture {
    #[track_caller]
    fn ends_unknown(mut self) {
        self.caller.wait().exits(5).fails_with("outcome-unknown");
        assert_eq!(step_states(&self.fleet.cli, &self.agent.id), ["unknown", "pending"]);
        assert_eq!(self.agent.ran(), ["leave"]);
    }

    #[track_caller]
    fn ends_assumed(mut self) {
        self.caller.wait().exits(0).mentions("assumed");
        assert_eq!(step_states(&self.fleet.cli, &self.agent.id), ["assumed", "succeeded"]);
    }
}

#[test]
fn a_link_that_is_silent_for_a_keepalive_period_counts_as_the_disconnect() {
    let fixture = fixture("");
    fixture.relay.freeze();
    fixture.ends_assumed();
}

#[test]
fn an_agent_stopped_by_a_poweroff_or_reboot_counts_as_the_disconnect() {
    for target in ["poweroff", "reboot"] {
        let mut fixture = fixture(&format!("7 {target}.target start waiting"));
        fixture.agent.stop();
        fixture.ends_assumed();
    }
}

#[test]
fn an_agent_stopped_on_a_running_system_does_not_count() {
    let mut fixture = fixture("7 lastrites-agent.service restart running");
    fixture.agent.stop();
    fixture.ends_unknown();
}

#[test]
fn an_agent_crash_does_not_count() {
    let mut fixture = fixture("");
    fixture.agent.kill();
    fixture.ends_unknown();
}

#[test]
fn a_link_closed_by_a_store_error_does_not_count() {
    let fixture = fixture("");
    let store = fixture.fleet.controller.store();
    fixture.relay.refuse();
    store.execute("ALTER TABLE output RENAME TO renamed");
    fixture.fleet.site.gate("hold").finish_step();
    fixture.agent.wait_disconnected();
    store.execute("ALTER TABLE renamed RENAME TO output");
    fixture.ends_unknown();
}

#[test]
fn a_controller_restart_does_not_count() {
    let mut fixture = fixture("");
    fixture.relay.refuse();
    fixture.fleet.controller.restart();
    fixture.ends_unknown();
}

#[test]
fn silence_while_the_controller_is_paused_does_not_count() {
    let mut fixture = fixture("");
    fixture.relay.freeze();
    fixture.fleet.controller.process().signal(Signal::SIGSTOP);
    fixture.agent.wait_disconnected();
    fixture.fleet.controller.process().signal(Signal::SIGCONT);
    fixture.ends_unknown();
}

#[test]
fn a_link_lost_before_the_step_started_does_not_count() {
    let (fleet, relay) =
        Fleet::behind_relay(&[step("first", "gate hold"), step("leave", "true").with("expect_disconnect = true")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1 --wait 0");
    fleet.site.gate("hold").wait();
    relay.freeze_responses();
    fleet.site.gate("hold").open();
    wait_for_steps(&fleet.cli, &agent.id, &["succeeded", "running"]);
    agent.kill();
    relay.cut();
    caller.wait().exits(5);
    assert_eq!(agent.ran(), ["first"]);
}

#[test]
fn a_step_that_expects_a_disconnect_and_fails_with_its_link_up_has_failed() {
    let fleet = Fleet::new(&[step("leave", "exit 4").with("expect_disconnect = true")]);
    let _agent = fleet.join("web-1");
    let results = fleet.cli.fails("teardown web-1", 1, "step-failed").json();
    assert_eq!(results[0]["run"]["steps"][0]["exit_status"], 4);
}
