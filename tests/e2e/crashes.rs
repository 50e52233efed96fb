//! Kills each component, and partitions the network, before, during and just after a step.
//!
//! In every case each step must start once, its output must arrive once, and the caller must not exit 0 before the
//! last step has ended.

use lastrites_tests::{Agent, Fleet, Process, Relay, step};

use crate::records::{step_states, teardown, teardown_id, wait_for_steps};

const OUTPUT: &str = "first\none\ntwo\nthree\nlast\n";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Controller,
    Agent,
    Caller,
    /// The network recovers, and the data sent in the meantime arrives late.
    Partition,
    /// The connection is reset during the partition, and the data sent in the meantime is lost.
    PartitionThenReset,
}

enum Moment {
    /// The start request for the middle step is recorded and sent, but has not arrived.
    Before,
    During,
    /// The middle step's result is stored on the node, but has not reached the controller.
    After,
}

struct Fixture {
    fleet: Fleet,
    relay: Relay,
    agent: Agent,
    caller: Process,
}

impl Fixture {
    fn new() -> Self {
        let (fleet, relay) = Fleet::behind_relay(&[
            step("first", "echo first; gate first"),
            step("middle", "echo one; gate early; echo two; gate late; echo three"),
            step("last", "gate last; echo last"),
        ]);
        let agent = fleet.join("web-1");
        let caller = fleet.cli.spawn("teardown web-1");
        Self { fleet, relay, agent, caller }
    }

    /// Waits for a step to reach the gate, and lets it through.
    fn pass_gate(&self, gate: &str) {
        let gate = self.fleet.site.gate(gate);
        gate.wait();
        gate.open();
    }

    fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Controller => drop(self.fleet.controller.kill()),
            Fault::Agent => drop(self.agent.kill()),
            Fault::Caller => drop(self.caller.kill()),
            Fault::Partition | Fault::PartitionThenReset => self.relay.freeze(),
        }
    }

    fn recover(&mut self, fault: Fault) {
        assert!(fault == Fault::Caller || self.caller.is_running(), "the caller gave up");
        if !matches!(fault, Fault::Caller | Fault::Partition) {
            self.relay.cut();
        }
        self.relay.thaw();
        match fault {
            Fault::Controller => self.fleet.controller.start(),
            Fault::Agent => self.agent.start(),
            Fault::Caller | Fault::Partition | Fault::PartitionThenReset => {}
        }
    }
}

fn survives(fault: Fault, moment: Moment) {
    let mut fixture = Fixture::new();
    let (site, cli, id) = (fixture.fleet.site.clone(), fixture.fleet.cli.clone(), fixture.agent.id.clone());
    fixture.caller.wait_for("first\n");
    match moment {
        Moment::Before => {
            fixture.relay.freeze_responses();
            fixture.pass_gate("first");
            wait_for_steps(&cli, &id, &["succeeded", "running", "pending"]);
            fixture.inject(fault);
            assert_eq!(fixture.agent.ran(), ["first"]);
            fixture.recover(fault);
            fixture.pass_gate("early");
            fixture.pass_gate("late");
        }
        Moment::During => {
            fixture.pass_gate("first");
            fixture.caller.wait_for("one\n");
            fixture.inject(fault);
            fixture.pass_gate("early");
            site.gate("late").wait();
            fixture.recover(fault);
            fixture.pass_gate("late");
        }
        Moment::After => {
            fixture.pass_gate("first");
            fixture.pass_gate("early");
            fixture.caller.wait_for("two\n");
            fixture.relay.freeze();
            site.gate("late").finish_step();
            fixture.relay.wait_for_held();
            assert_eq!(step_states(&cli, &id), ["succeeded", "running", "pending"]);
            fixture.inject(fault);
            fixture.recover(fault);
        }
    }

    site.gate("last").wait();
    if fault == Fault::Caller {
        fixture.caller = cli.spawn("teardown web-1");
        fixture.caller.wait_for("three\n");
    }
    assert!(fixture.caller.is_running(), "the caller ended before the last step did");
    site.gate("last").open();
    assert_eq!(fixture.caller.wait().exits(0).stdout, OUTPUT);
    assert_eq!(cli.ok(&format!("run logs {}", teardown_id(&cli, &id))).stdout, OUTPUT);
    assert_eq!(fixture.agent.ran(), ["first", "middle", "last"]);
    assert_eq!(cli.list("node").len(), 1, "the agent joined as a second node");
}

