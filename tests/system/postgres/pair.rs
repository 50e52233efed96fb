//! Two controllers on one PostgreSQL.

use lastrites_tests::{Agent, Cli, Controller, Fleet, Host, Postgres, Site, Step};

pub(super) struct Pair {
    pub(super) fleet: Fleet,
    pub(super) second: Controller,
    /// Connects to the second controller.
    pub(super) cli: Cli,
    pub(super) server: Postgres,
}

impl Pair {
    pub(super) fn new(config: &str, steps: &[Step]) -> Self {
        Self::with_first_on(&Site::new().host(), config, steps)
    }

    pub(super) fn with_first_on(host: &Host, config: &str, steps: &[Step]) -> Self {
        let (server, mut first) = (Postgres::new(&host.site), Controller::new(host));
        (first.database_url, first.config) = (Some(server.url()), config.to_owned());
        let fleet = Fleet::start(first, steps);
        let mut second = fleet.another_controller();
        second.start();
        let cli = fleet.cli.env("LASTRITES_URL", format!("https://{}", second.listen));
        Self { fleet, second, cli, server }
    }

    pub(super) fn join_second(&self, name: &str) -> Agent {
        let mut agent = Agent::new(&self.fleet.site.host(), name, &self.cli.token("--runbook web"));
        self.fleet.connect(&mut agent);
        agent
    }
}
