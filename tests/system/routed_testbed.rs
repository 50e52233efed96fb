//! The setup for built-ins that identify a record's owner by its address. The hub runs the controller and the external
//! service, and routes between an old host and its replacement.

use lastrites_tests::{Agent, Controller, Finished, Fleet, Site};

use crate::machine::Machine;
use crate::testbed::PORT;

pub(crate) struct RoutedTestbed {
    pub(crate) fleet: Fleet,
    /// 192.0.2.1
    pub(crate) hub: Machine,
    /// 192.0.2.2
    pub(crate) old: Machine,
    /// 192.0.2.3
    pub(crate) new: Machine,
    uses: &'static str,
}

impl RoutedTestbed {
    /// The runbook `web` has one step, which uses the built-in `uses` with the connection `main` of `config`.
    #[track_caller]
    pub(crate) fn new(uses: &'static str, config: &str) -> Self {
        let site = Site::new();
        let [hub, old, new] = [("hub", 1), ("old", 2), ("new", 3)].map(|(name, n)| Machine::new(&site, name, n));
        hub.sh("echo 1 >/proc/sys/net/ipv4/ip_forward");
        for machine in [&old, &new] {
            hub.wire_to(machine);
            machine.sh(&format!("ip route add 192.0.2.0/24 via {}", hub.address));
        }
        let mut controller = Controller::new(&hub.host);
        controller.listen = (hub.address, PORT).into();
        controller.config = config.to_owned();
        let testbed = Self { fleet: Fleet::start(controller, &[]), hub, old, new, uses };
        testbed.set("connection = 'main'", "2m");
        testbed
    }

    /// Replaces the step's `with` and `timeout`.
    #[track_caller]
    pub(crate) fn set(&self, with: &str, timeout: &str) {
        let step = format!("[[step]]\nname = 'forget'\nuses = '{}'\ntimeout = '{timeout}'\n", self.uses);
        self.fleet.set_file("web", "web.toml", format!("{step}with = {{ {with} }}\n"));
    }

    #[track_caller]
    pub(crate) fn join(&self, machine: &Machine, name: &str) -> Agent {
        let mut agent = self.fleet.agent_on(&machine.host, name);
        self.fleet.connect(&mut agent);
        agent
    }

    /// Runs a command such as `teardown` or `rehearse` on the agent's node, with `--json`.
    #[track_caller]
    pub(crate) fn run(&self, command: &str, agent: &Agent) -> Finished {
        self.fleet.cli.run(&format!("{command} {} --json", agent.id))
    }

    /// Runs the step as a task with the var `x`, so the node stays in service.
    #[track_caller]
    pub(crate) fn run_with(&self, agent: &Agent, x: &str) -> Finished {
        self.fleet.cli.run_args(["run", "start", &agent.id, "--runbook=web", "--json", &format!("--var=x={x}")])
    }
}
