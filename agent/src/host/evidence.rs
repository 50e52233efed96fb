//! Reads the identifiers that distinguish one host from another, and ignores values that many hosts share.

use std::fs;
use std::path::Path;

use lastrites_protocol::{BootId, uuid};
use serde::{Deserialize, Serialize};

/// cloud-init's instance id for this boot, then the last one that it saw.
const INSTANCE_ID_FILES: [&str; 2] = ["run/cloud-init/.instance-id", "var/lib/cloud/data/instance-id"];
const MACHINE_ID_FILES: [&str; 2] = ["etc/machine-id", "var/lib/dbus/machine-id"];
/// The defaults of cloud-init's data sources that have no id, and the ids in the examples of its manual.
const PLACEHOLDER_IDS: [&str; 12] = [
    "nocloud",
    "id-ovf",
    "iid-AZURE-NODE",
    "iid-abcdefg",
    "iid-datasource",
    "iid-datasource-none",
    "iid-datasource-wsl",
    "iid-dsconfigdrive",
    "iid-dsopennebula",
    "iid-dsopenstack",
    "iid-dsovf",
    "iid-local01",
];
const PLACEHOLDER_CLOUDS: [&str; 2] = ["none", "unknown"];
/// Firmware defaults for when the vendor has set no UUID. [`MIN_DISTINCT_UUID_DIGITS`] catches the defaults that only
/// repeat a few digits.
const PLACEHOLDER_UUIDS: [&str; 3] = [
    "03000200-0400-0500-0006-000700080009",
    "12345678-1234-5678-90ab-cddeefaabbcc",
    // Dell's default when there is no service tag.
    "4c4c4544-0000-2010-8020-80c04f202020",
];
const MIN_DISTINCT_UUID_DIGITS: usize = 6;
const CONTAINER_MARKER_FILES: [&str; 3] = ["run/systemd/container", "run/host/container-manager", "run/.containerenv"];
/// The kernel gives the root PID namespace a fixed inode number.
const ROOT_PID_NAMESPACE: &str = "pid:[4026531836]";

/// The identifiers of a host, as stored in `identity.json`. A field that is `None` proves nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The instance id from cloud-init.
    pub(crate) instance_id: Option<String>,
    pub(crate) cloud: Option<String>,
    pub(crate) machine_id: Option<String>,
    pub(crate) dmi_uuid: Option<String>,
    pub(crate) boot: BootId,
    /// The placeholder that cloud-init reported instead of an instance id.
    #[serde(skip)]
    pub(crate) placeholder: Option<String>,
    /// If true, other containers on the same machine may read the same DMI UUID.
    #[serde(skip)]
    pub(crate) may_be_container: bool,
}

impl Evidence {
    pub(crate) fn read(root: &Path, boot: BootId) -> Self {
        let reported_id = INSTANCE_ID_FILES.into_iter().find_map(|file| first_line(&root.join(file)));
        let init_environment = fs::read(root.join("proc/1/environ")).unwrap_or_default();
        let in_container = CONTAINER_MARKER_FILES.iter().any(|marker| root.join(marker).exists())
            || init_environment.split(|byte| *byte == 0).any(|variable| variable == b"container=lxc");
        // Application containers leave no reliable marker, and do not run cloud-init.
        let pid_namespace = fs::read_link(root.join("proc/self/ns/pid"));
        let may_be_container =
            reported_id.is_none() && pid_namespace.is_ok_and(|it| it != Path::new(ROOT_PID_NAMESPACE));
        // A container sees the DMI data of its host, so ignore it there.
        let dmi = |name| first_line(&root.join("sys/class/dmi/id").join(name)).filter(|_| !in_container);
        let vendor = dmi("sys_vendor");

        let placeholder = reported_id.clone().filter(|id| PLACEHOLDER_IDS.contains(&id.as_str()));
        let instance_id = reported_id.filter(|_| placeholder.is_none()).map(|id| {
            // If cloud-init is configured to trust its cache, a copy reports the original's id. EC2's firmware always
            // has the real id.
            let tag = dmi("board_asset_tag").filter(|_| vendor.as_deref() == Some("Amazon EC2"));
            tag.filter(|tag| tag.starts_with("i-")).unwrap_or(id)
        });
        let cloud = match first_line(&root.join("run/cloud-init/cloud-id")) {
            Some(cloud) if PLACEHOLDER_CLOUDS.contains(&cloud.as_str()) => None,
            // DigitalOcean's images report the name of their data source instead of the cloud.
            Some(_) if vendor.as_deref() == Some("DigitalOcean") => Some("digitalocean".to_owned()),
            cloud => cloud,
        };
        let dmi_uuid = dmi("product_uuid").filter(|uuid| is_unique_uuid(uuid));
        Self { instance_id, cloud, machine_id: machine_id(root), dmi_uuid, boot, placeholder, may_be_container }
    }

