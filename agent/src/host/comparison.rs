//! Decides whether the agent is starting on the same host that last used its state directory.

use lastrites_protocol::uuid;

use super::Evidence;

/// cloud-init's names for the clouds where each host has a unique instance id that never changes.
const FIXED_ID_CLOUDS: [&str; 15] = [
    "akamai",
    "aliyun",
    "aws",
    "azure",
    "cloudstack",
    "digitalocean",
    "exoscale",
    "gce",
    "hetzner",
    "openstack",
    "oracle",
    "outscale",
    "scaleway",
    "upcloud",
    "vultr",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostMatch {
    Same,
    Different,
    /// The host could be the original or a copy, so the agent must assume neither.
    Uncertain,
}

/// How one identifier compares between two starts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IdChange {
    Equal,
    Changed,
    OneIsMissing,
    BothAreMissing,
}

pub(crate) fn compare(before: &Evidence, now: &Evidence) -> HostMatch {
    use HostMatch::{Different, Same, Uncertain};
    use IdChange::{BothAreMissing, Changed, Equal, OneIsMissing};

    let instance = compare_id(&before.instance_id, &now.instance_id);
    let new_machine_id = compare_id(&before.machine_id, &now.machine_id) == Changed;
    let dmi = match compare_id(&before.dmi_uuid, &now.dmi_uuid) {
        Changed if has_fixed_id(before) && uuid_changes_on_restart(before) && !new_machine_id => OneIsMissing,
        Equal if now.may_be_container => OneIsMissing,
        dmi => dmi,
    };
    match (instance, dmi, new_machine_id) {
        (_, Changed, _) => Different,
        (Changed, ..) if has_fixed_id(before) && has_fixed_id(now) => Different,

        // A hypervisor may copy the UUID with the disk, so an equal UUID is not enough if both ids differ.
        (Changed | OneIsMissing, Equal, true) => Uncertain,
        (_, Equal, _) => Same,

        // There is no usable DMI UUID.
        (Changed | OneIsMissing, _, true) => Different,
        (Changed, _, false) => Uncertain,
        (OneIsMissing, _, false) if before.boot == now.boot => Same,
        (OneIsMissing, _, false) => Uncertain,
        (Equal, _, true) if has_fixed_id(now) || before.boot == now.boot => Same,
        (Equal | BothAreMissing, _, true) => Uncertain,
        (Equal | BothAreMissing, _, false) => Same,
    }
}

fn compare_id(before: &Option<String>, now: &Option<String>) -> IdChange {
    match (before, now) {
        (Some(before), Some(now)) if uuid::same(before, now) => IdChange::Equal,
        (Some(_), Some(_)) => IdChange::Changed,
        (None, None) => IdChange::BothAreMissing,
        _ => IdChange::OneIsMissing,
    }
}

fn has_fixed_id(host: &Evidence) -> bool {
    // Remove a suffix such as the one in `aws-gov`.
    let cloud = host.cloud.as_deref().and_then(|cloud| cloud.split('-').next());
    host.instance_id.is_some() && cloud.is_some_and(|cloud| FIXED_ID_CLOUDS.contains(&cloud))
}

/// Parts of EC2 and CloudStack run on Xen, where a host may get a new UUID at each start.
fn uuid_changes_on_restart(host: &Evidence) -> bool {
    let spellings = host.dmi_uuid.as_deref().and_then(uuid::spellings);
    host.cloud.as_deref() == Some("cloudstack") || spellings.iter().flatten().any(|uuid| uuid.starts_with("ec2"))
}

#[cfg(test)]
mod tests {
    use super::HostMatch::{Different, Same, Uncertain};
    use super::*;

    const A: &str = "6f1d2c3b-8a47-4e95-b0d6-17c2e9a45f38";
    const A_SWAPPED: &str = "3B2C1D6F-478A-954E-B0D6-17C2E9A45F38";

