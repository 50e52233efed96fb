//! Namespaces: teams share a controller, and neither sees, changes nor runs anything of another's.

mod grants;
mod isolation;
mod routes;
mod selection;

use lastrites_tests::{Agent, Cli, Fleet, Step, runbook};

/// A namespace, and a command line that has only a maintainer's key for it.
struct Team {
    key: String,
    cli: Cli,
}

impl Team {
    fn new(fleet: &Fleet, namespace: &str) -> Self {
        if namespace != "default" {
            fleet.cli.ok(&format!("namespace create {namespace}"));
        }
        let created = fleet.cli.ok(&format!("key create ci --role maintainer --namespace {namespace}"));
        let key = created.stdout.trim_end().to_owned();
        Self { cli: fleet.cli.env("LASTRITES_API_KEY", &key), key }
    }

    /// Sets the runbook `web`.
    fn set(&self, settings: &str, steps: &[Step]) {
        let site = &self.cli.host.site;
        site.write("web.toml", runbook(site, settings, steps));
        self.cli.ok("runbook set web web.toml");
    }

    /// A stopped agent with a token for `web`.
    fn agent(&self, name: &str) -> Agent {
        Agent::new(&self.cli.host.site.host(), name, &self.cli.token("--runbook web"))
    }

    fn connect(&self, mut agent: Agent) -> Agent {
        agent.connect();
        self.cli.wait_for_node(&agent.id, "connected", true);
        agent
    }

    fn join(&self, name: &str) -> Agent {
        self.connect(self.agent(name))
    }
}
