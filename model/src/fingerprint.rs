//! Identifies a host by MAC, IP address or name, where its instance id is not enough.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use serde::Serialize;

use crate::api::Node;
use crate::uuid;

/// How a host was matched with a node. The strongest evidence comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    InstanceId,
    /// A guard in the state is bound to the node, and has the host's id as its `host_resource_id`.
    Guard,
    Mac,
    Address,
    Name,
}

impl Evidence {
    /// The kinds of evidence that are never enough to start a teardown.
    pub const WEAK: [Self; 3] = [Self::Mac, Self::Address, Self::Name];

    pub fn label(self) -> &'static str {
        match self {
            Self::InstanceId => "instance id",
            Self::Guard => "guard",
            Self::Mac => "MAC",
            Self::Address => "address",
            Self::Name => "name",
        }
    }
}

/// A host's identifying attributes, each normalized for comparison.
#[derive(Debug, Default)]
pub struct Fingerprint {
    pub macs: Vec<String>,
    pub addresses: Vec<String>,
    pub host_names: Vec<String>,
    other_names: Vec<String>,
}

impl Fingerprint {
    /// Normalizes each value, and drops those that identify no host.
    pub fn new([macs, addresses, host_names, other_names]: [Vec<String>; 4]) -> Self {
        let read = |texts: Vec<String>, form: fn(&str) -> Option<String>| -> Vec<String> {
            texts.iter().filter_map(|text| form(text)).collect()
        };
        Self {
            macs: read(macs, mac),
            addresses: read(addresses, address),
            host_names: read(host_names, name),
            other_names: read(other_names, name),
        }
    }

    /// All names, without duplicates.
    pub fn names(self) -> BTreeSet<String> {
        self.host_names.into_iter().chain(self.other_names).collect()
    }

    pub fn names_node(&self, node: &Node) -> bool {
        self.host_names.iter().chain(&self.other_names).any(|name| has_name(node, name))
    }

    /// Whether the host and the node both have MACs, but none in common.
    pub fn has_other_macs_than(&self, node: &Node) -> bool {
        let mut own = node.macs.iter().filter_map(|text| mac(text)).peekable();
        !self.macs.is_empty() && own.peek().is_some() && !own.any(|mac| self.macs.contains(&mac))
    }

    pub fn is_empty(&self) -> bool {
        [&self.macs, &self.addresses, &self.host_names, &self.other_names].iter().all(|list| list.is_empty())
    }
}

/// Nodes, indexed by the MACs, addresses and names that they report.
pub struct NodeLookup<'f>(HashMap<(Evidence, String), Vec<&'f Node>>);

impl<'f> NodeLookup<'f> {
    pub fn new(nodes: impl Iterator<Item = &'f Node>) -> Self {
        let mut entries = HashMap::<_, Vec<_>>::new();
        for node in nodes {
            let macs = node.macs.iter().filter_map(|text| Some((Evidence::Mac, mac(text)?)));
            let addresses = node.addresses.iter().filter_map(|text| Some((Evidence::Address, address(text)?)));
            let names = [&node.name, &node.hostname].into_iter().filter_map(|text| name(text));
            let names = names.map(|name| (Evidence::Name, first_label(&name).to_owned()));
            macs.chain(addresses).chain(names).for_each(|key| entries.entry(key).or_default().push(node));
        }
        Self(entries)
    }

    /// The nodes that this kind of evidence points to, without duplicates.
    pub fn find(&self, has_instance_id: bool, fingerprint: &Fingerprint, evidence: Evidence) -> Vec<&'f Node> {
        let under = |key: &str| self.0.get(&(evidence, key.to_owned())).into_iter().flatten().copied();
        let mut found: Vec<_> = match evidence {
            Evidence::Mac => fingerprint.macs.iter().flat_map(|mac| under(mac)).collect(),
            Evidence::Address => fingerprint.addresses.iter().flat_map(|address| under(address)).collect(),
            Evidence::Name => {
                let names = fingerprint.host_names.iter().chain(&fingerprint.other_names);
                names.flat_map(|name| under(first_label(name)).filter(move |node| has_name(node, name))).collect()
            }
            Evidence::InstanceId | Evidence::Guard => Vec::new(),
        };
        // If both sides have an instance id from the cloud, the ids have already failed to match. Names and addresses
        // are reused, so they must not override that.
        found.retain(|node| !has_instance_id || node.cloud.is_none());
        found.sort_by_key(|node| (node.joined_at, &node.id));
        found.dedup_by_key(|node| &node.id);
        found
    }
}

/// Normalizes an instance id for comparison. UUIDs are case-insensitive.
pub fn normalize_id(instance_id: &str) -> String {
    uuid::spellings(instance_id).map_or_else(|| instance_id.to_owned(), |[lower_case, _]| lower_case)
}

/// A bare name matches any domain, but two domains must be equal.
fn has_name(node: &Node, wanted: &str) -> bool {
    let mut own = [&node.name, &node.hostname].into_iter().filter_map(|text| name(text));
    own.any(|own| own == wanted || own == first_label(wanted) || first_label(&own) == wanted)
}

fn first_label(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// Normalizes a MAC to twelve hex digits, without separators.
fn mac(text: &str) -> Option<String> {
    let digits: String = text.chars().filter(|c| !":-.".contains(*c)).collect();
    let is_mac =
        digits.len() == 12 && digits.bytes().all(|b| b.is_ascii_hexdigit()) && digits.bytes().any(|b| b != b'0');
    is_mac.then(|| digits.to_ascii_lowercase())
}

fn address(text: &str) -> Option<String> {
    let address: IpAddr = text.trim_matches(['[', ']']).split('/').next()?.parse().ok()?;
    (!address.is_unspecified() && !address.is_loopback()).then(|| address.to_string())
}

/// Accepts only what could be a host name, so that the result is safe to pass to `ssh`.
fn name(text: &str) -> Option<String> {
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= 253;
    (is_name && name != "localhost" && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b)))
        .then_some(name)
}