    /// The instance id that a node joins with, unless `--instance-id` is given.
    pub(crate) fn best_id(&self) -> Option<&String> {
        self.instance_id.as_ref().or(self.machine_id.as_ref())
    }

    /// Fills missing fields from `earlier`, so that one boot without an identifier does not erase it.
    pub(crate) fn or_earlier(self, earlier: Self) -> Self {
        Self {
            instance_id: self.instance_id.or(earlier.instance_id),
            cloud: self.cloud.or(earlier.cloud),
            machine_id: self.machine_id.or(earlier.machine_id),
            dmi_uuid: self.dmi_uuid.or(earlier.dmi_uuid),
            ..self
        }
    }
}

pub(super) fn machine_id(root: &Path) -> Option<String> {
    MACHINE_ID_FILES.into_iter().find_map(|file| first_line(&root.join(file))).filter(|id| id != "uninitialized")
}

fn is_unique_uuid(uuid: &str) -> bool {
    let digits = ('0'..='9').chain('a'..='f').filter(|digit| uuid.to_ascii_lowercase().contains(*digit));
    uuid::spellings(uuid).is_some()
        && digits.count() >= MIN_DISTINCT_UUID_DIGITS
        && !PLACEHOLDER_UUIDS.iter().any(|placeholder| uuid::same(placeholder, uuid))
}

fn first_line(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.lines().next()?.trim().to_owned()).filter(|line| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const THIS_BOOT: &str = "run/cloud-init/.instance-id";
    const LAST_SEEN: &str = "var/lib/cloud/data/instance-id";
    const CLOUD: &str = "run/cloud-init/cloud-id";
    const MACHINE: &str = "etc/machine-id";
    const VENDOR: &str = "sys/class/dmi/id/sys_vendor";
    const DMI: &str = "sys/class/dmi/id/product_uuid";
    const UUID: &str = "6f1d2c3b-8a47-4e95-b0d6-17c2e9a45f38";

    fn read(files: &[(&str, &str)]) -> Evidence {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Evidence::read(root.path(), "boot".parse().unwrap())
    }

    fn id_with(files: &[(&str, &str)]) -> Option<String> {
        read(files).best_id().cloned()
    }

    #[test]
    fn this_boots_instance_id_wins_over_one_baked_into_the_image() {
        let files = [(THIS_BOOT, "i-new"), (LAST_SEEN, "i-old"), (MACHINE, "abc")];
        assert_eq!(id_with(&files).unwrap(), "i-new");
        assert_eq!(id_with(&files[1..]).unwrap(), "i-old");
        assert_eq!(id_with(&files[2..]).unwrap(), "abc");
    }

    #[test]
    fn on_ec2_the_firmware_wins_over_cloud_inits_cache() {
        let files = [(THIS_BOOT, "i-old"), ("sys/class/dmi/id/board_asset_tag", "i-new"), (VENDOR, "Amazon EC2")];
        assert_eq!(id_with(&files).unwrap(), "i-new");
        assert_eq!(id_with(&files[..2]).unwrap(), "i-old");
    }

    #[test]
    fn a_placeholder_falls_back_to_the_machine_id_and_not_to_a_stale_id() {
        for placeholder in PLACEHOLDER_IDS {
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
        assert_eq!(read(&[(CLOUD, "aws")]).cloud.unwrap(), "aws");
        assert_eq!(read(&[(CLOUD, "configdrive"), (VENDOR, "DigitalOcean")]).cloud.unwrap(), "digitalocean");
        assert_eq!(read(&[(CLOUD, "none"), (VENDOR, "DigitalOcean")]).cloud, None);
    }

    #[test]
    fn a_dmi_uuid_that_many_machines_or_containers_share_is_ignored() {
        assert_eq!(read(&[(DMI, UUID)]).dmi_uuid.unwrap(), UUID);
        assert_eq!(read(&[(DMI, UUID), ("proc/1/environ", "container=lxc\0TERM=linux")]).dmi_uuid, None);
        for marker in CONTAINER_MARKER_FILES {
            assert_eq!(read(&[(DMI, UUID), (marker, "lxc")]).dmi_uuid, None);
        }
        for shared in [
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "11111111-2222-3333-4444-555555555555",
            "00020003-0004-0005-0006-000700080009",
            "03000200-0400-0500-0006-000700080009",
            "Not Settable",
        ] {
            assert_eq!(read(&[(DMI, shared)]).dmi_uuid, None, "{shared}");
        }
    }
}
