//! The values that identify a host, simulated by files that are mounted in a private mount namespace.

use lastrites_protocol::{random_bytes, random_id};
use lastrites_tests::{Host, Site};

const MOUNTS: &str = r#"
for path in run sys var/lib etc/machine-id proc/sys/kernel/random/boot_id; do mount -n --bind "$0/$path" "/$path"; done
exec "$@"
"#;

#[derive(Clone)]
pub(crate) struct HostIdentity {
    pub(crate) cloud: &'static str,
    pub(crate) instance_id: String,
    pub(crate) machine_id: String,
    /// Empty for a host that has no DMI UUID.
    pub(crate) dmi_uuid: String,
    pub(crate) vendor: &'static str,
    pub(crate) in_container: bool,
}

pub(crate) fn new_uuid() -> String {
    let digits = hex::encode(random_bytes::<16>());
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|field| &digits[field]).join("-")
}

impl HostIdentity {
    /// A host with new, unique values.
    pub(crate) fn new() -> Self {
        let (instance_id, machine_id, dmi_uuid) = (random_id("i"), new_uuid().replace('-', ""), new_uuid());
        Self { cloud: "nocloud", instance_id, machine_id, dmi_uuid, vendor: "QEMU", in_container: false }
    }

    /// Simulates a boot of this host. Commands that start on the result see a new boot id.
    pub(crate) fn boot(&self, site: &Site) -> Host {
        let root = site.path(random_id("boot"));
        for (file, text) in [
            ("run/cloud-init/.instance-id", &*self.instance_id),
            ("run/cloud-init/cloud-id", self.cloud),
            ("var/lib/cloud/data/instance-id", &self.instance_id),
            ("etc/machine-id", &self.machine_id),
            ("sys/class/dmi/id/product_uuid", &self.dmi_uuid),
            ("sys/class/dmi/id/sys_vendor", self.vendor),
            ("proc/sys/kernel/random/boot_id", &new_uuid()),
        ] {
            site.write(root.join(file), format!("{text}\n"));
        }
        if self.in_container {
            site.write(root.join("run/systemd/container"), "lxc\n");
        }
        site.host().under(["unshare", "--mount", "--propagation=private", "sh", "-ec", MOUNTS]).under([root])
    }
}
