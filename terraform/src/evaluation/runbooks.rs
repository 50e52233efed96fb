//! Ensures that the runbook text that runs is the text in the configuration, and that one state never changes a runbook
//! that another state's hosts use.

use std::collections::{BTreeMap, HashMap, HashSet};

use lastrites_client::Client;
use lastrites_model::api::{Claim, Code, Node, Owner, Problem};
use lastrites_model::runbook::{Outline, Runbook, RunbookName, Source};
use lastrites_model::shell_word;
use serde::{Deserialize, Serialize};

use super::plan_index::PlanIndex;
use super::refusal::{Refusal, RefusalKind};
use super::teardowns::Teardowns;
use super::{By, Evaluation};
use crate::document::object::{Attributes, Object};
use crate::fleet::{describe_nodes, is_live, is_serving};
use crate::group_by::group_by_key;
use crate::plan::{Change, Difference, Entry, RemovalKind};
use crate::provider_contract::records::{self, RUNBOOK, TOKEN};

/// A runbook's planned text, to be set early. Terraform would set it only after the teardowns that should run it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunbookEdit {
    pub name: RunbookName,
    owner: Option<Owner>,
    source: Source,
    /// The plan renames the runbook, and may already have done so when a guard is destroyed.
    is_renamed: bool,
}

impl RunbookEdit {
    pub async fn apply(&self, client: &Client) -> Result<(), Problem> {
        if self.is_renamed && client.runbook(&self.name).await.is_err_and(|problem| problem.code == Code::NotFound) {
            return Ok(());
        }
        let claim = Claim { owner: self.owner.clone(), ..Claim::default() };
        client.claim_runbook(&self.name, &self.source, &claim).await.map(drop)
    }
}

/// A `lastrites_runbook` in the state.
struct Managed<'a, 'p> {
    at: usize,
    entry: &'a Entry<'p>,
    name: RunbookName,
    record: records::Runbook,
    /// The resource's update, or the creation of another resource with the same runbook name.
    next: Option<&'a Change<'p>>,
}

pub(super) fn decide<'f>(index: &PlanIndex<'_, 'f>, teardowns: &Teardowns<'f>, evaluation: &mut Evaluation<'f>) {
    let (managed, created) = (managed(index), created(index));
    if managed.is_empty() && created.is_empty() {
        return;
    }
    let users =
        group_by_key(index.fleet.nodes.iter().filter(|node| is_serving(node)).map(|node| (&node.runbook, node)));
    let users = |name: &RunbookName| users.get(name).into_iter().flatten().copied();
    let tokens = index.tokens();
    let is_foreign = |node: &&Node| !tokens.contains(&node.token_id) && !index.nodes_in_state().contains(&node.id);
    let runners = runners(teardowns, evaluation);
    // If nothing runs first, the provider's own refusal during the apply is early enough.
    let runs_any = !runners.is_empty() && index.plan.configuration.has_one_key();
    let is_taken =
        |name: &RunbookName| index.fleet.runbooks.contains_key(name) || users(name).any(|it| is_foreign(&it));
    let runners = |name: &RunbookName| runners.get(name).cloned().unwrap_or_default();

    for runbook in &managed {
        let Managed { at, entry, name, record, next } = runbook;
        let foreign: Vec<_> = users(name).filter(is_foreign).collect();
        let verdict = evaluation.verdicts.runbooks.entry(name.clone()).or_default();
        *(if entry.removal.is_some() { &mut verdict.is_destroyed } else { &mut verdict.stays }) = true;
        (verdict.owner, verdict.is_shared) = (record.owner.clone(), !foreign.is_empty());

        let planned = next.map(planned);
        let text = |loaded: &Option<(Source, Runbook)>| loaded.as_ref().map(|(source, _)| source.clone());
        let is_edited = planned.as_ref().is_some_and(|planned| {
            planned.is_none()
                || text(planned) != text(&record.load())
                || entry.removal_kind() == Some(RemovalKind::Vanished)
        });
        let is_renamed = entry.update().is_some_and(|change| change.difference("name") != Difference::None);
        let is_deleted = entry.change.as_ref().is_some_and(|change| change.has("delete"));
        let owner = index.fleet.runbooks.get(name).and_then(|found| found.owner.as_ref());
        let new_name =
            entry.update().filter(|_| is_renamed).and_then(|change| Attributes::of(change.after).text("name"));
        let taken = new_name.and_then(|name| name.parse().ok()).filter(|name| is_taken(name) && runs_any);
        let refusal = match planned.filter(|_| is_edited && !runners(name).is_empty()) {
            // Deleting the resource does not affect a runbook that now has another owner.
            _ if owner.is_some() && owner != record.owner.as_ref() => {
                (is_edited || is_renamed).then(|| (owned_elsewhere(&entry.object, name), Vec::new()))
            }
            _ if record.owner.is_none() && !foreign.is_empty() && (is_edited || is_renamed || is_deleted) => {
                Some((shared_runbook_error(&entry.object.address, name, &foreign), Vec::new()))
            }
            _ if taken.is_some() => taken.map(|name| (name_taken(&entry.object, &name), Vec::new())),
            Some(None) => {
                let is_circular = teardowns.values().any(|teardown| index.depends(*at, teardown.host));
                Some((not_known_yet(&entry.object, name, is_circular), runners(name)))
            }
            Some(Some((source, _))) => {
                evaluation.edits.push(RunbookEdit {
                    name: name.clone(),
                    owner: record.owner.clone(),
                    source,
                    is_renamed,
                });
                None
            }
            None if is_deleted && !created.contains_key(name) => {
                let left = users(name).filter(|node| !teardowns.contains_key(&node.id)).collect();
                left_behind(index, runbook, left, &mut evaluation.warnings)
            }
            None => None,
        };
        evaluation
            .refusals
            .extend(refusal.map(|(problem, nodes)| Refusal::new(RefusalKind::Configuration, problem, nodes)));
    }
    for (name, (object, _)) in created {
        let verdict = evaluation.verdicts.runbooks.entry(name.clone()).or_default();
        verdict.is_created = true;
        if verdict.is_destroyed || verdict.stays {
            continue;
        }
        verdict.is_shared = users(&name).any(|node| is_foreign(&node));
        let problem = match runners(&name) {
            _ if runs_any && is_taken(&name) => (name_taken(object, &name), Vec::new()),
            nodes if !nodes.is_empty() => (not_known_yet(object, &name, false), nodes),
            _ => continue,
        };
        evaluation.refusals.push(Refusal::new(RefusalKind::Configuration, problem.0, problem.1));
    }
}

