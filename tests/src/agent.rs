//! A `lastrites-agent run` that can be killed and started again on the same state folder.

use std::path::PathBuf;

use lastrites_protocol::random_id;
use serde_json::Value;

use crate::host::words;
use crate::{Finished, Host, Process, agent_binary, eventually, text};

/// Its fields take effect at the next start.
pub struct Agent {
    pub host: Host,
    pub state_dir: PathBuf,
    pub name: String,
    /// None to let the agent find the machine's own.
    pub instance_id: Option<String>,
    pub token: Option<String>,
    pub trusted_signers: Option<PathBuf>,
    /// Its node's id, as of the last [`Self::wait_connected`].
    pub id: String,
    process: Option<Process>,
}

impl Agent {
    /// Not started yet. It has a state folder and an instance id of its own.
    pub fn new(host: &Host, name: &str, token: &str) -> Self {
        let instance_id = random_id("i");
        Self {
            host: host.clone(),
            state_dir: host.site.path(format!("state-{instance_id}")),
            name: name.to_owned(),
            instance_id: Some(instance_id),
            token: Some(token.to_owned()),
            trusted_signers: None,
            id: String::new(),
            process: None,
        }
    }

    /// Starts one that may be refused, and does not keep it.
    pub fn spawn(&self) -> Process {
        let mut arguments = vec!["run".to_owned(), format!("--name={}", self.name)];
        arguments.extend(self.instance_id.iter().map(|id| format!("--instance-id={id}")));
        arguments.extend(self.trusted_signers.iter().map(|file| format!("--trusted-signers={}", file.display())));
        let host = self.token.iter().fold(self.host.clone(), |host, token| host.env("LASTRITES_TOKEN", token));
        self.spawn_on(&host, arguments)
    }

    /// Returns at once.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the agent is already running");
        self.process = Some(self.spawn());
    }

    /// Starts it, and returns once it is connected.
    #[track_caller]
    pub fn connect(&mut self) {
        self.start();
        self.wait_connected();
    }

    /// Waits for the first link of this start.
    #[track_caller]
    pub fn wait_connected(&mut self) {
        self.process().wait_for("connected to");
        // The status file is read through the binary, which also knows of the spare folder.
        let status = eventually("the agent is connected", || Some(self.status()).filter(|it| it["connected"] == true));
        self.id = text(&status["node_id"]);
    }

    /// `kill -9` of the agent alone. Its steps go on.
    #[track_caller]
    pub fn kill(&mut self) -> Finished {
        self.process.take().expect("the agent was started").kill()
    }

    /// With SIGTERM.
    #[track_caller]
    pub fn stop(&mut self) -> Finished {
        self.process.take().expect("the agent was started").terminate().exits(0)
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.process.take().expect("the agent was started").wait()
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the agent was started")
    }

    /// Starts another command, such as `vars --wait x`, on its state folder.
    pub fn command(&self, line: &str) -> Process {
        self.spawn_on(&self.host, words(line))
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.command("status --json").wait().json()
    }

    /// The steps that have begun for its node, in order, each as often as it began.
    pub fn ran(&self) -> Vec<String> {
        self.host.site.ran(&self.id)
    }

    fn spawn_on(&self, host: &Host, mut arguments: Vec<String>) -> Process {
        arguments.push(format!("--state-dir={}", self.state_dir.display()));
        host.spawn(agent_binary(), arguments)
    }
}
