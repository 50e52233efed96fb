//! Generates the files of `reconcile --emit`: guards, imports, and hosts to adopt. For each host that is left out, a
//! comment says why.

use std::collections::HashSet;

use lastrites_model::api::{Node, NodeState};
use lastrites_model::printable;

use super::{ComparedHost, Comparison, NodeMatch};
use crate::document::object::{Object, quoted};
use crate::fleet::{is_live, may_be_in_service};
use crate::group_by::group_by_key;
use crate::hosts::{Evidence, is_bare_metal};
use crate::install::SOURCE;

/// Types whose import id is their `id`, each with the cloud on which that is also the instance id.
const IMPORTED_BY_ID: &[(&str, Option<&str>)] = &[
    ("aws_instance", Some("aws")),
    ("azurerm_linux_virtual_machine", None),
    ("azurerm_virtual_machine", None),
    ("digitalocean_droplet", Some("digitalocean")),
    ("hcloud_server", Some("hetzner")),
    ("openstack_compute_instance_v2", Some("openstack")),
];

impl Comparison<'_, '_> {
    /// A guard for each matched node that is in service and has no guard.
    pub fn guards(&self) -> String {
        let by_node_name = group_by_key(self.nodes.iter().filter(|node| is_live(node)).map(|node| (&node.name, ())));
        let (mut labels, mut seen) = (Labels::default(), HashSet::new());
        // If a machine has several Matchbox groups, prefer the one that boots it, because that group is permanent.
        let mut hosts: Vec<_> = self.hosts.iter().filter(|compared| !compared.guarded).collect();
        hosts.sort_by_key(|compared| {
            is_bare_metal(compared.object) && compared.object.attributes().at("selector.os").is_empty()
        });
        let blocks = hosts.into_iter().filter_map(|compared| {
            let why_not = match &compared.found {
                _ if compared.is_tainted() || compared.is_deposed() => "the next apply destroys it",
                NodeMatch::NoAgent => "it has no agent",
                NodeMatch::Ambiguous(..) => "its match is ambiguous",
                NodeMatch::Node(node, _) if !may_be_in_service(node) => "its node is not in service",
                NodeMatch::Node(..) if compared.doubt().is_some() => compared.doubt()?,
                NodeMatch::Node(node, _) if !seen.insert(&node.id) => return None,
                NodeMatch::Node(node, evidence) => {
                    // A name also works for the host's replacement, but only if the replacement joins under that name.
                    let by_name = by_node_name[&node.name].len() == 1
                        && compared.fingerprint.names_node(node)
                        && !is_bare_metal(compared.object);
                    let identifier = if by_name { &node.name } else { node.id.as_str() };
                    return Some(guard(compared, node, *evidence, identifier, &labels.take(compared.address())));
                }
            };
            Some(comment(format!("No guard for {}: {why_not}.", compared.object.label())))
        });
        let head =
            comment(format!("These guards need `lastrites = {{ source = \"{SOURCE}\" }}` in required_providers."));
        let guarded = self.hosts.iter().any(|compared| compared.guarded).then(|| {
            comment("Hosts that have a guard are left out. Do not overwrite the file that has their guards.".to_owned())
        });
        [head].into_iter().chain(guarded).chain(blocks).collect::<Vec<_>>().join("\n")
    }

    /// Import blocks for the state's hosts, to move them into a new state, and then for live nodes that the state
    /// lacks.
    pub fn imports(&self) -> String {
        let import = |to: &str, id: &str| format!("import {{\n  to = {to}\n  id = {}\n}}\n", quoted(id));
        let mut blocks: Vec<_> = (self.hosts.iter())
            .map(|compared| match (import_id(compared.object), reference(compared.object)) {
                _ if compared.is_tainted() || compared.is_deposed() => {
                    comment(format!("No import for {}: the next apply destroys it.", compared.object.label()))
                }
                (Some(id), Some(address)) => import(&address, &id),
                _ => comment(format!("No import for {}: its import id is not known.", compared.address())),
            })
            .collect();
        let mut labels =
            Labels(self.hosts.iter().filter_map(|it| it.address().rsplit('.').next().map(str::to_owned)).collect());
        for node in self.nodes_not_in_state.iter().filter(|node| node.state != NodeState::Conflict) {
            let known = IMPORTED_BY_ID.iter().find(|(_, cloud)| cloud.is_some() && *cloud == node.cloud.as_deref());
            blocks.push(match known {
                Some((resource_type, _)) => {
                    let note = format!(
                        "{} ({}) is not in this state. Make sure that no other state has it.",
                        node.name, node.id
                    );
                    comment(note) + &import(&format!("{resource_type}.{}", labels.take(&node.name)), &node.instance_id)
                }
                None => {
                    comment(format!("No import for the node {} ({}): its import id is not known.", node.name, node.id))
                }
            });
        }
        blocks.join("\n")
    }

