//! What most system tests begin with: a controller on one machine, and another machine for a node.

use lastrites_tests::{Agent, Controller, Fleet, Site, Step, until};

use crate::machine::Machine;

pub(crate) const PORT: u16 = 7422;

pub(crate) struct Lab {
    /// Its controller and its command line are on `hub`.
    pub(crate) fleet: Fleet,
    pub(crate) hub: Machine,
    pub(crate) node: Machine,
}

impl Lab {
    /// The two machines are wired together, and these steps are the runbook `web`.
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
        let lab = Self::unwired_on(site, steps);
        lab.hub.wire_to(&lab.node);
        lab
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

    /// From now on no packet passes between the two machines, and neither is told.
    #[track_caller]
    pub(crate) fn partition(&self) {
        self.hub.stop_hearing(&self.node);
        self.node.stop_hearing(&self.hub);
    }

    #[track_caller]
    pub(crate) fn heal(&self) {
        self.hub.hear_again();
        self.node.hear_again();
    }

    /// Waits until both sides have given up on the link.
    #[track_caller]
    pub(crate) fn wait_for_dead_link(&self, agent: &Agent) {
        until("the agent says that it has no link", || agent.status()["connected"] == false);
        self.fleet.cli.wait_for_node(&agent.id, "connected", false);
    }

    /// Ends the agent as a power cut would, and starts it in another boot.
    #[track_caller]
    pub(crate) fn reboot(&self, agent: &mut Agent) {
        self.fleet.lose(agent);
        self.node.reboot();
        self.fleet.connect(agent);
    }
}
