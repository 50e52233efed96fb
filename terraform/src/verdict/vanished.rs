//! Whether to believe that a host is gone when Terraform's refresh says so. Credentials for the wrong
//! account or region make every host look deleted.

use std::cell::OnceCell;
use std::collections::HashSet;

use lastrites_model::api::{Node, Problem};
use lastrites_model::runbook::IfUnreachable;

use super::Rules;
use super::pairing::{Pairing, is_live};
use super::refusal::Kind;
use crate::hosts::{Fit, TYPES, spelling};
use crate::object::Object;
use crate::plan::Manner;

pub(super) struct Refresh<'a, 'p, 'f> {
    pairing: &'a Pairing<'p, 'f>,
    found: OnceCell<HashSet<(String, Option<String>)>>,
    contradicted: OnceCell<bool>,
}

impl<'a, 'p, 'f> Refresh<'a, 'p, 'f> {
    pub(super) fn new(pairing: &'a Pairing<'p, 'f>) -> Self {
        Self { pairing, found: OnceCell::new(), contradicted: OnceCell::new() }
    }

    /// None if the host of this live node is gone.
    pub(super) fn doubt(&self, host: usize, node: &Node, rules: &Rules) -> Option<(Kind, Problem)> {
        let object = &self.pairing.entries[host].object;
        let (label, node_ref) = (object.label(), node.node_ref());
        if node.connected {
            let hint = format!(
                "Check the cloud provider's account and region. A host that has just died shows as connected for \
                 under a minute. If the node is to go all the same, run `lastrites teardown {}` first.",
                node.id
            );
            let message = format!("Terraform found {label} deleted, but its node {node_ref} is connected");
            return Some((Kind::Configuration, Problem::invalid(message).hint(hint)));
        }
        let why = match () {
            () if rules.if_unreachable == Some(IfUnreachable::Skip) => return None,
            () if self.is_contradicted() => "says so of a host that is connected too",
            () if !self.found().contains(&place(object)) => "found nothing else in that account and region",
            () => return None,
        };
        let message = format!("Terraform found {label} deleted, and {node_ref} is offline, but the refresh {why}");
        let hint = "Check the cloud provider's account and region. If the host is gone, pass `--if-unreachable skip`, \
                    which runs the controller's steps alone.";
        Some((Kind::Missing, Problem::invalid(message).hint(hint)))
    }

    /// Where the refresh has found something. What `-target` leaves out was not looked for.
    fn found(&self) -> &HashSet<(String, Option<String>)> {
        self.found.get_or_init(|| {
            let is_global = |object: &&Object<'_>| TYPES.global.iter().any(|it| object.resource_type.starts_with(it));
            let refreshed = self.pairing.entries.iter().filter(|entry| entry.change.is_some());
            let places = refreshed.map(|entry| &entry.object).filter(|object| !is_global(object)).map(place);
            // A host that does not say its region is vouched for by any.
            places.flat_map(|(provider, region)| [(provider.clone(), region), (provider, None)]).collect()
        })
    }

    fn is_contradicted(&self) -> bool {
        *self.contradicted.get_or_init(|| {
            let pairing = self.pairing;
            let mut vanished =
                (0..pairing.entries.len()).filter(|at| pairing.entries[*at].manner() == Some(Manner::Vanished));
            vanished.any(|at| {
                let host = pairing.hosts.get(&at);
                let id = host.and_then(|host| host.instance_id.as_deref()).map(spelling);
                let namesakes = id.and_then(|id| pairing.nodes_by_spelling.get(&id)).into_iter().flatten().copied();
                let namesakes = namesakes.filter(|node| host.is_some_and(|host| host.fit(node) != Fit::No));
                namesakes.chain(pairing.ties_on(at).filter_map(|tie| tie.node)).any(|it| it.connected && is_live(it))
            })
        })
    }
}

/// Its provider, with whose name a type begins, and its region if it has one.
fn place(object: &Object<'_>) -> (String, Option<String>) {
    (object.resource_type.split('_').next().unwrap_or_default().to_owned(), object.attributes().text("region"))
}
