//! A private PostgreSQL server with default settings. Requires root.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::chown;

use nix::sys::signal::Signal;
use nix::unistd::User;
use tempfile::TempDir;

use crate::{Host, Process, Site, WallClock};

pub struct Postgres {
    process: Process,
    host: Host,
    /// `host`, with commands run as the user `postgres`.
    postgres_host: Host,
    address: SocketAddr,
    data_dir: TempDir,
}

impl Postgres {
    pub fn new(site: &Site) -> Self {
        Self::on(&site.host(), site.address())
    }

    /// The server accepts any client that can reach `address`, without a password.
    pub fn on(host: &Host, address: SocketAddr) -> Self {
        Self::initialise(host, as_postgres_user(host), address)
    }

    pub fn with_clock(site: &Site, clock: &WallClock) -> Self {
        Self::initialise(&site.host(), clock.on(&as_postgres_user(&site.host())), site.address())
    }

    fn initialise(host: &Host, postgres_host: Host, address: SocketAddr) -> Self {
        let data_dir = TempDir::new().expect("a temporary directory");
        let user = User::from_name("postgres").ok().flatten().expect("PostgreSQL is installed");
        chown(&data_dir, Some(user.uid.as_raw()), None).expect("the test runs as root");
        spawn(&postgres_host, &format!("initdb --no-sync --auth trust {}", data_dir.path().display())).wait().exits(0);
        fs::write(data_dir.path().join("pg_hba.conf"), "host all all all trust").expect("the test runs as root");
        let mut server = Self {
            process: serve(&postgres_host, address, &data_dir),
            host: host.clone(),
            postgres_host,
            address,
            data_dir,
        };
        server.process.wait_for("ready to accept connections");
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts `psql` with these commands on the server's host. It prints values without headers.
    pub fn psql(&self, commands: &[&str]) -> Process {
        let flags = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1", &self.url()];
        let commands = commands.iter().map(|command| format!("--command={command}"));
        self.host.spawn("psql", flags.map(str::to_owned).into_iter().chain(commands))
    }

    #[track_caller]
    pub fn ask(&self, sql: &str) -> String {
        self.psql(&[sql]).wait().exits(0).stdout.trim().to_owned()
    }

    /// Stops the server without a checkpoint, so that the next start runs crash recovery.
    pub fn crash(&mut self) {
        self.process.signal(Signal::SIGQUIT);
        self.process.wait();
    }

    pub fn start(&mut self) {
        self.process = serve(&self.postgres_host, self.address, &self.data_dir);
        self.process.wait_for("ready to accept connections");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.crash();
        }
    }
}

fn serve(host: &Host, address: SocketAddr, data_dir: &TempDir) -> Process {
    let (ip, port, data_dir) = (address.ip(), address.port(), data_dir.path().display());
    spawn(host, &format!("postgres -D {data_dir} -h {ip} -p {port} -c unix_socket_directories="))
}

fn spawn(host: &Host, line: &str) -> Process {
    host.spawn("env", line.split(' '))
}

fn as_postgres_user(host: &Host) -> Host {
    host.under("setpriv --reuid postgres --regid postgres --clear-groups env --chdir /".split(' '))
}
