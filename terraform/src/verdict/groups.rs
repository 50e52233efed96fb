//! Auto Scaling groups and their like, whose hosts are not in the state. Their nodes are known by the
//! join token in their user-data. The cloud chooses which hosts go, so nothing is torn down for them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use lastrites_model::api::{Node, Problem};
use lastrites_model::{NodeId, TokenId};
use lastrites_provisioning::user_data::tokens_in;
use serde_json::Value;

use super::identity::flag;
use super::pairing::{Pairing, is_serving};
use super::refusal::{Kind, Refusal, listed};
use super::{By, Judgement, Row};
use crate::hosts::{KnownGroup, TYPES};
use crate::index::grouped;
use crate::object::{Attributes, Object, leaves};
use crate::plan::{Change, Difference, Entry, Manner};
use crate::records::TOKEN;

/// Returns the nodes of every group, whether or not it changes.
pub(super) fn refuse<'f>(pairing: &Pairing<'_, 'f>, judgement: &mut Judgement<'f>) -> HashSet<&'f NodeId> {
    let (mut all, index) = (HashSet::new(), OnceCell::new());
    for (at, entry) in pairing.entries.iter().enumerate() {
        let Some(known) = TYPES.groups.get(&entry.object.resource_type) else { continue };
        let index = index.get_or_init(|| Index::new(pairing));
        let tokens = index.tokens_of(pairing, at, known);
        let nodes = index.members(&tokens);
        all.extend(nodes.iter().map(|node| &node.id));
        let Some(what) = loss(entry).filter(|_| !pairing.is_dismissed(at)) else { continue };
        let label = entry.object.label();
        let whom = match nodes.is_empty() {
            false => listed(&nodes),
            true if pairing.fleet.is_partial && !tokens.is_empty() => "nodes that the API key may not see".to_owned(),
            true => continue,
        };
        let message =
            format!("{label} {what}, which would remove hosts with no teardown. Its token has admitted {whom}");
        let hint = format!(
            "Run `lastrites teardown` on each that is to go, and `lastrites node forget` on any that is gone already. \
             If some stay, remove the others from the group yourself, and pass `{}`.",
            flag(&label, "none")
        );
        let row = |node| Row::new(label.clone(), Some(node), entry.end.map(|end| end.reason), By::Unknown);
        judgement.rows.extend(nodes.iter().copied().map(row));
        judgement.refusals.push(Refusal::new(Kind::Group, Problem::invalid(message).hint(hint), nodes));
    }
    all
}

/// How a group loses hosts in the plan, in words that follow its address.
pub(super) fn loss(entry: &Entry<'_>) -> Option<&'static str> {
    let known = TYPES.groups.get(&entry.object.resource_type)?;
    match (entry.manner(), entry.update()) {
        (Some(Manner::Deleted), _) => Some("is deleted"),
        (Some(Manner::DeletedThenCreated | Manner::CreatedThenDeleted), _) => Some("is replaced"),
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

struct Index<'f> {
    /// The tokens in the user-data of templates, by each id, name and link of those.
    templates: HashMap<String, Vec<TokenId>>,
    /// Each `lastrites_token`, with its place in the plan and its runbook.
    tokens: BTreeMap<TokenId, (usize, Option<String>)>,
    /// Nodes in service that no host in the state is, by their tokens.
    nodes: HashMap<&'f TokenId, Vec<&'f Node>>,
    /// Those of them whose tokens are revoked, by their runbooks.
    of_revoked: HashMap<&'f str, Vec<&'f Node>>,
}

impl<'f> Index<'f> {
    fn new(pairing: &Pairing<'_, 'f>) -> Self {
        let objects = || pairing.entries.iter().map(|entry| &entry.object);
        // A name may also be that of a role or a host.
        let is_template =
            |it: &&Object<'_>| ["template", "configuration"].iter().any(|word| it.resource_type.contains(word));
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
        let loose =
            || pairing.fleet.nodes.iter().filter(|it| is_serving(it) && !pairing.nodes_in_state().contains(&it.id));
        let of_revoked = loose().filter(|node| pairing.fleet.revoked_tokens.contains(&node.token_id));
        Self {
            templates: grouped(templates),
            tokens: tokens.collect(),
            nodes: grouped(loose().map(|node| (&node.token_id, node))),
            of_revoked: grouped(of_revoked.map(|node| (node.runbook.as_str(), node))),
        }
    }

    /// Those in its own user-data and its templates'. Some providers keep only a hash of that, and then it
    /// is those that it depends on.
    fn tokens_of(&self, pairing: &Pairing<'_, '_>, group: usize, known: &KnownGroup) -> Vec<TokenId> {
        let (own, attributes) = (&pairing.entries[group].object, pairing.entries[group].object.attributes());
        let templates = known.templates.iter().flat_map(|path| attributes.at(path));
        let mut found = tokens_within(own);
        found.extend(templates.filter_map(|name| self.templates.get(&name)).flatten().cloned());
        if found.is_empty() {
            found.extend(
                self.tokens.iter().filter(|(_, (at, _))| pairing.depends(group, *at)).map(|(id, _)| id.clone()),
            );
        }
        found
    }

    /// A token that was replaced is no longer in the template, but the hosts that joined with it may still run.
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
