//! A PostgreSQL server of the test's own, with its default settings. It takes root.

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
    /// The same, as the server's user.
    own: Host,
    address: SocketAddr,
    folder: TempDir,
}

impl Postgres {
    pub fn new(site: &Site) -> Self {
        Self::on(&site.host(), site.address())
    }

    /// It trusts whoever can reach that address.
    pub fn on(host: &Host, address: SocketAddr) -> Self {
        Self::initialise(host, as_its_user(host), address)
    }

    pub fn with_clock(site: &Site, clock: &WallClock) -> Self {
        Self::initialise(&site.host(), clock.on(&as_its_user(&site.host())), site.address())
    }

    fn initialise(host: &Host, own: Host, address: SocketAddr) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let user = User::from_name("postgres").ok().flatten().expect("PostgreSQL is installed");
        chown(&folder, Some(user.uid.as_raw()), None).expect("this is root");
        spawn(&own, &format!("initdb --no-sync --auth trust {}", folder.path().display())).wait().exits(0);
        fs::write(folder.path().join("pg_hba.conf"), "host all all all trust").expect("this is root");
        let mut server = Self { process: serve(&own, address, &folder), host: host.clone(), own, address, folder };
        server.process.wait_for("ready to accept connections");
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts `psql` with these commands, beside the server. It prints bare values.
    pub fn psql(&self, commands: &[&str]) -> Process {
        let flags = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1", &self.url()];
        let commands = commands.iter().map(|command| format!("--command={command}"));
        self.host.spawn("psql", flags.map(str::to_owned).into_iter().chain(commands))
    }

    #[track_caller]
    pub fn ask(&self, sql: &str) -> String {
        self.psql(&[sql]).wait().exits(0).stdout.trim().to_owned()
    }

    /// With no checkpoint, so that it has to recover.
    pub fn crash(&mut self) {
        self.process.signal(Signal::SIGQUIT);
        self.process.wait();
    }

    pub fn start(&mut self) {
        self.process = serve(&self.own, self.address, &self.folder);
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

fn serve(host: &Host, address: SocketAddr, folder: &TempDir) -> Process {
    let (ip, port, folder) = (address.ip(), address.port(), folder.path().display());
    spawn(host, &format!("postgres -D {folder} -h {ip} -p {port} -c unix_socket_directories="))
}

fn spawn(host: &Host, line: &str) -> Process {
    host.spawn("env", line.split(' '))
}

fn as_its_user(host: &Host) -> Host {
    host.under("setpriv --reuid postgres --regid postgres --clear-groups env --chdir /".split(' '))
}
