//! Finds the nodes that a scaling group's join token has admitted. Groups can share a token, so this is a reason to
//! stop a plan, and never to tear a node down.

use std::collections::{BTreeMap, HashMap};

use lastrites_model::TokenId;
use lastrites_model::api::Node;
use lastrites_provisioning::user_data::tokens_in;

use super::plan_index::PlanIndex;
use crate::document::object::{Object, leaves};
use crate::fleet::is_serving;
use crate::group_by::group_by_key;
use crate::hosts::KnownGroup;
use crate::provider_contract::records::TOKEN;

pub(super) struct GroupTokens<'f> {
    /// The tokens in each template's user data, keyed by the template's id, name and links.
    templates: HashMap<String, Vec<TokenId>>,
    /// Each `lastrites_token`, with its position in the plan and its runbook.
    tokens: BTreeMap<TokenId, (usize, Option<String>)>,
    /// Nodes in service that have no host in the state, keyed by their token.
    nodes: HashMap<&'f TokenId, Vec<&'f Node>>,
    /// The subset of `nodes` whose tokens are revoked, keyed by their runbook.
    of_revoked: HashMap<&'f str, Vec<&'f Node>>,
}

impl<'f> GroupTokens<'f> {
    pub(super) fn new(index: &PlanIndex<'_, 'f>) -> Self {
        let objects = || index.entries.iter().map(|entry| &entry.object);
        // Only templates are indexed, because a role or a host may have the same name.
        let is_template =
            |it: &&Object<'_>| ["template", "configuration"].iter().any(|part| it.resource_type.contains(part));
        let templates = objects().filter(is_template).flat_map(|template| {
            let (attributes, tokens) = (template.attributes(), tokens_within(template));
            let names = ["id", "name", "self_link", "self_link_unique"].map(|name| attributes.text(name));
            names
                .into_iter()
                .flatten()
                .flat_map(move |name| tokens.clone().into_iter().map(move |id| (name.clone(), id)))
        });
        let tokens = objects().enumerate().filter(|(_, object)| object.resource_type == TOKEN);
        let tokens =
            tokens.filter_map(|(at, it)| Some((it.id()?.parse().ok()?, (at, it.attributes().text("runbook")))));
        let without_host =
            || index.fleet.nodes.iter().filter(|it| is_serving(it) && !index.nodes_in_state().contains(&it.id));
        let of_revoked = without_host().filter(|node| index.fleet.revoked_tokens.contains(&node.token_id));
        Self {
            templates: group_by_key(templates),
            tokens: tokens.collect(),
            nodes: group_by_key(without_host().map(|node| (&node.token_id, node))),
            of_revoked: group_by_key(of_revoked.map(|node| (node.runbook.as_str(), node))),
        }
    }

    /// The tokens in the user data of the group and of its templates. Some providers store only a hash of the user
    /// data. In that case, these are the tokens that the group depends on.
    pub(super) fn tokens_of(&self, index: &PlanIndex<'_, '_>, group: usize, known: &KnownGroup) -> Vec<TokenId> {
        let (own, attributes) = (&index.entries[group].object, index.entries[group].object.attributes());
        let templates = known.templates.iter().flat_map(|path| attributes.at(path));
        let mut found = tokens_within(own);
        found.extend(templates.filter_map(|name| self.templates.get(&name)).flatten().cloned());
        if found.is_empty() {
            found.extend(self.tokens.iter().filter(|(_, (at, _))| index.depends(group, *at)).map(|(id, _)| id.clone()));
        }
        found
    }

    /// A replaced token is no longer in the template, but the hosts that joined with it may still be running.
    pub(super) fn admitted_by(&self, tokens: &[TokenId]) -> Vec<&'f Node> {
        let earlier = tokens.iter().filter_map(|id| self.of_revoked.get(self.tokens.get(id)?.1.as_deref()?));
        let mut nodes: Vec<_> =
            tokens.iter().filter_map(|id| self.nodes.get(id)).chain(earlier).flatten().copied().collect();
        nodes.sort_by_key(|node| (node.joined_at, &node.id));
        nodes.dedup_by_key(|node| &node.id);
        nodes
    }
}

fn tokens_within(object: &Object<'_>) -> Vec<TokenId> {
    let values = object.read().into_iter().flat_map(leaves);
    values.flat_map(|leaf| leaf.as_str().map(tokens_in).unwrap_or_default()).collect()
}
