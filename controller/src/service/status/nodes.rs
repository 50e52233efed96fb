//! The findings about nodes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use lastrites_model::api::{DrainState, Finding, FindingKind, NamespaceName, NodeState, SecretName};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, Time, format_duration};

use crate::error::Result;
use crate::store::runbooks::CurrentVersion;
use crate::store::status::{LastRehearsal, NodeGroup, NodeStatus, Selection};
use crate::store::{Conn, runbooks, runs, secrets, status};

/// The scheduler needs a moment to reach a node, however short the schedule is.
const SHORTEST_STALENESS: Duration = Duration::from_secs(60);

/// Also returns the runbook of each node that has a finding.
pub(super) async fn findings(
    conn: &mut Conn,
    namespace: &NamespaceName,
    selection: Selection<'_>,
    groups: &[NodeGroup],
    now: Time,
) -> Result<(Vec<Finding>, HashMap<NodeId, RunbookName>)> {
    let (all, secrets) = (runbooks::current_versions(conn, namespace).await?, secrets::names(conn, namespace).await?);
    let runbooks: HashMap<_, _> = all.iter().map(|it| (&it.name, (it, missing_secrets(it, &secrets)))).collect();
    let blockers = status::broken_slots(conn, namespace).await?;
    let is_suspect = |group: &&NodeGroup| {
        runbooks.get(&group.runbook).is_none_or(|(runbook, missing)| {
            let since = if group.rehearsed.is_some() { group.oldest } else { group.oldest.max(runbook.set_at) };
            let has_stale_node = group.can_be_rehearsed && is_stale(runbook, since, now);
            has_stale_node || !missing.is_empty() || blockers.contains_key(&group.runbook)
        })
    };
    let suspects: BTreeSet<_> = groups.iter().filter(is_suspect).map(|group| &group.runbook).collect();
    let nodes = &selection.unusual(conn, suspects.into_iter()).await?;
    let candidates: HashMap<_, _> =
        nodes.iter().filter_map(|node| Some((node.conflicts_with.as_ref()?, &node.id))).collect();
    let (mut findings, mut not_ready) = (not_rehearsed(&all, groups), HashMap::new());
    findings.extend(version_skew(groups));
    for node @ NodeStatus { id, runbook: name, .. } in nodes {
        let stopped = stopped_run(conn, node).await?;
        let mut add = |kind, (message, hint)| {
            let (subject, node_id) = (node.name.clone(), Some(id.clone()));
            not_ready.insert(id.clone(), name.clone());
            findings.push(Finding { kind, is_warning: false, subject, node_id, message, hint });
        };
        stopped.into_iter().for_each(|found| add(FindingKind::NeedsDecision, found));
        if let Some(other) = node.conflicts_with.as_ref().or(candidates.get(id).copied()) {
            let hint = format!("Run `lastrites node forget` on whichever of {id} and {other} is not the host.");
            add(FindingKind::Conflict, (format!("{other} has the same instance id"), hint));
        }
        if node.is_disputed && !candidates.contains_key(id) {
            let hint = format!("Stop the agent on the copy, and run `lastrites node revive {id}`.");
            add(FindingKind::Conflict, ("another host has connected with its key".to_owned(), hint));
        }
        if let Some(since) = node.offline_since {
            let hint = format!(
                "Start its agent. If the host is gone, run `lastrites notice create {id} --action terminated`."
            );
            add(FindingKind::Offline, (format!("offline since {since}"), hint));
        }
        let Some((runbook, missing)) = runbooks.get(name) else {
            let hint = format!("Set the runbook again, or run `lastrites node set {id} --runbook NAME`.");
            add(
                FindingKind::NoRunbook,
                (format!("its runbook {name} has been deleted, so nobody maintains its steps"), hint),
            );
            continue;
        };
        let blocker = blockers.get(name).filter(|(_, holder)| holder != id && runbook.outline.max_parallel.is_some());
        if let Some((run, holder)) = blocker {
            let hint = format!("Finish it with `lastrites teardown {holder}`, or run `lastrites run cancel {run}`.");
            add(
                FindingKind::Blocked,
                (format!("the stopped teardown of {holder} holds a slot of runbook {name}"), hint),
            );
        }
        for secret in missing {
            let message = format!("runbook {name} needs the secret {secret}, which is not set");
            add(FindingKind::MissingSecret, (message, format!("Run `lastrites secret set {secret}`.")));
        }
        if let Some(LastRehearsal { run, ended_at, failure: Some(failure), .. }) = &node.rehearsal {
            let hint = format!("See `lastrites run logs {run}`, fix the cause, and run `lastrites rehearse {id}`.");
            add(FindingKind::RehearsalFailed, (format!("at {ended_at}, {failure}"), hint));
        }
        if let Some(message) = staleness(node, runbook, now) {
            add(FindingKind::RehearsalStale, (message, format!("Run `lastrites rehearse {id}`.")));
        }
    }
    Ok((findings, not_ready))
}

