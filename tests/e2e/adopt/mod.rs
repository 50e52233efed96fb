//! `lastrites adopt`, with a fake `ssh`. The remote script needs a real host, so the VM suite tests that part.

mod failures;
mod input;
mod nodes;

use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::{env, fs};

use lastrites_tests::{Controller, Fleet, Site, agent_binary, step};

/// A fleet whose CLI finds the fake `ssh`, and whose controller serves the agent binary.
pub(crate) fn fleet() -> Fleet {
    let site = Site::new();
    for (dir, name, target) in [
        ("bin", "ssh", concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/adopt/ssh.sh").into()),
        ("agents", "lastrites-agent", agent_binary()),
    ] {
        fs::create_dir_all(site.path(dir)).unwrap();
        symlink(target, site.path(dir).join(name)).unwrap();
    }
    let mut controller = Controller::new(&site.host());
    // Written as a single number, the address is not recognized as loopback, but still is the same local address.
    let IpAddr::V4(ip) = controller.listen.ip() else { panic!("a site's addresses are IPv4") };
    controller.advertise =
        vec![controller.listen.to_string(), format!("{}:{}", ip.to_bits(), controller.listen.port())];
    controller.agent_dir = Some(site.path("agents"));
    let mut fleet = Fleet::start(controller, &[step("stop", "true")]);
    let path = format!("{}:{}", site.path("bin").display(), env::var("PATH").unwrap());
    fleet.cli = fleet.cli.env("PATH", path).env("AGENT", agent_binary());
    fleet
}

/// Reads a file that the fake `ssh` writes for a host.
fn host_file(fleet: &Fleet, host: &str, file: &str) -> String {
    fleet.site.read(format!("hosts/{host}/{file}"))
}
