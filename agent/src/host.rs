//! What the host says about itself. All of it comes from the disk or the kernel, and none from a
//! metadata service.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use lastrites_protocol::BootId;
use lastrites_protocol::message::HostDetails;
use nix::net::if_::InterfaceFlags;
use nix::time::{ClockId, clock_gettime};

/// cloud-init's id for this boot, then the one that it last saw.
const INSTANCE_ID_FILES: [&str; 2] = ["run/cloud-init/.instance-id", "var/lib/cloud/data/instance-id"];
const MACHINE_ID_FILES: [&str; 2] = ["etc/machine-id", "var/lib/dbus/machine-id"];
/// What cloud-init and systemd write when they have no id. Every such host has the same one.
const PLACEHOLDER_IDS: [&str; 3] = ["nocloud", "iid-datasource-none", "uninitialized"];
const PLACEHOLDER_CLOUDS: [&str; 2] = ["none", "unknown"];
/// A host full of containers has an interface for each.
const DETAILS_LIMIT: usize = 64;

pub(crate) fn instance_id(root: &Path) -> Option<String> {
    id_among(root, INSTANCE_ID_FILES).or_else(|| id_among(root, MACHINE_ID_FILES))
}

fn id_among(root: &Path, files: [&str; 2]) -> Option<String> {
    files.into_iter().find_map(|file| first_line(&root.join(file))).filter(|id| !PLACEHOLDER_IDS.contains(&id.as_str()))
}

pub(crate) fn cloud(root: &Path) -> Option<String> {
    first_line(&root.join("run/cloud-init/cloud-id")).filter(|cloud| !PLACEHOLDER_CLOUDS.contains(&cloud.as_str()))
}

fn first_line(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.lines().next()?.trim().to_owned()).filter(|line| !line.is_empty())
}

pub(crate) fn name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn boot_id() -> io::Result<BootId> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().parse().map_err(io::Error::other)
}

/// Time since the boot, suspension included. Setting the wall clock does not move it.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

pub(crate) fn details() -> HostDetails {
    let (mut addresses, mut macs) = (BTreeSet::new(), BTreeSet::new());
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let outward = interfaces.filter(|found| !found.flags.contains(InterfaceFlags::IFF_LOOPBACK));
    for address in outward.filter_map(|found| found.address) {
        addresses.extend(address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip())));
        let v6 = address.as_sockaddr_in6().map(|v6| v6.ip());
        addresses.extend(v6.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::from));
        let ethernet = address.as_link_addr().filter(|link| link.halen() == 6);
        macs.extend(ethernet.and_then(|link| link.addr()).filter(|mac| *mac != [0; 6]));
    }
    let in_hex = |mac: &[u8; 6]| mac.map(|byte| format!("{byte:02x}")).join(":");
    HostDetails {
        hostname: name(),
        machine_id: id_among(Path::new("/"), MACHINE_ID_FILES),
        addresses: addresses.iter().take(DETAILS_LIMIT).map(IpAddr::to_string).collect(),
        macs: macs.iter().take(DETAILS_LIMIT).map(in_hex).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THIS_BOOT: &str = "run/cloud-init/.instance-id";
    const LAST_SEEN: &str = "var/lib/cloud/data/instance-id";
    const MACHINE: &str = "etc/machine-id";

    fn host_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        root
    }

    fn id_with(files: &[(&str, &str)]) -> Option<String> {
        instance_id(host_with(files).path())
    }

    #[test]
    fn this_boots_instance_id_wins_over_one_baked_into_the_image() {
        let files = [(THIS_BOOT, "i-new"), (LAST_SEEN, "i-old"), (MACHINE, "abc")];
        assert_eq!(id_with(&files).unwrap(), "i-new");
        assert_eq!(id_with(&files[1..]).unwrap(), "i-old");
        assert_eq!(id_with(&files[2..]).unwrap(), "abc");
    }

    #[test]
    fn a_placeholder_leads_to_the_machine_id_and_not_to_a_stale_id() {
        for placeholder in ["nocloud", "iid-datasource-none"] {
            let files = [(THIS_BOOT, placeholder), (LAST_SEEN, "i-old"), (MACHINE, "abc")];
            assert_eq!(id_with(&files).unwrap(), "abc");
        }
    }

    #[test]
    fn an_image_that_has_not_booted_yet_has_no_id() {
        assert_eq!(id_with(&[(MACHINE, "")]), None);
        assert_eq!(id_with(&[(MACHINE, "uninitialized")]), None);
    }

    #[test]
    fn the_cloud_is_named_only_if_cloud_init_found_one() {
        let cloud_of = |name| cloud(host_with(&[("run/cloud-init/cloud-id", name)]).path());
        assert_eq!(cloud_of("aws").unwrap(), "aws");
        assert_eq!(cloud_of("none"), None);
    }
}