/// One warning for each runbook, because a fleet that is never rehearsed would otherwise have one for each node.
fn not_rehearsed(runbooks: &[CurrentVersion], groups: &[NodeGroup]) -> Vec<Finding> {
    let versions: HashMap<_, _> = runbooks.iter().map(|runbook| (&runbook.name, runbook.version)).collect();
    let mut counts = HashMap::<_, (u64, &NodeId)>::new();
    // Any other node has a finding of its own, or is drained.
    for group in groups.iter().filter(|group| group.can_be_rehearsed) {
        let Some(version) = versions.get(&group.runbook) else { continue };
        if group.rehearsed != Some((group.runbook.clone(), *version)) {
            counts.entry((&group.runbook, *version)).or_insert((0, &group.example)).0 += group.count;
        }
    }
    let finding = |((name, version), (count, example)): ((&RunbookName, u32), (u64, &NodeId))| Finding {
        kind: FindingKind::NotRehearsed,
        is_warning: true,
        subject: name.to_string(),
        node_id: None,
        message: format!("version {version} has not been rehearsed on {count} of its nodes"),
        hint: format!(
            "Rehearse them, as in `lastrites rehearse {example}`, or let the runbook's `rehearse_every` do it."
        ),
    };
    counts.into_iter().map(finding).collect()
}

/// One warning for each version.
fn version_skew(groups: &[NodeGroup]) -> impl Iterator<Item = Finding> {
    const OWN: &str = env!("CARGO_PKG_VERSION");
    let mut counts = HashMap::<_, u64>::new();
    // A node has no release until its first link.
    for group in groups.iter().filter(|group| ![OWN, ""].contains(&group.agent_release.as_str())) {
        *counts.entry(&group.agent_release).or_default() += group.count;
    }
    counts.into_iter().map(|(release, count)| Finding {
        kind: FindingKind::VersionSkew,
        is_warning: true,
        subject: release.clone(),
        node_id: None,
        message: format!("this is the agent of {count} of the nodes, and the controller is {OWN}"),
        hint: "`lastrites node list` shows them, and `lastrites node upgrade` installs the controller's agent."
            .to_owned(),
    })
}

fn missing_secrets<'r>(runbook: &'r CurrentVersion, set: &HashSet<SecretName>) -> Vec<&'r SecretName> {
    let mut needed: Vec<_> = runbook.outline.all_steps().flat_map(|step| &step.secrets).collect();
    needed.retain(|secret| !set.contains(*secret));
    needed.sort();
    needed.dedup();
    needed
}

/// The error and the hint of a teardown, a drain or a resume that has changed the node, and has stopped.
async fn stopped_run(conn: &mut Conn, node: &NodeStatus) -> Result<Option<(String, String)>> {
    let teardown = node.teardown.as_ref().filter(|_| node.state == NodeState::TearingDown);
    let drain = node.drain.as_ref().filter(|drain| drain.state != DrainState::Drained).map(|drain| &drain.run_id);
    let Some(id) = teardown.or(drain) else { return Ok(None) };
    let error = runs::view(conn, id).await?.and_then(|run| run.error);
    Ok(error.map(|error| (error.message, error.hint.unwrap_or_else(|| format!("See `lastrites run show {id}`.")))))
}

fn is_stale(runbook: &CurrentVersion, since: Time, now: Time) -> bool {
    let every = runbook.outline.rehearse_every_ms.map(Duration::from_millis);
    every.is_some_and(|every| now.since(since) > SHORTEST_STALENESS.max(every * 2))
}

fn staleness(node: &NodeStatus, runbook: &CurrentVersion, now: Time) -> Option<String> {
    let every = Duration::from_millis(runbook.outline.rehearse_every_ms?);
    let last = node.rehearsal.as_ref().map(|rehearsal| rehearsal.ended_at);
    (node.can_be_rehearsed && is_stale(runbook, last.unwrap_or(node.joined_at.max(runbook.set_at)), now)).then(|| {
        let since =
            last.map_or("it has never been rehearsed".to_owned(), |at| format!("it was last rehearsed at {at}"));
        format!("{since}, and `rehearse_every` is {}", format_duration(every))
    })
}
