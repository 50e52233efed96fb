//! What most tests begin with: a running controller, its command line, and a runbook named `web`.

use crate::{Agent, Cli, Controller, Host, Relay, Site, Step, runbook};

pub struct Fleet {
    pub site: Site,
    pub controller: Controller,
    pub cli: Cli,
}

impl Fleet {
    /// A controller on a new site, with these steps as the runbook `web`.
    #[track_caller]
    pub fn new(steps: &[Step]) -> Self {
        Self::start(Controller::new(&Site::new().host()), steps)
    }

    /// Likewise, but its agents dial it through a relay. The command line does not.
    #[track_caller]
    pub fn behind_relay(steps: &[Step]) -> (Self, Relay) {
        Self::behind_relay_on(&Site::new(), steps)
    }

    #[track_caller]
    pub fn behind_relay_on(site: &Site, steps: &[Step]) -> (Self, Relay) {
        let mut controller = Controller::new(&site.host());
        let relay = Relay::new(site.address(), controller.listen);
        controller.advertise = vec![relay.address().to_string()];
        (Self::start(controller, steps), relay)
    }

    /// Starts this controller, with scripts allowed on it. With no steps, no runbook is set.
    #[track_caller]
    pub fn start(mut controller: Controller, steps: &[Step]) -> Self {
        controller.config.insert_str(0, "allow_scripts = true\n");
        controller.start();
        let fleet = Self { site: controller.host.site.clone(), cli: controller.cli(), controller };
        if !steps.is_empty() {
            fleet.set("web", "", steps);
        }
        fleet
    }

    /// Sets a runbook that begins with the TOML of `settings`.
    #[track_caller]
    pub fn set(&self, name: &str, settings: &str, steps: &[Step]) {
        self.set_file(name, &format!("{name}.toml"), runbook(&self.site, settings, steps));
    }

    #[track_caller]
    pub fn set_file(&self, name: &str, file: &str, content: impl AsRef<[u8]>) {
        self.site.write(file, content);
        self.cli.ok(&format!("runbook set {name} {file}"));
    }

    /// An agent with a new token for `web`, not started yet.
    #[track_caller]
    pub fn agent(&self, name: &str) -> Agent {
        self.agent_on(&self.site.host(), name)
    }

    #[track_caller]
    pub fn agent_on(&self, host: &Host, name: &str) -> Agent {
        Agent::new(host, name, &self.cli.token("--runbook web"))
    }

    /// A connected node of `web`.
    #[track_caller]
    pub fn join(&self, name: &str) -> Agent {
        self.join_with(name, "--runbook web")
    }

    /// A connected node that joined with a token made with these flags.
    #[track_caller]
    pub fn join_with(&self, name: &str, token_flags: &str) -> Agent {
        let mut agent = Agent::new(&self.site.host(), name, &self.cli.token(token_flags));
        self.connect(&mut agent);
        agent
    }

    /// Starts the agent, and returns once both it and the controller say that it is connected.
    #[track_caller]
    pub fn connect(&self, agent: &mut Agent) {
        agent.connect();
        self.cli.wait_for_node(&agent.id, "connected", true);
    }

    /// `kill -9` of the agent. Returns once the controller has noticed.
    #[track_caller]
    pub fn lose(&self, agent: &mut Agent) {
        agent.kill();
        self.cli.wait_for_node(&agent.id, "connected", false);
    }
}
