//! `lastrites adopt`, with a stand-in for `ssh`. Its script needs a real host: see the VM suite.

mod failures;
mod input;
mod nodes;

use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::{env, fs};

use lastrites_tests::{Controller, Fleet, Site, agent_binary, step};

/// Its command line finds the stand-in, and its controller hands out the agent.
pub(crate) fn fleet() -> Fleet {
    let site = Site::new();
    for (folder, name, target) in [
        ("bin", "ssh", concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/adopt/ssh.sh").into()),
        ("agents", "lastrites-agent", agent_binary()),
    ] {
        fs::create_dir_all(site.path(folder)).unwrap();
        symlink(target, site.path(folder).join(name)).unwrap();
    }
    let mut controller = Controller::new(&site.host());
    // Written as one number, its address is not taken for loopback, and still leads nowhere else.
    let IpAddr::V4(ip) = controller.listen.ip() else { panic!("a site's addresses are IPv4") };
    controller.advertise =
        vec![controller.listen.to_string(), format!("{}:{}", ip.to_bits(), controller.listen.port())];
    controller.agent_dir = Some(site.path("agents"));
    let mut fleet = Fleet::start(controller, &[step("stop", "true")]);
    let path = format!("{}:{}", site.path("bin").display(), env::var("PATH").unwrap());
    fleet.cli = fleet.cli.env("PATH", path).env("AGENT", agent_binary());
    fleet
}

/// A file that the stand-in keeps for a host.
fn kept(fleet: &Fleet, host: &str, file: &str) -> String {
    fleet.site.read(format!("hosts/{host}/{file}"))
}
