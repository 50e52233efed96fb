//! A `terraform_data` resource that simulates a host: creating it starts a real agent.
//!
//! Destroying the resource leaves the agent running, so that a test can still detect a late teardown.

use std::fmt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::agent::CONNECTED_LOG;
use crate::{Cli, Fleet, Site, Workspace, agent_binary, eventually, text};

/// A file with one line for each boot: the resource id, the agent's process id, the instance id and the name.
const BOOTED: &str = "booted";

/// The agent reads its cloud's name from `/run`, so each agent gets a private `/run`.
const BOOT: &str = r#"
id=$1 instance_id=$2 name=$3 cloud=$4
: "${LASTRITES_TOKEN:=$(env -i LASTRITES_CONFIG="$admin" PATH="$PATH" lastrites token create --runbook web)}"
export LASTRITES_TOKEN
mkdir -p agents
unshare --mount --propagation=private sh -ec '
    mount --no-mtab --types tmpfs tmpfs /run
    mkdir /run/cloud-init
    echo "$0" >/run/cloud-init/cloud-id
    exec "$@"
' "$cloud" "$agent" run --state-dir "$PWD/agents/$id" --instance-id "$instance_id" --name "$name" \
    </dev/null >"agents/$id.log" 2>&1 &
echo "$id $! $instance_id $name" >>booted
"#;

pub(crate) fn install(workspace: &Workspace, fleet: &Fleet) {
    let (admin, agent) = (fleet.controller.admin_file(), agent_binary());
    workspace.write("boot.sh", format!("admin={admin:?} agent={agent:?}{BOOT}"));
}

/// Displays as an HCL resource block.
#[derive(Clone)]
pub struct Vm {
    label: String,
    name: String,
    instance_id: &'static str,
    cloud: String,
    token: String,
    body: String,
}

/// The resource `terraform_data.LABEL`. Its agent joins with the runbook `web`, the name LABEL, and the resource's
/// `id` as the instance id.
pub fn vm(label: &str) -> Vm {
    let (label, name, cloud) = (label.to_owned(), label.to_owned(), "none".to_owned());
    Vm { label, name, instance_id: "id", cloud, token: r#""""#.to_owned(), body: String::new() }
}

impl Vm {
    /// Sets the node name, which may contain a template such as `web-${count.index}`.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Sets the instance id. It is stored in the attribute `input`, and the agent reports it instead of `id`.
    #[must_use]
    pub fn instance_id(self, instance_id: &str) -> Self {
        Self { instance_id: "input", ..self }.with(&format!("input = \"{instance_id}\""))
    }

    #[must_use]
    pub fn cloud(self, cloud: &str) -> Self {
        Self { cloud: cloud.to_owned(), ..self }
    }

    /// Sets the join token to an HCL expression, such as `lastrites_token.web.token`.
    #[must_use]
    pub fn token(self, expression: &str) -> Self {
        Self { token: expression.to_owned(), ..self }
    }

    /// Adds HCL, such as `count = 2`. A provisioner added this way runs after the agent starts.
    #[must_use]
    pub fn with(mut self, item: &str) -> Self {
        self.body += &format!("  {item}\n");
        self
    }
}

impl fmt::Display for Vm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { label, name, instance_id, cloud, token, body } = self;
        write!(
            formatter,
            r#"resource "terraform_data" "{label}" {{
  provisioner "local-exec" {{
    command     = "sh -e boot.sh ${{self.id}} ${{self.{instance_id}}} {name} {cloud}"
    environment = {{ LASTRITES_TOKEN = {token} }}
  }}
{body}}}
"#
        )
    }
}

/// One created instance of a [`Vm`], whose agent has joined.
#[derive(Clone)]
pub struct Booted {
    /// The `id` of the `terraform_data` resource.
    pub resource_id: String,
    pub instance_id: String,
    pub name: String,
    /// The node id.
    pub id: String,
    pub agent: Pid,
    site: Site,
}

impl Booted {
    /// The names of the steps that started for this node, in order, with one entry for each attempt.
    pub fn ran(&self) -> Vec<String> {
        self.site.ran(&self.id)
    }

    /// Kills the agent with SIGKILL, and waits until the controller shows the node as offline.
    #[track_caller]
    pub fn kill_agent(&self, cli: &Cli) {
        kill(self.agent, Signal::SIGKILL).expect("the agent is running");
        cli.wait_for_node(&self.id, "connected", false);
    }
}

impl Workspace {
    /// Every host that has booted in this workspace, oldest first. Waits until each has connected.
    #[track_caller]
    pub fn hosts(&self) -> Vec<Booted> {
        self.read(BOOTED).lines().map(|line| self.joined(line)).collect()
    }

    /// The newest host with this name. Waits until it has connected.
    #[track_caller]
    pub fn host(&self, name: &str) -> Booted {
        let booted = self.read(BOOTED);
        let line = booted.lines().rfind(|line| line.ends_with(&format!(" {name}")));
        self.joined(line.unwrap_or_else(|| panic!("no host named {name} has booted")))
    }

    #[track_caller]
    fn joined(&self, line: &str) -> Booted {
        let fields: Vec<_> = line.split(' ').map(str::to_owned).collect();
        let [resource_id, pid, instance_id, name] = fields.try_into().expect("each line has four fields");
        let state_dir = format!("--state-dir={}/agents/{resource_id}", self.dir.display());
        let id = eventually(&format!("the host {name} has joined"), || {
            self.read(&format!("agents/{resource_id}.log")).contains(CONNECTED_LOG).then_some(())?;
            let status = self.site.host().spawn(agent_binary(), ["status", "--json", &state_dir]).wait().json();
            status["node_id"].is_string().then(|| text(&status["node_id"]))
        });
        let agent = Pid::from_raw(pid.parse().expect("a process id is a number"));
        Booted { resource_id, instance_id, name, id, agent, site: self.site.clone() }
    }
}
