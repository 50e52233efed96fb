//! Each part is killed, and the network falls silent, before, during and just after a step.
//!
//! Every time, each step must begin once, its output must arrive once, and exit 0 must wait for the
//! last of them.

use lastrites_tests::{Agent, Fleet, Process, Relay, step};

use crate::records::{step_states, teardown_id, wait_for_steps};

const OUTPUT: &str = "first\none\ntwo\nthree\nlast\n";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Controller,
    Agent,
    Caller,
    /// The network comes back, and what was sent meanwhile arrives late.
    Silence,
    /// The connection does not outlast the silence, and what was sent meanwhile is lost.
    SilenceThenReset,
}

enum Moment {
    /// The order for the middle step is on record and on its way, and has not arrived.
    Before,
    During,
    /// Its result is on the node, and has not arrived.
    After,
}

struct Scene {
    fleet: Fleet,
    relay: Relay,
    agent: Agent,
    caller: Process,
}

impl Scene {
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
    fn pass(&self, gate: &str) {
        let gate = self.fleet.site.gate(gate);
        gate.wait();
        gate.open();
    }

    fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::Controller => drop(self.fleet.controller.kill()),
            Fault::Agent => drop(self.agent.kill()),
            Fault::Caller => drop(self.caller.kill()),
            Fault::Silence | Fault::SilenceThenReset => self.relay.freeze(),
        }
    }

    fn mend(&mut self, fault: Fault) {
        assert!(fault == Fault::Caller || self.caller.is_running(), "the caller gave up");
        if !matches!(fault, Fault::Caller | Fault::Silence) {
            self.relay.cut();
        }
        self.relay.thaw();
        match fault {
            Fault::Controller => self.fleet.controller.start(),
            Fault::Agent => self.agent.start(),
            Fault::Caller | Fault::Silence | Fault::SilenceThenReset => {}
        }
    }
}

fn survives(fault: Fault, moment: Moment) {
    let mut scene = Scene::new();
    let (site, cli, id) = (scene.fleet.site.clone(), scene.fleet.cli.clone(), scene.agent.id.clone());
    scene.caller.wait_for("first\n");
    match moment {
        Moment::Before => {
            scene.relay.freeze_answers();
            scene.pass("first");
            wait_for_steps(&cli, &id, &["succeeded", "running", "pending"]);
            scene.strike(fault);
            assert_eq!(scene.agent.ran(), ["first"]);
            scene.mend(fault);
            scene.pass("early");
            scene.pass("late");
        }
        Moment::During => {
            scene.pass("first");
            scene.caller.wait_for("one\n");
            scene.strike(fault);
            scene.pass("early");
            site.gate("late").wait();
            scene.mend(fault);
            scene.pass("late");
        }
        Moment::After => {
            scene.pass("first");
            scene.pass("early");
            scene.caller.wait_for("two\n");
            scene.relay.freeze();
            site.gate("late").finish_step();
            scene.relay.wait_for_held();
            assert_eq!(step_states(&cli, &id), ["succeeded", "running", "pending"]);
            scene.strike(fault);
            scene.mend(fault);
        }
    }

    site.gate("last").wait();
    if fault == Fault::Caller {
        scene.caller = cli.spawn("teardown web-1");
        scene.caller.wait_for("step last started");
    }
    assert!(scene.caller.is_running(), "the caller ended before the last step did");
    site.gate("last").open();
    assert_eq!(scene.caller.wait().exits(0).stdout, OUTPUT);
    assert_eq!(cli.ok(&format!("run logs {}", teardown_id(&cli, &id))).stdout, OUTPUT);
    assert_eq!(scene.agent.ran(), ["first", "middle", "last"]);
    assert_eq!(cli.list("node").len(), 1, "the agent was taken for another node");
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
    a_run_survives_a_silence_before_a_step: Silence, Before;
    a_run_survives_a_silence_during_a_step: Silence, During;
    a_run_survives_a_silence_just_after_a_step: Silence, After;
    a_run_survives_a_link_lost_in_silence_before_a_step: SilenceThenReset, Before;
    a_run_survives_a_link_lost_in_silence_during_a_step: SilenceThenReset, During;
    a_run_survives_a_link_lost_in_silence_just_after_a_step: SilenceThenReset, After;
}

#[test]
fn a_step_that_fails_while_everything_else_is_dead_is_reported_as_failed() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold; echo broken; exit 7"), step("last", "true")]);
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();
    fleet.controller.kill();
    agent.kill();
    fleet.site.gate("hold").finish_step();

    fleet.controller.start();
    agent.start();
    caller.wait().exits(1).says("broken").says("status 7");
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn a_step_outlives_an_orderly_stop_of_the_agent_and_of_the_controller() {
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
fn a_caller_gets_each_line_once_while_controller_and_agent_die_in_the_flow_of_output() {
    const LINES: usize = 3000;
    let chatter = "n=0; while [ $n -lt LINES ]; do echo $LASTRITES_STEP $n; n=$((n + 1)); done; gate $LASTRITES_STEP";
    let names = ["a", "b", "c", "d", "e", "f"];
    let mut fleet = Fleet::new(&names.map(|name| step(name, &chatter.replace("LINES", &LINES.to_string()))));
    let mut agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");

    for (turn, name) in names.iter().enumerate() {
        caller.wait_for(&format!("{name} 0\n"));
        if turn % 2 == 0 {
            // The kill may land on the result, or on the next order.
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
fn a_caller_that_is_cut_off_from_the_controller_catches_up_and_asks_for_nothing_again() {
    let (fleet, relay) = Fleet::behind_relay(&[step("stop", "echo one; gate hold; echo two; exit 1")]);
    let agent = fleet.join("web-1");
    let mut caller = fleet.cli.env("LASTRITES_URL", format!("https://{}", relay.address())).spawn("teardown web-1");
    caller.wait_for("one\n");
    relay.freeze_answers();
    fleet.site.gate("hold").open();
    wait_for_steps(&fleet.cli, &agent.id, &["failed"]);
    relay.cut();
    relay.thaw();
    assert_eq!(caller.wait().exits(1).stdout, "one\ntwo\n");
    assert_eq!(agent.ran(), ["stop"]);
}
