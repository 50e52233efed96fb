//! Information about the host, and access to its systemd. All of it comes from the disk or the kernel.

mod comparison;
mod evidence;
pub(crate) mod systemd;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use lastrites_protocol::BootId;
use lastrites_protocol::message::HostDetails;
use nix::net::if_::InterfaceFlags;
use nix::time::{ClockId, clock_gettime};

pub(crate) use self::comparison::{HostMatch, compare};
pub(crate) use self::evidence::Evidence;

/// Limits the reported addresses, because a host may have an interface for each of its containers.
const DETAILS_LIMIT: usize = 64;

pub(crate) fn name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn boot_id() -> io::Result<BootId> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().parse().map_err(io::Error::other)
}

/// The time since boot, including suspend. Setting the wall clock does not change it.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

pub(crate) fn details() -> HostDetails {
    let (mut addresses, mut macs) = (BTreeSet::new(), BTreeSet::new());
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let external = interfaces.filter(|interface| !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK));
    for address in external.filter_map(|interface| interface.address) {
        addresses.extend(address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip())));
        let v6 = address.as_sockaddr_in6().map(|v6| v6.ip());
        addresses.extend(v6.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::from));
        let ethernet = address.as_link_addr().filter(|link| link.halen() == 6);
        macs.extend(ethernet.and_then(|link| link.addr()).filter(|mac| *mac != [0; 6]));
    }
    let format_mac = |mac: &[u8; 6]| mac.map(|byte| format!("{byte:02x}")).join(":");
    HostDetails {
        hostname: name(),
        machine_id: evidence::machine_id(Path::new("/")),
        addresses: addresses.iter().take(DETAILS_LIMIT).map(IpAddr::to_string).collect(),
        macs: macs.iter().take(DETAILS_LIMIT).map(format_mac).collect(),
    }
}
