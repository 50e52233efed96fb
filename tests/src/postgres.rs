//! A PostgreSQL server of the test's own, with its default settings. It takes root.

use std::net::SocketAddr;
use std::os::unix::fs::chown;

use nix::sys::signal::Signal;
use nix::unistd::User;
use tempfile::TempDir;

use crate::{Process, Site};

pub struct Postgres {
    process: Process,
    site: Site,
    address: SocketAddr,
    folder: TempDir,
}

impl Postgres {
    pub fn new(site: &Site) -> Self {
        let (folder, address) = (TempDir::new().expect("a temporary folder"), site.address());
        let user = User::from_name("postgres").ok().flatten().expect("PostgreSQL is installed");
        chown(&folder, Some(user.uid.as_raw()), None).expect("this is root");
        as_its_user(site, &format!("initdb --no-sync --auth trust {}", folder.path().display())).wait().exits(0);
        let mut server = Self { process: serve(site, address, &folder), site: site.clone(), address, folder };
        server.process.wait_for("ready to accept connections");
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address)
    }

    /// With no checkpoint, so that it has to recover.
    pub fn crash(&mut self) {
        self.process.signal(Signal::SIGQUIT);
        self.process.wait();
    }

    pub fn start(&mut self) {
        self.process = serve(&self.site, self.address, &self.folder);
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

fn serve(site: &Site, address: SocketAddr, folder: &TempDir) -> Process {
    let (ip, port, folder) = (address.ip(), address.port(), folder.path().display());
    as_its_user(site, &format!("postgres -D {folder} -h {ip} -p {port} -c unix_socket_directories="))
}

fn as_its_user(site: &Site, line: &str) -> Process {
    let line = format!("--reuid postgres --regid postgres --clear-groups env --chdir / {line}");
    site.host().spawn("setpriv", line.split(' '))
}
