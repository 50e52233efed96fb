//! Auto Scaling groups and similar resources, whose hosts are not in the state. Their nodes are identified by the join
//! token in the group's user data. The cloud chooses which hosts to remove, so no teardown can be started for them, and
//! the plan is refused instead.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use lastrites_model::api::{Node, Problem};
use lastrites_model::{NodeId, TokenId};
use lastrites_provisioning::user_data::tokens_in;
use serde_json::Value;

use super::identity::match_flag;
use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::{By, Evaluation, Row};
use crate::document::object::{Attributes, Object, leaves};
use crate::fleet::{describe_nodes, is_serving};
use crate::group_by::group_by_key;
use crate::hosts::{KnownGroup, TYPES};
use crate::plan::{Change, Difference, Entry, RemovalKind};
use crate::provider_contract::records::TOKEN;

/// Returns the nodes of every group, whether or not the group changes.
pub(super) fn refuse<'f>(index: &PlanIndex<'_, 'f>, evaluation: &mut Evaluation<'f>) -> HashSet<&'f NodeId> {
    let (mut all, membership) = (HashSet::new(), OnceCell::new());
    for (at, entry) in index.entries.iter().enumerate() {
        let Some(known) = TYPES.groups.get(&entry.object.resource_type) else { continue };
        let membership = membership.get_or_init(|| Membership::new(index));
        let tokens = membership.tokens_of(index, at, known);
        let nodes = membership.members(&tokens);
        all.extend(nodes.iter().map(|node| &node.id));
        let Some(what) = loss(entry).filter(|_| !index.is_dismissed(at)) else { continue };
        let label = entry.object.label();
        let affected = match nodes.is_empty() {
            false => describe_nodes(&nodes),
            true if index.fleet.is_partial && !tokens.is_empty() => "nodes that the API key may not see".to_owned(),
            true => continue,
        };
        let message =
            format!("{label} {what}, which would remove hosts with no teardown. Its token has admitted {affected}");
        let hint = format!(
            "Run `lastrites teardown` on each node that will be removed, and `lastrites node forget` on each whose \
             host no longer exists. To keep some hosts, remove the others from the group yourself, and pass `{}`.",
            match_flag(&label, "none")
        );
        let row = |node| Row::new(label.clone(), Some(node), entry.removal.map(|removal| removal.reason), By::Unknown);
        evaluation.rows.extend(nodes.iter().copied().map(row));
        evaluation.refusals.push(Refusal::new(RefusalKind::Group, Problem::invalid(message).hint(hint), nodes));
    }
    all
}

/// The label and the tokens of each group that loses hosts.
pub(super) fn tokens_of_shrinking(index: &PlanIndex<'_, '_>) -> Vec<(String, Vec<TokenId>)> {
    let membership = OnceCell::new();
    let groups =
        index.entries.iter().enumerate().filter(|(at, entry)| loss(entry).is_some() && !index.is_dismissed(*at));
    let with_tokens = groups.filter_map(|(at, Entry { object, .. })| {
        let known = TYPES.groups.get(&object.resource_type)?;
        Some((object.label(), membership.get_or_init(|| Membership::new(index)).tokens_of(index, at, known)))
    });
    with_tokens.collect()
}

/// Describes how a group loses hosts in the plan. The text follows the group's address in a message.
pub(super) fn loss(entry: &Entry<'_>) -> Option<&'static str> {
    let known = TYPES.groups.get(&entry.object.resource_type)?;
    match (entry.removal_kind(), entry.update()) {
        (Some(RemovalKind::Deleted), _) => Some("is deleted"),
        (Some(RemovalKind::DeletedThenCreated | RemovalKind::CreatedThenDeleted), _) => Some("is replaced"),
        (_, Some(change)) => {
            shrinking(&entry.object, change, known).or(rolls(change, known).then_some("replaces its instances"))
        }
        (_, None) => None,
    }
}

fn shrinking(group: &Object<'_>, change: &Change<'_>, known: &KnownGroup) -> Option<&'static str> {
    let number = |values: &Attributes<'_>, path: &String| values.values(path).iter().find_map(Value::as_f64);
    let (before, after) = (group.attributes(), Attributes::of(change.after));
    let size = known.size.iter().chain(&known.max_size).find_map(|path| number(&before, path))?;
    let mut limits = known.size.iter().chain(&known.max_size);
    if limits.clone().any(|path| number(&after, path).is_some_and(|limit| limit < size)) {
        return Some("is scaled down");
    }
    limits.any(|path| change.is_unknown(path)).then_some("gets a size that is not known until the apply")
}

fn rolls(change: &Change<'_>, known: &KnownGroup) -> bool {
    let after = Attributes::of(change.after);
    known.replaced_by.iter().any(|path| change.difference(path) != Difference::None)
        && (known.replaced_if.is_empty() || known.replaced_if.iter().any(|condition| after.meets(condition)))
}

struct Membership<'f> {
    /// The tokens in each template's user data, keyed by the template's id, name and links.
    templates: HashMap<String, Vec<TokenId>>,
    /// Each `lastrites_token`, with its position in the plan and its runbook.
    tokens: BTreeMap<TokenId, (usize, Option<String>)>,
    /// Nodes in service that have no host in the state, keyed by their token.
    nodes: HashMap<&'f TokenId, Vec<&'f Node>>,
    /// The subset of `nodes` whose tokens are revoked, keyed by their runbook.
    of_revoked: HashMap<&'f str, Vec<&'f Node>>,
}

impl<'f> Membership<'f> {
    fn new(index: &PlanIndex<'_, 'f>) -> Self {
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
    fn tokens_of(&self, index: &PlanIndex<'_, '_>, group: usize, known: &KnownGroup) -> Vec<TokenId> {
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
    fn members(&self, tokens: &[TokenId]) -> Vec<&'f Node> {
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