macro_rules! matrix {
    ($($name:ident: $fault:ident, $moment:ident;)*) => {$(
        #[test]
        fn $name() {
            survives(Fault::$fault, Moment::$moment);
        }
    )*};
}

matrix! {
    a_run_survives_a_controller_killed_before_a_step: Controller, Before;
    a_run_survives_a_controller_killed_during_a_step: Controller, During;
    a_run_survives_a_controller_killed_just_after_a_step: Controller, After;
    a_run_survives_an_agent_killed_before_a_step: Agent, Before;
    a_run_survives_an_agent_killed_during_a_step: Agent, During;
    a_run_survives_an_agent_killed_just_after_a_step: Agent, After;
    a_run_survives_a_caller_killed_before_a_step: Caller, Before;
    a_run_survives_a_caller_killed_during_a_step: Caller, During;
    a_run_survives_a_caller_killed_just_after_a_step: Caller, After;
    a_run_survives_a_partition_before_a_step: Partition, Before;
    a_run_survives_a_partition_during_a_step: Partition, During;
    a_run_survives_a_partition_just_after_a_step: Partition, After;
    a_run_survives_a_link_lost_in_a_partition_before_a_step: PartitionThenReset, Before;
    a_run_survives_a_link_lost_in_a_partition_during_a_step: PartitionThenReset, During;
    a_run_survives_a_link_lost_in_a_partition_just_after_a_step: PartitionThenReset, After;
}

#[test]
fn a_step_that_fails_while_the_agent_and_the_controller_are_down_is_reported_as_failed() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold; echo broken; exit 7"), step("last", "true")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.controller.kill();
    agent.kill();
    fleet.site.gate("hold").finish_step();

    fleet.controller.start();
    agent.start();
    caller.wait().exits(1).says("broken");
    assert_eq!(teardown(&fleet.cli, &agent.id)["steps"][0]["exit_status"], 7);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_step_survives_a_graceful_stop_of_the_agent_and_of_the_controller() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold; echo stopped")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    agent.stop();
    fleet.controller.stop();

    fleet.controller.start();
    agent.connect();
    fleet.site.gate("hold").open();
    assert_eq!(caller.wait().exits(0).stdout, "stopped\n");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_caller_gets_each_line_once_when_the_controller_and_the_agent_crash_during_output() {
    const LINES: usize = 3000;
    let chatter = "n=0; while [ $n -lt LINES ]; do echo $LASTRITES_STEP $n; n=$((n + 1)); done; gate $LASTRITES_STEP";
    let names = ["a", "b", "c", "d", "e", "f"];
    let mut fleet = Fleet::new(&names.map(|name| step(name, &chatter.replace("LINES", &LINES.to_string()))));
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");

    for (turn, name) in names.iter().enumerate() {
        caller.wait_for(&format!("{name} 0\n"));
        if turn % 2 == 0 {
            // The kill may interrupt the result, or the next start request.
            fleet.site.gate(name).open();
            fleet.controller.restart();
        } else {
            agent.kill();
            fleet.site.gate(name).open();
            agent.start();
        }
    }
    let printed: String = names.iter().flat_map(|name| (0..LINES).map(move |n| format!("{name} {n}\n"))).collect();
    assert!(caller.wait().exits(0).stdout == printed, "lines were lost or doubled");
    assert_eq!(agent.ran(), names);
}

#[test]
fn a_caller_that_loses_its_connection_catches_up_and_does_not_retry_the_step() {
    let (fleet, relay) = Fleet::behind_relay(&[step("stop", "echo one; gate hold; echo two; exit 1")]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.env("LASTRITES_URL", format!("https://{}", relay.address())).spawn("teardown web-1");
    caller.wait_for("one\n");
    relay.freeze_responses();
    fleet.site.gate("hold").open();
    wait_for_steps(&fleet.cli, &agent.id, &["failed"]);
    relay.cut();
    relay.thaw();
    assert_eq!(caller.wait().exits(1).stdout, "one\ntwo\n");
    assert_eq!(agent.ran(), ["stop"]);
}
