//! Several controllers on one PostgreSQL. `tests/system/run` also runs the end-to-end tests on it.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod controllers;
mod storm;

use std::net::SocketAddr;
use std::os::unix::fs::chown;

use lastrites_tests::{Controller, Fleet, Process, Site};
use nix::sys::signal::Signal;
use nix::unistd::User;
use tempfile::TempDir;

/// A server of the test's own.
struct Postgres {
    process: Process,
    site: Site,
    address: SocketAddr,
    folder: TempDir,
}

impl Postgres {
    fn new(site: &Site) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), site.address());
        chown(&folder, User::from_name("postgres").unwrap().map(|user| user.uid.as_raw()), None).unwrap();
        as_its_user(site, &format!("initdb --no-sync --auth trust {}", folder.path().display())).wait().exits(0);
        let mut server = Self { process: serve(site, address, &folder), site: site.clone(), address, folder };
        server.process.wait_for("ready to accept connections");
        server
    }

    fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address)
    }

    /// With no checkpoint, so that it has to recover.
    fn crash(&mut self) {
        self.process.signal(Signal::SIGQUIT);
        self.process.wait();
    }

    fn start(&mut self) {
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

/// Not started yet. It has a copy of the first one's folder.
fn further_controller(fleet: &Fleet) -> Controller {
    let mut further = Controller::new(&fleet.site.host());
    fleet.site.copy(&fleet.controller.data_dir, &further.data_dir);
    further.database_url.clone_from(&fleet.controller.database_url);
    further.config.clone_from(&fleet.controller.config);
    further
}
