//! A `lastrites serve` process that a test can kill and restart on the same data directory and address.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use crate::{Cli, Finished, Host, Process, Store, cli_binary};

/// Changes to the public fields take effect at the next start.
pub struct Controller {
    pub host: Host,
    pub data_dir: PathBuf,
    /// `None` selects SQLite.
    pub database_url: Option<String>,
    pub listen: SocketAddr,
    pub advertise: Vec<String>,
    pub agent_dir: Option<PathBuf>,
    pub provider_dir: Option<PathBuf>,
    /// The content of the `--config` file.
    pub config: String,
    process: Option<Process>,
}

impl Controller {
    /// Creates a stopped controller with a unique data directory and loopback address.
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
            provider_dir: None,
            config: String::new(),
            process: None,
        }
    }

    /// Starts a controller process and gives it to the caller. Use this when the start is expected to fail.
    pub fn spawn(&self) -> Process {
        let mut arguments = vec!["serve".to_owned(), format!("--listen={}", self.listen)];
        arguments.extend(self.store().arguments());
        arguments.extend(self.advertise.iter().map(|address| format!("--advertise={address}")));
        arguments.extend(self.agent_dir.iter().map(|dir| format!("--agent-dir={}", dir.display())));
        arguments.extend(self.provider_dir.iter().map(|dir| format!("--provider-dir={}", dir.display())));
        if !self.config.is_empty() {
            let file = self.host.site.write(format!("config-{}.toml", self.listen.ip()), &self.config);
            arguments.push(format!("--config={}", file.display()));
        }
        self.host.spawn(cli_binary(), arguments)
    }

    /// Starts the controller and waits until it listens.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the controller is already running");
        self.process.insert(self.spawn()).wait_for("Listening on");
    }

    /// Kills the controller with SIGKILL.
    #[track_caller]
    pub fn kill(&mut self) -> Finished {
        self.process.take().expect("the controller was started").kill()
    }

    /// Stops the controller with SIGTERM, and asserts that it exits 0.
    #[track_caller]
    pub fn stop(&mut self) -> Finished {
        self.process.take().expect("the controller was started").terminate().exits(0)
    }

    /// Waits for the controller to exit by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.process.take().expect("the controller was started").wait()
    }

    /// Kills the controller with SIGKILL and starts it again.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the controller was started")
    }

    /// Whether `/healthz` returns 200. Requires curl.
    #[track_caller]
    pub fn is_healthy(&self) -> bool {
        let url = format!("https://{}/healthz", self.listen);
        let flags = ["--silent", "--insecure", "--max-time", "60", "--write-out", "\n%{http_code}", &url];
        self.host.spawn("curl", flags).wait().exits(0).stdout.ends_with("\n200")
    }

    /// Opens connections that begin an SSH handshake and send nothing more.
    pub fn stall_handshakes(&self, count: usize) -> Vec<TcpStream> {
        let stall = |_| {
            let mut stream = TcpStream::connect(self.listen)?;
            stream.write_all(b"SSH-2.0-stalled\r\n").map(|()| stream)
        };
        (0..count).map(stall).collect::<Result<_, _>>().expect("the controller is listening")
    }

    pub fn admin_file(&self) -> PathBuf {
        self.data_dir.join("admin.toml")
    }

    pub fn store(&self) -> Store {
        Store { data_dir: self.data_dir.clone(), url: self.database_url.clone() }
    }

    /// The CLI with the admin key, run on the controller's host.
    pub fn cli(&self) -> Cli {
        self.cli_on(&self.host)
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.listen)
    }

    /// The CLI with the controller's address and CA, and no API key.
    pub fn cli_without_key(&self) -> Cli {
        Cli::new(&self.host).env("LASTRITES_URL", self.url()).env("LASTRITES_CA_FILE", self.data_dir.join("ca.pem"))
    }

    pub fn cli_on(&self, host: &Host) -> Cli {
        Cli::new(&host.env("LASTRITES_CONFIG", self.admin_file()))
    }
}