/// The runbooks whose planned text has a setting, or may have it.
pub(super) fn gaining(index: &PlanIndex<'_, '_>, has: fn(&Outline) -> bool) -> HashSet<RunbookName> {
    let may_have = |change| planned(change).is_none_or(|(_, runbook)| has(&runbook.outline));
    managed(index).into_iter().filter(|it| it.next.is_some_and(may_have)).map(|it| it.name).collect()
}

/// The outline of each runbook once the plan's edits are set.
pub(super) fn planned_outlines(index: &PlanIndex<'_, '_>) -> HashMap<RunbookName, Outline> {
    let current = index.fleet.runbooks.iter().map(|(name, runbook)| (name.clone(), runbook.outline.clone()));
    let edited = managed(index).into_iter().filter_map(|it| Some((it.name, planned(it.next?)?.1.outline)));
    current.chain(edited).collect()
}

fn managed<'a, 'p>(index: &'a PlanIndex<'p, '_>) -> Vec<Managed<'a, 'p>> {
    let created = created(index);
    let read = |(at, entry): (usize, &'a Entry<'p>)| {
        let record = entry.object.read::<records::Runbook>()?;
        let is_here =
            record.fleet_id == index.fleet.id && record.namespace.clone().unwrap_or_default() == index.fleet.namespace;
        let name = record.name.clone().filter(|_| is_here)?;
        let successor = created.get(&name).filter(|_| entry.removal.is_some()).map(|(_, change)| change);
        Some(Managed { at, entry, next: entry.update().or(successor), name, record })
    };
    index
        .entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.object.resource_type == RUNBOOK)
        .filter_map(read)
        .collect()
}

