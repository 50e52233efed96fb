//! The setup that most tests start from: a running controller, its CLI, and a runbook named `web`.

use crate::{Agent, Cli, Controller, Host, Relay, Site, Step, runbook};

pub struct Fleet {
    pub site: Site,
    pub controller: Controller,
    pub cli: Cli,
}

impl Fleet {
    /// Starts a controller on a new site, with these steps as the runbook `web`.
    #[track_caller]
    pub fn new(steps: &[Step]) -> Self {
        Self::start(Controller::new(&Site::new().host()), steps)
    }

    /// Like [`Self::new`], but agents connect through a relay. The CLI connects directly.
    #[track_caller]
    pub fn behind_relay(steps: &[Step]) -> (Self, Relay) {
        Self::behind_relay_on(&Site::new().host(), steps)
    }

    #[track_caller]
    pub fn behind_relay_on(host: &Host, steps: &[Step]) -> (Self, Relay) {
        let mut controller = Controller::new(host);
        let relay = Relay::new(host.site.address(), controller.listen);
        controller.advertise = vec![relay.address().to_string()];
        (Self::start(controller, steps), relay)
    }

    /// Starts this controller with `allow_scripts`. If `steps` is empty, no runbook is set.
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

    /// One more controller on the same database, with a copy of the first one's data directory, not started yet.
    pub fn another_controller(&self) -> Controller {
        let mut other = Controller::new(&self.site.host());
        self.site.copy(&self.controller.data_dir, &other.data_dir);
        other.database_url.clone_from(&self.controller.database_url);
        other.config.clone_from(&self.controller.config);
        other
    }

    /// Sets a runbook. `settings` is TOML for the top of the file.
    #[track_caller]
    pub fn set(&self, name: &str, settings: &str, steps: &[Step]) {
        self.set_file(name, &format!("{name}.toml"), runbook(&self.site, settings, steps));
    }

    #[track_caller]
    pub fn set_file(&self, name: &str, file: &str, content: impl AsRef<[u8]>) {
        self.site.write(file, content);
        self.cli.ok(&format!("runbook set {name} {file}"));
    }

    /// Creates a stopped agent with a new join token for `web`.
    #[track_caller]
    pub fn agent(&self, name: &str) -> Agent {
        self.agent_on(&self.site.host(), name)
    }

    #[track_caller]
    pub fn agent_on(&self, host: &Host, name: &str) -> Agent {
        Agent::new(host, name, &self.cli.token("--runbook web"))
    }

    /// Joins a node with the runbook `web`, and waits until it is connected.
    #[track_caller]
    pub fn join(&self, name: &str) -> Agent {
        self.join_with(name, "--runbook web")
    }

    /// Like [`Self::join`], with a join token that is created with these flags.
    #[track_caller]
    pub fn join_with(&self, name: &str, token_flags: &str) -> Agent {
        let mut agent = Agent::new(&self.site.host(), name, &self.cli.token(token_flags));
        self.connect(&mut agent);
        agent
    }

    /// Starts the agent, and waits until both the agent and the controller report the connection.
    #[track_caller]
    pub fn connect(&self, agent: &mut Agent) {
        agent.connect();
        self.cli.wait_for_node(&agent.id, "connected", true);
    }

    /// Waits until the agent has stored everything that the controller has sent so far.
    ///
    /// Messages arrive in order, so this sets the var `marker` and waits for it. Use a new marker for each call.
    #[track_caller]
    pub fn sync(&self, agent: &Agent, marker: &str) {
        self.cli.ok(&format!("node set {} --var {marker}=1", agent.id));
        agent.command(&format!("vars --wait {marker}")).wait().exits(0);
    }

    /// Kills the agent with SIGKILL, and waits until the controller shows the node as offline.
    #[track_caller]
    pub fn kill_agent(&self, agent: &mut Agent) {
        agent.kill();
        self.cli.wait_for_node(&agent.id, "connected", false);
    }
}