    /// Parses the cloud, instance id, machine id, DMI UUID and boot id. `-` means none.
    fn host(fields: &str) -> Evidence {
        let uuids = [("EC2A", "ec2d2c3b-8a47-4e95-b0d6-17c2e9a45f38"), ("A", A), ("A'", A_SWAPPED)];
        let mut fields = fields.split_whitespace().map(|field| {
            let expanded = uuids.iter().find(|(short, _)| *short == field).map_or(field, |(_, uuid)| uuid);
            (field != "-").then(|| expanded.to_owned())
        });
        let mut next = || fields.next().unwrap();
        let (cloud, instance_id, machine_id, dmi_uuid) = (next(), next(), next(), next());
        Evidence {
            cloud,
            instance_id,
            machine_id,
            dmi_uuid,
            boot: next().unwrap().parse().unwrap(),
            placeholder: None,
            may_be_container: false,
        }
    }

    #[test]
    fn a_host_matches_after_routine_changes_and_a_copy_never_matches() {
        #[rustfmt::skip]
        let cases = [
            ("a reboot",                          "nocloud i1 m1 A b1", "nocloud i1 m1 A  b2", Same),
            ("a reboot with no firmware",         "nocloud i1 m1 - b1", "nocloud i1 m1 -  b2", Same),
            ("a reboot with no cloud-init",       "-       -  m1 - b1", "-       -  m1 -  b2", Same),
            ("an edit of Proxmox's config",       "nocloud i1 m1 A b1", "nocloud i2 m1 A  b2", Same),
            ("a boot with no data source",        "aws     i1 m1 A b1", "-       -  m1 A  b2", Same),
            ("a new machine id",                  "nocloud i1 m1 A b1", "nocloud i1 m2 A  b2", Same),
            ("the same with no cloud-init",       "-       -  m1 A b1", "-       -  m2 A  b2", Same),
            ("the same on a cloud",               "aws-gov i1 m1 - b1", "aws-gov i1 m2 -  b2", Same),
            ("the same with no reboot",           "lxd     i1 m1 - b1", "lxd     i1 m2 -  b1", Same),
            ("a start before cloud-init",         "-       -  m1 - b1", "aws     i1 m1 -  b1", Same),
            ("firmware with another byte order",  "azure   A  m1 A b1", "azure   A' m1 A' b2", Same),
            ("a stop and a start on Xen",         "aws  i1 m1 EC2A b1", "aws     i1 m1 B  b2", Same),

            ("a cloned disk",                     "nocloud i1 m1 A b1", "nocloud i1 m1 B  b2", Different),
            ("the same with a stale cloud id",    "aws     i1 m1 A b1", "aws     i1 m1 B  b2", Different),
            ("the same with no cloud-init",       "-       -  m1 A b1", "-       -  m1 B  b2", Different),
            ("a baked image",                     "nocloud i1 m1 A b1", "nocloud i2 m2 B  b2", Different),
            ("the same with no firmware",         "nocloud i1 m1 - b1", "nocloud i2 m2 -  b2", Different),
            ("one that kept its machine id",      "aws     i1 m1 - b1", "aws     i2 m1 -  b2", Different),
            ("the same on Outscale",              "outscale i1 m1 - b1", "outscale i2 m1 - b2", Different),
            ("the same on Xen",                   "aws  i1 m1 EC2A b1", "aws     i2 m1 B  b2", Different),
            ("another instance on that hardware", "aws     i1 m1 A b1", "aws     i2 m1 A  b2", Different),

            ("a new id in a container",           "lxd     i1 m1 - b1", "lxd     i2 m1 -  b2", Uncertain),
            ("the same on one kernel",            "lxd     i1 m1 - b1", "lxd     i2 m1 -  b1", Uncertain),
            ("no data source and no firmware",    "nocloud i1 m1 - b1", "-       -  m1 -  b2", Uncertain),
            ("only the UUID is left",             "nocloud i1 m1 A b1", "nocloud i2 m2 A  b2", Uncertain),
            ("only a seed's id is left",          "nocloud i1 m1 - b1", "nocloud i1 m2 -  b2", Uncertain),
            ("nothing is left but the kernel",    "-       -  m1 - b1", "-       -  m2 -  b1", Uncertain),
        ];
        for (case, before, now, expected) in cases {
            assert_eq!(compare(&host(before), &host(now)), expected, "{case}: {before}, and then {now}");
        }
    }

    #[test]
    fn in_a_possible_container_an_equal_uuid_with_a_new_machine_id_is_uncertain() {
        let now = Evidence { may_be_container: true, ..host("- - m2 A b1") };
        assert_eq!(compare(&host("- - m1 A b1"), &now), Uncertain);
    }
}
