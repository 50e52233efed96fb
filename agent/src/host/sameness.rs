//! Whether the host that an agent starts on is the one that its state folder was last used on.

use lastrites_protocol::uuid;

use super::Evidence;

/// cloud-init's names for the clouds that give each machine an id of its own, for all its life.
const FIXED_ID_CLOUDS: [&str; 14] = [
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
    "scaleway",
    "upcloud",
    "vultr",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sameness {
    Same,
    Other,
    /// It could be either, so it must be treated as neither.
    Unsure,
}

/// What two readings of one sign say.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    Equal,
    Changed,
    OneIsMissing,
    BothAreMissing,
}

pub(crate) fn compare(then: &Evidence, now: &Evidence) -> Sameness {
    use Sameness::{Other, Same, Unsure};
    use Sign::{BothAreMissing, Changed, Equal, OneIsMissing};

    let instance = sign(&then.instance_id, &now.instance_id);
    let new_machine_id = sign(&then.machine_id, &now.machine_id) == Changed;
    let dmi = match sign(&then.dmi_uuid, &now.dmi_uuid) {
        Changed if has_fixed_id(then) && gets_new_uuids(then) && !new_machine_id => OneIsMissing,
        Equal if now.may_be_container => OneIsMissing,
        dmi => dmi,
    };
    match (instance, dmi, new_machine_id) {
        (_, Changed, _) => Other,
        (Changed, ..) if has_fixed_id(then) && has_fixed_id(now) => Other,

        // A hypervisor may copy the UUID with the disk, so it does not outweigh both ids.
        (Changed | OneIsMissing, Equal, true) => Unsure,
        (_, Equal, _) => Same,

        // The firmware says nothing.
        (Changed | OneIsMissing, _, true) => Other,
        (Changed, _, false) => Unsure,
        (OneIsMissing, _, false) if then.boot == now.boot => Same,
        (OneIsMissing, _, false) => Unsure,
        (Equal, _, true) if has_fixed_id(now) || then.boot == now.boot => Same,
        (Equal | BothAreMissing, _, true) => Unsure,
        (Equal | BothAreMissing, _, false) => Same,
    }
}

fn sign(then: &Option<String>, now: &Option<String>) -> Sign {
    match (then, now) {
        (Some(then), Some(now)) if uuid::same(then, now) => Sign::Equal,
        (Some(_), Some(_)) => Sign::Changed,
        (None, None) => Sign::BothAreMissing,
        _ => Sign::OneIsMissing,
    }
}

fn has_fixed_id(host: &Evidence) -> bool {
    // Such as aws-gov.
    let cloud = host.cloud.as_deref().and_then(|cloud| cloud.split('-').next());
    host.instance_id.is_some() && cloud.is_some_and(|cloud| FIXED_ID_CLOUDS.contains(&cloud))
}

/// On Xen, which parts of EC2 and CloudStack run on, a machine may get another UUID at each start.
fn gets_new_uuids(host: &Evidence) -> bool {
    let spellings = host.dmi_uuid.as_deref().and_then(uuid::spellings);
    host.cloud.as_deref() == Some("cloudstack") || spellings.iter().flatten().any(|uuid| uuid.starts_with("ec2"))
}

#[cfg(test)]
mod tests {
    use super::Sameness::{Other, Same, Unsure};
    use super::*;

    const A: &str = "6f1d2c3b-8a47-4e95-b0d6-17c2e9a45f38";
    const A_SWAPPED: &str = "3B2C1D6F-478A-954E-B0D6-17C2E9A45F38";

    /// Cloud, instance id, machine id, DMI UUID and boot, with `-` for none.
    fn host(words: &str) -> Evidence {
        let uuids = [("EC2A", "ec2d2c3b-8a47-4e95-b0d6-17c2e9a45f38"), ("A", A), ("A'", A_SWAPPED)];
        let mut words = words.split_whitespace().map(|word| {
            let spelt_out = uuids.iter().find(|(short, _)| *short == word).map_or(word, |(_, uuid)| uuid);
            (word != "-").then(|| spelt_out.to_owned())
        });
        let mut next = || words.next().unwrap();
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
    fn a_hosts_normal_life_keeps_it_the_same_and_no_copy_passes_for_it() {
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

            ("a cloned disk",                     "nocloud i1 m1 A b1", "nocloud i1 m1 B  b2", Other),
            ("the same with a stale cloud id",    "aws     i1 m1 A b1", "aws     i1 m1 B  b2", Other),
            ("the same with no cloud-init",       "-       -  m1 A b1", "-       -  m1 B  b2", Other),
            ("a baked image",                     "nocloud i1 m1 A b1", "nocloud i2 m2 B  b2", Other),
            ("the same with no firmware",         "nocloud i1 m1 - b1", "nocloud i2 m2 -  b2", Other),
            ("one that kept its machine id",      "aws     i1 m1 - b1", "aws     i2 m1 -  b2", Other),
            ("the same on Xen",                   "aws  i1 m1 EC2A b1", "aws     i2 m1 B  b2", Other),
            ("another instance on that hardware", "aws     i1 m1 A b1", "aws     i2 m1 A  b2", Other),

            ("a new id in a container",           "lxd     i1 m1 - b1", "lxd     i2 m1 -  b2", Unsure),
            ("the same on one kernel",            "lxd     i1 m1 - b1", "lxd     i2 m1 -  b1", Unsure),
            ("no data source and no firmware",    "nocloud i1 m1 - b1", "-       -  m1 -  b2", Unsure),
            ("only the UUID is left",             "nocloud i1 m1 A b1", "nocloud i2 m2 A  b2", Unsure),
            ("only a seed's id is left",          "nocloud i1 m1 - b1", "nocloud i1 m2 -  b2", Unsure),
            ("nothing is left but the kernel",    "-       -  m1 - b1", "-       -  m2 -  b1", Unsure),
        ];
        for (what, then, now, expected) in cases {
            assert_eq!(compare(&host(then), &host(now)), expected, "{what}: {then}, and then {now}");
        }
    }

    #[test]
    fn in_what_may_be_a_container_the_same_uuid_does_not_outweigh_a_new_machine_id() {
        let now = Evidence { may_be_container: true, ..host("- - m2 A b1") };
        assert_eq!(compare(&host("- - m1 A b1"), &now), Unsure);
    }
}
