//! `expect_disconnect`: what counts as the disconnect, and what does not.

use lastrites_tests::{Agent, Fleet, Process, Relay, Site, step};
use nix::sys::signal::Signal;

use crate::records::{step_states, wait_for_steps};
use crate::shutdown::with_systemctl;

struct Leaving {
    fleet: Fleet,
    relay: Relay,
    agent: Agent,
    caller: Process,
}

/// Its step is recorded as started, and fails if it gets past its gate. systemd has these jobs.
fn leaving(jobs: &str) -> Leaving {
    let leave = step("leave", "echo leaving; gate hold; echo failing; exit 1").with("expect_disconnect = true");
    let steps = [leave, step("forget", "true").on_controller()];
    let (fleet, relay) = Fleet::behind_relay_on(&Site::with_short_keepalive(), &steps);
    let mut agent = fleet.agent_on(&with_systemctl(&fleet.site, &format!("echo '{jobs}'")), "web-1");
    fleet.connect(&mut agent);
    let mut caller = fleet.cli.spawn("teardown web-1 --wait 0");
    caller.wait_for("leaving");
    Leaving { fleet, relay, agent, caller }
}

impl Leaving {
    #[track_caller]
    fn ends_unknown(mut self) {
        self.caller.wait().exits(5);
        assert_eq!(step_states(&self.fleet.cli, &self.agent.id), ["unknown", "pending"]);
        assert_eq!(self.agent.ran(), ["leave"]);
    }

    #[track_caller]
    fn ends_assumed(mut self) {
        self.caller.wait().exits(0).says("assumed");
        assert_eq!(step_states(&self.fleet.cli, &self.agent.id), ["assumed", "succeeded"]);
    }
}

#[test]
fn a_link_that_stays_silent_for_a_keepalive_period_is_the_disconnect() {
    let leaving = leaving("");
    leaving.relay.freeze();
    leaving.ends_assumed();
}

#[test]
fn an_agent_that_is_stopped_as_the_system_goes_down_says_so() {
    for target in ["poweroff", "reboot"] {
        let mut leaving = leaving(&format!("7 {target}.target start waiting"));
        leaving.agent.stop();
        leaving.ends_assumed();
    }
}

#[test]
fn an_agent_that_is_stopped_on_a_system_that_stays_up_is_no_disconnect() {
    let mut leaving = leaving("7 lastrites-agent.service restart running");
    leaving.agent.stop();
    leaving.ends_unknown();
}

#[test]
fn an_agent_that_crashes_is_no_disconnect() {
    let mut leaving = leaving("");
    leaving.agent.kill();
    leaving.ends_unknown();
}

#[test]
fn a_link_that_the_controller_drops_for_an_error_of_its_store_is_no_disconnect() {
    let mut leaving = leaving("");
    let store = leaving.fleet.controller.store();
    leaving.relay.refuse();
    store.execute("ALTER TABLE output RENAME TO away");
    leaving.fleet.site.gate("hold").finish_step();
    leaving.agent.process().wait_for("lost the link");
    store.execute("ALTER TABLE away RENAME TO output");
    leaving.ends_unknown();
}

#[test]
fn a_restart_of_the_controller_is_no_disconnect() {
    let mut leaving = leaving("");
    leaving.relay.refuse();
    leaving.fleet.controller.restart();
    leaving.ends_unknown();
}

#[test]
fn silence_that_a_paused_controller_did_not_listen_to_is_no_disconnect() {
    let mut leaving = leaving("");
    leaving.relay.freeze();
    leaving.fleet.controller.process().signal(Signal::SIGSTOP);
    leaving.agent.process().wait_for("lost the link");
    leaving.fleet.controller.process().signal(Signal::SIGCONT);
    leaving.ends_unknown();
}

#[test]
fn a_link_lost_before_such_a_step_began_counts_for_nothing() {
    let (fleet, relay) =
        Fleet::behind_relay(&[step("first", "gate hold"), step("leave", "true").with("expect_disconnect = true")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1 --wait 0");
    fleet.site.gate("hold").wait();
    relay.freeze_answers();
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
    fleet.cli.run("teardown web-1").exits(1).says("status 4");
}