    /// The hosts that have no agent, in the format of `lastrites adopt --hosts-file`.
    pub fn hosts_file(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().filter(|compared| compared.found == NodeMatch::NoAgent).collect();
        let ssh_target = |compared: &ComparedHost<'_, '_>| {
            compared.fingerprint.addresses.iter().chain(&compared.fingerprint.host_names).next().cloned()
        };
        let reached: HashSet<_> =
            hosts.iter().filter(|it| ssh_target(it).is_some()).flat_map(|it| &it.fingerprint.macs).collect();
        let mut seen = HashSet::new();
        let line = |compared: &&ComparedHost<'_, '_>| match ssh_target(compared) {
            Some(host) => seen.insert(host.clone()).then(|| format!("{host}  {}", comment(compared.object.label()))),
            None if compared.fingerprint.macs.iter().any(|mac| reached.contains(mac)) => None,
            None => {
                Some(comment(format!("{}: the state has no address or host name for it.", compared.object.label())))
            }
        };
        hosts.iter().filter_map(line).collect()
    }
}

fn guard(compared: &ComparedHost<'_, '_>, node: &Node, evidence: Evidence, identifier: &str, label: &str) -> String {
    let (object, host_type) = (compared.object, &compared.host.host_type);
    let mut notes =
        vec![format!("{} is {} ({}), by its {}.", compared.address(), node.name, node.id, evidence.label())];
    // Replacing a `matchbox_group` leaves its machine running, so the guard must not refer to the group.
    let own = reference(object).filter(|address| !address.starts_with("module.") && !is_bare_metal(object));
    let id = || own.as_ref().map(|own| format!("{own}.id")).or_else(|| object.id().as_deref().map(quoted));
    let mut items = match (evidence, host_type.attribute(), &own) {
        (Evidence::InstanceId, Some(attribute), Some(own))
            if compared.instance_id.as_ref() == Some(&node.instance_id) =>
        {
            vec![("node", format!("{own}.{attribute}"))]
        }
        (Evidence::InstanceId, _, None) => vec![("node", quoted(&node.instance_id))],
        _ => [("node", quoted(identifier))].into_iter().chain(id().map(|id| ("host_resource_id", id))).collect(),
    };
    if evidence == Evidence::InstanceId && node.instance_id.bytes().all(|b| b.is_ascii_digit()) {
        items.extend(node.cloud.as_deref().map(|cloud| ("cloud", quoted(cloud))));
    }
    if evidence > Evidence::Guard {
        notes.push(
            "This match is weaker than an instance id. Verify it, because destroying this guard tears down that node."
                .to_owned(),
        );
    }
    let call = object.resource().strip_prefix("module.").and_then(|rest| Some(rest.split('.').next()?.to_owned()));
    if let Some(call) = call.filter(|call| is_identifier(call) && !is_bare_metal(object)) {
        notes.push(
            "The host is inside a module, so only the gate detects a replacement. Use a module output if there is one."
                .to_owned(),
        );
        items.push(("depends_on", format!("[module.{call}]")));
    }
    let width = items.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
    let items: String = items.iter().map(|(key, value)| format!("  {key:width$} = {value}\n")).collect();
    format!(
        "{}resource \"lastrites_guard\" \"{label}\" {{\n{items}}}\n",
        notes.into_iter().map(comment).collect::<String>()
    )
}

fn import_id(object: &Object<'_>) -> Option<String> {
    let id = object.id()?;
    if object.resource_type != "google_compute_instance" {
        return IMPORTED_BY_ID.iter().any(|(name, _)| *name == object.resource_type).then_some(id);
    }
    // Before version 3 of the Google provider, the `id` was only the name.
    let attributes = object.attributes();
    let long =
        || Some(format!("projects/{}/zones/{}/instances/{id}", attributes.text("project")?, attributes.text("zone")?));
    if id.starts_with("projects/") { Some(id) } else { long() }
}

/// An object's address as an HCL reference. None if the address in the state is not a valid reference.
fn reference(object: &Object<'_>) -> Option<String> {
    let plain = object.resource().split('.').all(is_identifier) && !object.address.contains(char::is_control);
    plain.then(|| object.address.clone())
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

fn comment(text: String) -> String {
    format!("# {}\n", printable(&text))
}

/// Generates unique labels for blocks.
#[derive(Default)]
struct Labels(HashSet<String>);

impl Labels {
    fn take(&mut self, text: &str) -> String {
        let parts: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty()).collect();
        let stem = parts.join("_");
        let stem = if stem.starts_with(|c: char| c.is_ascii_alphabetic()) { stem } else { format!("node_{stem}") };
        let mut labels = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        labels.find(|label| self.0.insert(label.clone())).unwrap_or(stem)
    }
}
