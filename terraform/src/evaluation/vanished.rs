//! Decides whether to believe Terraform's refresh when it reports a host as deleted. Credentials for the wrong account
//! or region make every host look deleted.

use std::cell::OnceCell;
use std::collections::HashSet;

use lastrites_model::api::{Node, Problem};
use lastrites_model::runbook::IfUnreachable;

use super::Rules;
use super::plan_index::PlanIndex;
use super::refusal::RefusalKind;
use crate::document::object::Object;
use crate::fleet::is_live;
use crate::hosts::{IdMatch, TYPES, normalize_id};
use crate::plan::RemovalKind;

pub(super) struct RefreshEvidence<'a, 'p, 'f> {
    index: &'a PlanIndex<'p, 'f>,
    found: OnceCell<HashSet<(String, Option<String>)>>,
    contradicted: OnceCell<bool>,
}

impl<'a, 'p, 'f> RefreshEvidence<'a, 'p, 'f> {
    pub(super) fn new(index: &'a PlanIndex<'p, 'f>) -> Self {
        Self { index, found: OnceCell::new(), contradicted: OnceCell::new() }
    }

    /// Returns the reason for doubt, or None if the host of this live node really no longer exists.
    pub(super) fn doubt(&self, host: usize, node: &Node, rules: &Rules) -> Option<(RefusalKind, Problem)> {
        let object = &self.index.entries[host].object;
        let (label, node_ref) = (object.label(), node.node_ref());
        if node.connected {
            let hint = format!(
                "Check the cloud provider's account and region. A host that has just died shows as connected for less \
                 than a minute. To remove the node anyway, run `lastrites teardown {}` first.",
                node.id
            );
            let message = format!("Terraform found {label} deleted, but its node {node_ref} is connected");
            return Some((RefusalKind::Configuration, Problem::invalid(message).hint(hint)));
        }
        let why = match () {
            () if rules.if_unreachable == Some(IfUnreachable::Skip) => return None,
            () if self.is_contradicted() => "also reports a connected host as deleted",
            () if !self.found().contains(&location(object)) => "found nothing else in that account and region",
            () => return None,
        };
        let message = format!("Terraform found {label} deleted, and {node_ref} is offline, but the refresh {why}");
        let hint = "Check the cloud provider's account and region. If the host no longer exists, pass \
                    `--if-unreachable skip`, which runs only the controller's steps.";
        Some((RefusalKind::HostMissing, Problem::invalid(message).hint(hint)))
    }

    /// The locations in which the refresh has found a resource. Resources that `-target` excludes were not refreshed.
    fn found(&self) -> &HashSet<(String, Option<String>)> {
        self.found.get_or_init(|| {
            let is_global = |object: &&Object<'_>| TYPES.global.iter().any(|it| object.resource_type.starts_with(it));
            let refreshed = self.index.entries.iter().filter(|entry| entry.change.is_some());
            let locations = refreshed.map(|entry| &entry.object).filter(|object| !is_global(object)).map(location);
            // For a host that has no region attribute, a resource in any region is enough.
            locations.flat_map(|(provider, region)| [(provider.clone(), region), (provider, None)]).collect()
        })
    }

    fn is_contradicted(&self) -> bool {
        *self.contradicted.get_or_init(|| {
            let index = self.index;
            let mut vanished =
                (0..index.entries.len()).filter(|at| index.entries[*at].removal_kind() == Some(RemovalKind::Vanished));
            vanished.any(|at| {
                let host = index.hosts.get(&at);
                let id = host.and_then(|host| host.instance_id.as_deref()).map(normalize_id);
                let same_id = id.and_then(|id| index.nodes_by_instance_id.get(&id)).into_iter().flatten().copied();
                let same_id = same_id.filter(|node| host.is_some_and(|host| host.id_match(node) != IdMatch::No));
                same_id
                    .chain(index.bindings_on(at).filter_map(|binding| binding.node))
                    .any(|it| it.connected && is_live(it))
            })
        })
    }
}

/// The object's provider, which is the prefix of its type, and its region if it has one.
fn location(object: &Object<'_>) -> (String, Option<String>) {
    (object.resource_type.split('_').next().unwrap_or_default().to_owned(), object.attributes().text("region"))
}
