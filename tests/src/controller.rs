//! A `lastrites serve` that can be killed and started again on the same folder and address.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{Cli, Finished, Host, Process, Store, cli_binary};

/// Its fields take effect at the next start.
pub struct Controller {
    pub host: Host,
    pub data_dir: PathBuf,
    /// None for SQLite.
    pub database_url: Option<String>,
    pub listen: SocketAddr,
    pub advertise: Vec<String>,
    pub agent_dir: Option<PathBuf>,
    /// The text of its `--config` file.
    pub config: String,
    process: Option<Process>,
}

impl Controller {
    /// Not started yet. It has a folder and a loopback address of its own.
    pub fn new(host: &Host) -> Self {
        let listen = host.site.address();
        let data_dir = host.site.path(format!("data-{}", listen.ip()));
        Self {
            host: host.clone(),
            data_dir,
            database_url: crate::store::new_url(),
            listen,
            advertise: Vec::new(),
            agent_dir: None,
            config: String::new(),
            process: None,
        }
    }

    /// Starts one that may be refused, and does not keep it.
    pub fn spawn(&self) -> Process {
        let mut arguments = vec!["serve".to_owned(), format!("--listen={}", self.listen)];
        arguments.extend(self.store().arguments());
        arguments.extend(self.advertise.iter().map(|address| format!("--advertise={address}")));
        arguments.extend(self.agent_dir.iter().map(|folder| format!("--agent-dir={}", folder.display())));
        if !self.config.is_empty() {
            let file = self.host.site.write(format!("config-{}.toml", self.listen.ip()), &self.config);
            arguments.push(format!("--config={}", file.display()));
        }
        self.host.spawn(cli_binary(), arguments)
    }

    /// Returns once it listens.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the controller is already running");
        self.process.insert(self.spawn()).wait_for("Listening on");
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) -> Finished {
        self.process.take().expect("the controller was started").kill()
    }

    /// With SIGTERM.
    #[track_caller]
    pub fn stop(&mut self) -> Finished {
        self.process.take().expect("the controller was started").terminate().exits(0)
    }

    /// `kill -9`, and a new start.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the controller was started")
    }

    /// Whether `/healthz` answers 200. It takes curl.
    #[track_caller]
    pub fn is_healthy(&self) -> bool {
        let url = format!("https://{}/healthz", self.listen);
        let flags = ["--silent", "--insecure", "--max-time", "60", "--write-out", "\n%{http_code}", &url];
        self.host.spawn("curl", flags).wait().exits(0).stdout.ends_with("\n200")
    }

    pub fn admin_file(&self) -> PathBuf {
        self.data_dir.join("admin.toml")
    }

    pub fn store(&self) -> Store {
        Store { data_dir: self.data_dir.clone(), url: self.database_url.clone() }
    }

    /// The command line as its admin, under the controller's own wrapper.
    pub fn cli(&self) -> Cli {
        self.cli_on(&self.host)
    }

    pub fn cli_on(&self, host: &Host) -> Cli {
        Cli::new(&host.env("LASTRITES_CONFIG", self.admin_file()))
    }
}
