//! Decides which resource types are hosts, and whether a host is a given node. To add a type, edit `types.toml`.
//!
//! Attachments and associations also contain an instance id, so attributes alone never make a resource a host.

mod types;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::str::FromStr;

use lastrites_model::api::Node;
pub use lastrites_model::fingerprint::Evidence;
pub(crate) use lastrites_model::fingerprint::{Fingerprint, NodeLookup, normalize_id};
use lastrites_model::uuid;

pub(crate) use self::types::{KnownGroup, TYPES};
use crate::document::object::Object;

/// This resource defines what a machine boots. Destroying it leaves the machine running, and creating it creates no
/// machine.
const BARE_METAL: &str = "matchbox_group";

/// cloud-init's names for generic data sources, which many clouds share.
const GENERIC_DATA_SOURCES: &[&str] = &["configdrive", "ec2", "nocloud", "ovf"];

const NOT_A_HOST: &str = "none";

/// The value of `--host-type`: `TYPE=ATTRIBUTE`, `TYPE=ATTRIBUTE@CLOUD`, or `TYPE=none` for a type that is not a host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostType {
    name: String,
    attribute: Option<String>,
    cloud: Option<String>,
}

pub(crate) struct HostTypes {
    hosts: HashMap<String, Rc<HostType>>,
    others: HashSet<String>,
}

/// An object of a host type.
pub(crate) struct Host {
    pub(crate) host_type: Rc<HostType>,
    /// None if the attribute is null, which is possible after a failed create.
    pub(crate) instance_id: Option<String>,
    /// The object does not have the instance id attribute at all.
    pub(crate) lacks_attribute: bool,
}

/// Whether a host is the node that has the same instance id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdMatch {
    Yes,
    /// The instance id is the same, but the cloud may be different.
    Maybe,
    No,
}

impl FromStr for HostType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name =
            |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        let (name, rest) = text.split_once('=').unwrap_or_default();
        let (attribute, cloud) =
            rest.split_once('@').map_or((rest, None), |(attribute, cloud)| (attribute, Some(cloud)));
        if !is_name(name) || !is_name(attribute) || !cloud.is_none_or(is_name) {
            return Err("expected TYPE=ATTRIBUTE[@CLOUD], such as nutanix_virtual_machine=id, or TYPE=none".to_owned());
        }
        Ok(Self { name: name.to_owned(), attribute: Some(attribute.to_owned()), cloud: cloud.map(str::to_owned) })
    }
}

impl HostType {
    pub(crate) fn attribute(&self) -> Option<&str> {
        self.attribute.as_deref()
    }
}

impl HostTypes {
    /// The known types, plus `more`. A type in `more` replaces a known type of the same name, and keeps that type's
    /// cloud unless it names one.
    pub(crate) fn with(more: &[HostType]) -> Self {
        let known = TYPES.hosts.iter().map(|(name, known)| HostType {
            name: name.clone(),
            attribute: known.instance_id.clone(),
            cloud: known.cloud.clone(),
        });
        let (mut hosts, mut others) = (HashMap::<_, Rc<HostType>>::new(), HashSet::from_iter(TYPES.not_hosts.clone()));
        for given in known.chain(more.iter().cloned()) {
            if given.attribute() == Some(NOT_A_HOST) {
                hosts.remove(&given.name);
                others.insert(given.name);
                continue;
            }
            others.remove(&given.name);
            let cloud = given.cloud.clone().or_else(|| hosts.get(&given.name)?.cloud.clone());
            hosts.insert(given.name.clone(), Rc::new(HostType { cloud, ..given }));
        }
        Self { hosts, others }
    }

    /// False only for a type that is known not to be a host.
    pub(crate) fn may_be_host(&self, object: &Object<'_>) -> bool {
        !self.others.contains(&object.resource_type)
    }

    pub(crate) fn host(&self, object: &Object<'_>) -> Option<Host> {
        let host_type = self.hosts.get(&object.resource_type)?.clone();
        // A group whose selector names no machine applies to any machine that boots.
        if is_bare_metal(object) && !names_one_machine(object) {
            return None;
        }
        let (instance_id, lacks_attribute) = match host_type.attribute() {
            Some("id") if object.old_id.is_some() => (object.id(), false),
            Some(name) => {
                let attributes = object.attributes();
                (attributes.text(name), !attributes.has(name))
            }
            None => (None, false),
        };
        let is_zoned = TYPES.hosts.get(&object.resource_type).is_some_and(|known| known.zoned);
        let instance_id = instance_id.map(|id| match id.rsplit_once('/') {
            Some((_, own)) if is_zoned => own.to_owned(),
            _ => id,
        });
        Some(Host { host_type, instance_id, lacks_attribute })
    }
}

fn names_one_machine(group: &Object<'_>) -> bool {
    let attributes = group.attributes();
    ["selector.mac", "selector.uuid", "selector.serial", "selector.hostname"]
        .iter()
        .any(|path| !attributes.at(path).is_empty())
}

/// Whether this is a Matchbox group, which describes a bare-metal machine but is not that machine.
pub(crate) fn is_bare_metal(object: &Object<'_>) -> bool {
    object.resource_type == BARE_METAL
}

impl Host {
    /// Each normalized form of the instance id that the host's agent may report.
    pub(crate) fn id_variants(&self) -> Vec<String> {
        let Some(id) = self.instance_id.as_deref().map(normalize_id) else { return Vec::new() };
        let is_azure = self.host_type.cloud.as_deref().and_then(specific_cloud) == Some("azure");
        let swapped = uuid::spellings(&id).map(|[_, swapped]| swapped).filter(|swapped| is_azure && *swapped != id);
        swapped.into_iter().chain([id]).collect()
    }

    /// Call this for a node whose instance id is one of [`Self::id_variants`]. Different clouds use the same numeric
    /// ids, so a number proves nothing unless the cloud is also the same.
    pub(crate) fn id_match(&self, node: &Node) -> IdMatch {
        let is_number = node.instance_id.bytes().all(|b| b.is_ascii_digit());
        let (ours, theirs) = (self.host_type.cloud.as_deref(), node.cloud.as_deref());
        match (ours.and_then(specific_cloud), theirs.and_then(specific_cloud)) {
            _ if ours == theirs => IdMatch::Yes,
            (Some(ours), Some(theirs)) if ours == theirs => IdMatch::Yes,
            (Some(_), Some(_)) if is_number => IdMatch::No,
            (Some(_), Some(_)) => IdMatch::Maybe,
            _ if is_number => IdMatch::Maybe,
            _ => IdMatch::Yes,
        }
    }
}

/// Apart from its ids, these are the only attributes that are read to identify a host.
pub(crate) fn fingerprint_of(object: &Object<'_>) -> Fingerprint {
    let (attributes, paths) = (object.attributes(), &TYPES.fingerprint);
    let read = |paths: &Vec<String>| paths.iter().flat_map(|path| attributes.at(path)).collect();
    Fingerprint::new([&paths.macs, &paths.addresses, &paths.host_names, &paths.other_names].map(read))
}

/// The cloud's name without its partition suffix. None for a generic data source.
fn specific_cloud(name: &str) -> Option<&str> {
    let name = name.strip_suffix("-china").or(name.strip_suffix("-gov")).unwrap_or(name);
    Some(name).filter(|name| !GENERIC_DATA_SOURCES.contains(name))
}