fn created<'a, 'p>(index: &'a PlanIndex<'p, '_>) -> BTreeMap<RunbookName, &'a (Object<'p>, Change<'p>)> {
    let all = index.plan.created.iter().filter(|(object, _)| object.resource_type == RUNBOOK);
    all.filter_map(|it| Some((it.0.attributes().text("name")?.parse().ok()?, it))).collect()
}

/// The planned text. None if any part of it is unknown.
fn planned(change: &Change<'_>) -> Option<(Source, Runbook)> {
    let after =
        change.after.filter(|_| !["script", "toml", "files"].into_iter().any(|name| change.is_unknown(name)))?;
    serde_json::from_str::<records::Runbook>(after.get()).ok()?.load()
}

/// The nodes on which this plan runs each runbook, as a teardown, for a hook or around a stop.
fn runners<'f>(teardowns: &Teardowns<'f>, evaluation: &Evaluation<'f>) -> HashMap<RunbookName, Vec<&'f Node>> {
    let teardowns = teardowns.values().filter(|it| is_live(it.node)).map(|it| (it.node.runbook.clone(), it.node));
    let hooks = evaluation.rows.iter().filter(|row| matches!(row.by, By::Hook | By::Gate));
    let drains = evaluation.drains.nodes().map(|node| (node.runbook.clone(), node));
    group_by_key(
        teardowns.chain(drains).chain(hooks.filter_map(|row| Some((row.hook.as_ref()?.1.runbook.clone(), row.node?)))),
    )
}

/// Nodes keep a deleted runbook. That is a refusal if the configuration intends them to get another runbook, and
/// otherwise a warning.
fn left_behind<'f>(
    index: &PlanIndex<'_, 'f>,
    Managed { entry, name, .. }: &Managed<'_, '_>,
    mut nodes: Vec<&'f Node>,
    warnings: &mut Vec<String>,
) -> Option<(Problem, Vec<&'f Node>)> {
    let names_another = |change: &Change<'_>| {
        change.is_unknown("runbook")
            || Attributes::of(change.after).text("runbook").is_some_and(|it| it != name.as_str())
    };
    let moving = index
        .bindings
        .iter()
        .filter(|binding| binding.is_guard && index.entries[binding.at].update().is_some_and(names_another));
    let moving: HashSet<_> = moving.filter_map(|binding| Some(&binding.node?.id)).collect();
    nodes.retain(|node| !moving.contains(&node.id));
    if nodes.is_empty() {
        return None;
    }
    let message = format!("runbook {name} is deleted, but these nodes keep its last text: {}", describe_nodes(&nodes));
    let has_another = |token: &&Entry<'_>| match token.update() {
        Some(change) => names_another(change),
        None => token.object.attributes().text("runbook").as_deref() != Some(name.as_str()),
    };
    let tokens = index.entries.iter().filter(|it| it.object.resource_type == TOKEN && it.removal.is_none());
    let tokens: HashSet<_> = tokens.filter(has_another).filter_map(|token| token.object.id()).collect();
    let has_successor = index.plan.created.iter().any(|(object, _)| object.resource_type == RUNBOOK)
        || nodes.iter().any(|node| tokens.contains(node.token_id.as_str()));
    if !has_successor {
        warnings.push(message);
        return None;
    }
    let hint = format!(
        "If another resource replaces {}, add a `moved` block, so that the nodes follow. Or set `runbook` on their \
         guards, or run `lastrites node set ID --runbook NAME`.",
        entry.object.address
    );
    Some((Problem::invalid(message).hint(hint), nodes))
}

/// The error for a runbook that has no owner, like those from the first release, and that other states may use.
pub fn shared_runbook_error(address: &str, name: &RunbookName, nodes: &[&Node]) -> Problem {
    let message = format!(
        "runbook {name} has no owner, and is used by nodes that joined with no token of this state: {}",
        describe_nodes(nodes)
    );
    let address = shell_word(address);
    Problem::invalid(message).hint(format!(
        "If the nodes are yours, take over the runbook:\n  terraform state rm {address}\n  terraform import {address} \
         {name}\nIf they belong to another state, run only the first command, give this resource another `name`, and \
         set that as the `runbook` of your guards."
    ))
}

fn owned_elsewhere(object: &Object<'_>, name: &RunbookName) -> Problem {
    Problem::invalid(format!("{} would change runbook {name}, which this state does not own", object.label())).hint(
        "If the resource is in the state, remove it with `terraform state rm`. Then give it another `name`, or import \
         the runbook if no other state manages it.",
    )
}

fn name_taken(object: &Object<'_>, name: &RunbookName) -> Problem {
    Problem::invalid(format!("{} cannot have the name {name}, which is taken", object.label()))
        .hint("Give the resource another `name`, or import that runbook if no other state manages it.")
}

/// `is_circular` means that the runbook depends on a host that is removed, so `-target` would remove that host too.
fn not_known_yet(object: &Object<'_>, name: &RunbookName, is_circular: bool) -> Problem {
    let remedy = match is_circular {
        true => {
            "The runbook depends on a host that is destroyed. Pass that host's values as the guard's `vars` instead"
                .to_owned()
        }
        false => format!("Apply the runbook first, with {}", shell_word(&format!("-target={}", object.address))),
    };
    Problem::invalid(format!("this plan runs runbook {name}, whose text is not known until the apply")).hint(format!(
        "{remedy}. To run the text that the nodes have now, use `lastrites teardown` first, or under plain \
             Terraform add the nodes to the provider's `tear_down_nodes`."
    ))
}
