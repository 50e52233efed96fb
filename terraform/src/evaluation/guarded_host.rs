//! Finds the resource that is the host of a guard or a hook.

use std::collections::{HashMap, HashSet};

use lastrites_model::api::Node;

use super::plan_index::PlanIndex;
use crate::document::object::{Object, leaves};
use crate::group_by::group_by_key;
use crate::hosts::{IdMatch, fingerprint_of, is_bare_metal};
use crate::provider_contract::records;

impl PlanIndex<'_, '_> {
    /// The objects that may be the host of the guard or hook at position `binding`. The host is known only if there is
    /// exactly one.
    pub(super) fn hosts_of(&self, binding: usize, record: &records::Guard, node: &Node) -> Vec<usize> {
        if let Some(explicit) = self.explicit_by_node.get(&node.id) {
            return explicit.iter().copied().filter(|at| !self.is_new(*at)).collect();
        }
        let id = record.host_resource_id.as_deref().unwrap_or(&node.instance_id);
        let mut found = self.hosts_with(id);
        if record.host_resource_id.is_none() {
            found.extend(self.hosts_with_id_of(node).filter(|at| !self.with_id(id).contains(at)));
        }
        // Numeric ids collide across types, and an attachment may have its host's id. So an id other than the node's
        // instance id counts only on a resource that the guard depends on, or on a known host if the id is not a
        // number.
        let id_match = |at: &usize| self.hosts.get(at).map(|host| host.id_match(node));
        let is_own = |at: &usize| self.hosts_with_id_of(node).any(|host| host == *at);
        let is_number = id.bytes().all(|b| b.is_ascii_digit());
        let is_source = |at: &usize| self.depends(binding, *at) || (self.hosts.contains_key(at) && !is_number);
        found.retain(|at| if is_own(at) { id_match(at) != Some(IdMatch::No) } else { is_source(at) });
        if found.is_empty() && record.host_resource_id.is_none() {
            found = self.hosts_by_name(binding, record, node);
            if let Some(same_id) = self.hosts_by_identifier(binding, record).filter(|_| found.is_empty()) {
                return same_id;
            }
        }
        // A `moved` block may have removed the guard's dependency. That does not make it doubtful that the host stays.
        if found.is_empty() && !is_number && self.with_id(id).iter().all(|at| !self.is_removed(*at)) {
            found = self.hosts_with(id);
        }
        // A host that `--match ADDRESS=none` dismisses still counts if it is the only one. The node is then spared.
        let is_alone = found.len() == 1;
        found.retain(|at| self.explicit.get(at).is_none_or(|explicit| explicit.is_none() && is_alone));
        // If several are left, each filter narrows them down, unless it would leave none.
        let tests: [&dyn Fn(&usize) -> bool; 2] = [&|at| self.depends(binding, *at), &|at| self.hosts.contains_key(at)];
        for test in tests {
            if found.len() > 1 && found.iter().any(test) {
                found.retain(test);
            }
        }
        self.without_attachments(&found)
    }

    /// Hosts of a known type whose name is the guard's `node`.
    fn hosts_by_name(&self, binding: usize, record: &records::Guard, node: &Node) -> Vec<usize> {
        let Some(identifier) = record.node.as_deref() else { return Vec::new() };
        let lookup = self.hosts_by_name.get_or_init(|| {
            // A bare-metal machine is evaluated with all of its groups together.
            let hosts = self.hosts.keys().filter(|at| !is_bare_metal(&self.entries[**at].object));
            group_by_key(
                hosts.flat_map(|at| fingerprint_of(&self.entries[*at].object).names().into_iter().map(|it| (it, *at))),
            )
        });
        let may_be = |at: &usize| self.hosts[at].instance_id.is_none() || node.cloud.is_none();
        let named = lookup.get(&identifier.to_ascii_lowercase()).into_iter().flatten().copied();
        named.filter(may_be).filter(|at| self.depends(binding, *at)).collect()
    }

    /// Resources whose `id` is the guard's `node`. If `node` is a name, such a resource may be a role or a key pair
    /// that the host uses, which looks the same as a host with an attachment. So every other dependency of the guard
    /// that contains the name must be destroyed or kept together with the resource.
    fn hosts_by_identifier(&self, binding: usize, record: &records::Guard) -> Option<Vec<usize>> {
        let identifier = record.node.as_deref()?;
        let sources: Vec<_> = self.hosts_with(identifier).into_iter().filter(|at| self.depends(binding, *at)).collect();
        let mut found = self.without_attachments(&sources);
        let first = *found.first()?;
        let holders = self
            .by_identifier
            .get_or_init(|| self.index_by_identifier())
            .get(identifier)
            .into_iter()
            .flatten()
            .copied();
        let others = holders.filter(|at| self.is_removed(*at) != self.is_removed(first) && self.depends(binding, *at));
        found.extend(others.filter(|at| self.depends(*at, first)));
        Some(found)
    }

    fn index_by_identifier(&self) -> HashMap<String, Vec<usize>> {
        let (own, others): (Vec<_>, Vec<_>) = self
            .entries
            .iter()
            .map(|entry| &entry.object)
            .enumerate()
            .partition(|(_, it)| it.resource_type.starts_with("lastrites_"));
        let identifiers: HashSet<_> = own.iter().filter_map(|(_, object)| object.attributes().text("node")).collect();
        let texts = |object: &Object<'_>| -> HashSet<_> {
            let all = object.read().into_iter().flat_map(leaves);
            all.filter_map(|leaf| identifiers.get(leaf.as_str()?).cloned()).collect()
        };
        group_by_key(
            others
                .into_iter()
                .flat_map(|(at, object)| texts(object).into_iter().map(move |identifier| (identifier, at))),
        )
    }
}
