//! The setup of most system tests: a controller on one machine (the hub), and a second machine for a node.

use lastrites_tests::{Agent, Controller, Fleet, Site, Step, until};

use crate::machine::Machine;

pub(crate) const PORT: u16 = 7422;

pub(crate) struct Testbed {
    /// The controller and the CLI run on `hub`.
    pub(crate) fleet: Fleet,
    pub(crate) hub: Machine,
    pub(crate) node: Machine,
}

impl Testbed {
    /// Connects the two machines, and sets `steps` as the runbook `web`.
    #[track_caller]
    pub(crate) fn new(steps: &[Step]) -> Self {
        Self::on(&Site::new(), steps)
    }

    #[track_caller]
    pub(crate) fn with_short_keepalive(steps: &[Step]) -> Self {
        Self::on(&Site::with_short_keepalive(), steps)
    }

    #[track_caller]
    fn on(site: &Site, steps: &[Step]) -> Self {
        let testbed = Self::unwired_on(site, steps);
        testbed.hub.wire_to(&testbed.node);
        testbed
    }

    #[track_caller]
    pub(crate) fn unwired(steps: &[Step]) -> Self {
        Self::unwired_on(&Site::new(), steps)
    }

    #[track_caller]
    fn unwired_on(site: &Site, steps: &[Step]) -> Self {
        let (hub, node) = (Machine::new(site, "hub", 1), Machine::new(site, "node", 2));
        let mut controller = Controller::new(&hub.host);
        controller.listen = (hub.address, PORT).into();
        Self { fleet: Fleet::start(controller, steps), hub, node }
    }

    /// An agent on the node's machine, not started yet.
    #[track_caller]
    pub(crate) fn agent(&self) -> Agent {
        self.fleet.agent_on(&self.node.host, "web-1")
    }

    #[track_caller]
    pub(crate) fn join(&self) -> Agent {
        let mut agent = self.agent();
        self.fleet.connect(&mut agent);
        agent
    }

    /// Drops all packets between the two machines. Neither side gets an error.
    #[track_caller]
    pub(crate) fn partition(&self) {
        self.hub.drop_packets_from(&self.node);
        self.node.drop_packets_from(&self.hub);
    }

    #[track_caller]
    pub(crate) fn heal(&self) {
        self.hub.accept_all_packets();
        self.node.accept_all_packets();
    }

    /// Waits until both the agent and the controller report that the link is down.
    #[track_caller]
    pub(crate) fn wait_for_dead_link(&self, agent: &Agent) {
        until("the agent says that it has no link", || agent.status()["connected"] == false);
        self.fleet.cli.wait_for_node(&agent.id, "connected", false);
    }

    /// Kills the agent, as a power failure would, and starts it again with a new boot id.
    #[track_caller]
    pub(crate) fn reboot(&self, agent: &mut Agent) {
        self.fleet.kill_agent(agent);
        self.node.reboot();
        self.fleet.connect(agent);
    }
}
