//! A `lastrites-agent run` process that a test can kill and restart on the same state directory.

use std::path::PathBuf;

use lastrites_protocol::random_id;
use serde_json::Value;

use crate::host::split_args;
use crate::{Finished, Host, Process, agent_binary, eventually, text, until};

/// What the agent logs when it connects. The status alone is not enough: just after a start, it can still be
/// the status that a killed agent left behind.
pub(crate) const CONNECTED_LOG: &str = "connected to";

/// Changes to the public fields take effect at the next start.
pub struct Agent {
    pub host: Host,
    pub program: PathBuf,
    pub state_dir: PathBuf,
    pub name: String,
    /// `None` lets the agent detect the machine's instance id.
    pub instance_id: Option<String>,
    pub token: Option<String>,
    pub trusted_signers: Option<PathBuf>,
    /// The node id, as of the last [`Self::wait_connected`].
    pub id: String,
    process: Option<Process>,
}

impl Agent {
    /// Creates a stopped agent with a unique state directory and instance id.
    pub fn new(host: &Host, name: &str, token: &str) -> Self {
        let instance_id = random_id("i");
        Self {
            host: host.clone(),
            program: agent_binary(),
            state_dir: host.site.path(format!("state-{instance_id}")),
            name: name.to_owned(),
            instance_id: Some(instance_id),
            token: Some(token.to_owned()),
            trusted_signers: None,
            id: String::new(),
            process: None,
        }
    }

    /// Starts an agent process and gives it to the caller. Use this when the start is expected to fail.
    pub fn spawn(&self) -> Process {
        let mut arguments = vec!["run".to_owned(), format!("--name={}", self.name)];
        arguments.extend(self.instance_id.iter().map(|id| format!("--instance-id={id}")));
        arguments.extend(self.trusted_signers.iter().map(|file| format!("--trusted-signers={}", file.display())));
        let host = self.token.iter().fold(self.host.clone(), |host, token| host.env("LASTRITES_TOKEN", token));
        self.spawn_on(&host, arguments)
    }

    /// Starts the agent without waiting for it to connect.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the agent is already running");
        self.process = Some(self.spawn());
    }

    /// Starts the agent and waits until it is connected.
    #[track_caller]
    pub fn connect(&mut self) {
        self.start();
        self.wait_connected();
    }

    /// Waits for the first connection since the last start.
    #[track_caller]
    pub fn wait_connected(&mut self) {
        self.process().wait_for(CONNECTED_LOG);
        // Read the status through the binary, because the agent may be using its fallback directory.
        let status = eventually("the agent is connected", || Some(self.status()).filter(|it| it["connected"] == true));
        self.id = text(&status["node_id"]);
    }

    /// Waits until the running agent has lost its link or failed to connect.
    #[track_caller]
    pub fn wait_disconnected(&self) {
        until("the agent reports a connection failure", || self.status()["cause"].is_string());
    }

    /// Kills only the agent, with SIGKILL. Its steps keep running.
    #[track_caller]
    pub fn kill(&mut self) -> Finished {
        self.process.take().expect("the agent was started").kill()
    }

    /// Stops the agent with SIGTERM, and asserts that it exits 0.
    #[track_caller]
    pub fn stop(&mut self) -> Finished {
        self.process.take().expect("the agent was started").terminate().exits(0)
    }

    /// Waits for the agent to exit by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.process.take().expect("the agent was started").wait()
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the agent was started")
    }

    /// Starts another agent command, such as `vars --wait x`, on the same state directory.
    pub fn command(&self, line: &str) -> Process {
        self.spawn_on(&self.host, split_args(line))
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.command("status --json").wait().json()
    }

    /// The names of the steps that started for this node, in order, with one entry for each attempt.
    pub fn ran(&self) -> Vec<String> {
        self.host.site.ran(&self.id)
    }

    fn spawn_on(&self, host: &Host, mut arguments: Vec<String>) -> Process {
        arguments.push(format!("--state-dir={}", self.state_dir.display()));
        host.spawn(&self.program, arguments)
    }
}
