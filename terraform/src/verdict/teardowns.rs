//! Decides on each host that goes, and then on each guard that does.

use std::collections::{BTreeMap, HashSet};

use lastrites_model::api::{Code, Node, Problem, Reason};
use lastrites_model::{NodeId, shell_word};

use super::identity::{Identity, flag};
use super::machines::Machines;
use super::pairing::{Pairing, Tie, is_live};
use super::{By, Judgement, Row, Rules};
use crate::groups::grouped;
use crate::hosts::is_bare_metal;
use crate::plan::{End, Entry, Manner};
use crate::verdict_file::Verdict;

/// A node whose host goes.
pub(super) struct Doomed<'p, 'f> {
    pub(super) node: &'f Node,
    pub(super) host: usize,
    pub(super) end: End<'p>,
    /// The guard that will tear it down. None if the gate must.
    pub(super) guard: Option<usize>,
}

pub(super) type DoomedNodes<'p, 'f> = BTreeMap<&'f NodeId, Doomed<'p, 'f>>;

pub(super) fn decide<'p, 'f>(
    pairing: &Pairing<'p, 'f>,
    rules: &Rules,
    judgement: &mut Judgement<'f>,
) -> DoomedNodes<'p, 'f> {
    let sure = pairing.ties.iter().filter(|tie| tie.hosts.len() == 1);
    let ties_of = grouped(sure.map(|tie| (tie.hosts[0], tie)));
    let (mut doomed, mut refused, mut kept) = (DoomedNodes::new(), HashSet::new(), HashSet::new());
    let machines = Machines::new(pairing);
    for (at, Entry { object, end }) in pairing.entries.iter().enumerate() {
        let ties = ties_of.get(&at).map(Vec::as_slice).unwrap_or_default();
        let Some(end) = end.filter(|_| pairing.is_host(at) || !ties.is_empty()) else { continue };
        let tied: Vec<_> = ties.iter().filter_map(|tie| tie.node).collect();
        let mut row = Row::new(object.label(), None, Some(end.reason), By::Unknown);
        let identity =
            if is_bare_metal(object) { machines.identify(pairing, at, &tied) } else { pairing.identify(at, &tied) };
        if pairing.is_dismissed(at) || matches!(identity, Identity::Stays) {
            kept.insert(at);
        }
        match identity {
            Identity::Twin | Identity::Stays => continue,
            Identity::NoAgent if matches!(end.manner, Manner::Created) => continue,
            Identity::NoAgent if pairing.fleet.is_partial && !pairing.is_dismissed(at) => {
                refused.insert(at);
                judgement.refusals.push(out_of_sight(&row.address));
            }
            Identity::NoAgent if matches!(end.manner, Manner::Vanished) => continue,
            Identity::NoAgent => {
                row.by = By::NoAgent;
                judgement.refusals.extend(rules.require_agent.then(|| no_agent(&row.address)));
            }
            Identity::Unknown(problem) => {
                refused.insert(at);
                judgement.refusals.push(problem);
            }
            Identity::Is(node) if end.manner == Manner::Vanished && node.connected && is_live(node) => {
                row.node = Some(node);
                refused.insert(at);
                judgement.refusals.push(lives_on(&row.address, node));
            }
            Identity::Is(node) => {
                let guards = ties.iter().filter(|tie| tie.is_guard && tie.node.is_some_and(|it| it.id == node.id));
                // Terraform orders only what depends on the host before it.
                let in_time = |guard: &usize| end.manner == Manner::Vanished || pairing.depends(*guard, at);
                let guard = guards.map(|tie| tie.at).filter(|guard| pairing.goes(*guard)).find(in_time);
                let too_early = end.manner == Manner::CreatedThenDeleted && is_live(node) && !rules.before_replacement;
                judgement.refusals.extend((guard.is_none() && too_early).then(|| not_up_yet(&row.address, node)));
                (row.node, row.by) = (Some(node), if guard.is_some() { By::Guard } else { By::Gate });
                row.host = object.id().map(|id| (object.resource_type.clone(), id));
                doomed.entry(&node.id).or_insert(Doomed { node, host: at, end, guard });
            }
        }
        judgement.rows.push(row);
    }
    for tie in pairing.ties.iter().filter(|tie| tie.is_guard && pairing.goes(tie.at)) {
        if !tie.hosts.iter().all(|host| refused.contains(host)) || tie.hosts.is_empty() {
            decide_on_guard(pairing, tie, &doomed, &kept, judgement);
        }
    }
    for tie in pairing.ties.iter().filter(|tie| tie.is_guard && tie.hosts.len() != 1 && !pairing.goes(tie.at)) {
        let Some(node) = tie.node.filter(|node| is_live(node) && !doomed.contains_key(&node.id)) else { continue };
        let sources = pairing.with_id(&node.instance_id).iter().filter(|at| pairing.depends(tie.at, **at));
        if sources.chain(&tie.hosts).any(|at| pairing.goes(*at) && !pairing.is_said(*at) && !refused.contains(at)) {
            let label = pairing.entries[tie.at].object.label();
            judgement.refusals.push(whose_host(pairing, tie, &format!("{label} stays while its host may go"), node));
            judgement.rows.push(Row::new(label, Some(node), None, By::Unknown));
        }
    }
    doomed
}

/// `kept` are the hosts that go while their nodes stay.
fn decide_on_guard<'f>(
    pairing: &Pairing<'_, 'f>,
    tie: &Tie<'f>,
    doomed: &DoomedNodes<'_, 'f>,
    kept: &HashSet<usize>,
    judgement: &mut Judgement<'f>,
) {
    let label = pairing.entries[tie.at].object.label();
    let host_stays = !tie.hosts.is_empty() && !tie.hosts.iter().any(|host| pairing.goes(*host) && !kept.contains(host));
    let verdict = match tie.node.map(|node| (node, doomed.get(&node.id))) {
        None => Verdict::Spare,
        Some((_, Some(doomed))) => Verdict::Run(doomed.end.reason),
        Some((node, None)) if host_stays => {
            judgement.rows.push(Row::new(label, Some(node), None, By::Spared));
            Verdict::Spare
        }
        // As after an apply that took the host and left the guard. Its Delete finds nothing to do.
        Some((node, None)) if !is_live(node) => Verdict::Run(Reason::Unknown),
        Some((node, None)) => {
            judgement.refusals.push(whose_host(pairing, tie, &format!("{label} goes"), node));
            return judgement.rows.push(Row::new(label, Some(node), None, By::Unknown));
        }
    };
    judgement.verdicts.insert(tie.record.id.to_string(), verdict);
}

fn no_agent(host: &str) -> Problem {
    Problem::new(Code::UnknownNode, format!("{host} goes, and no node is it, which --require-agent does not allow"))
        .hint("Compare its instance id with `lastrites node list`, or leave out --require-agent.")
}

fn out_of_sight(host: &str) -> Problem {
    Problem::invalid(format!(
        "cannot tell whether {host} is a node, since the API key sees only some nodes, or a restore is unconfirmed"
    ))
    .hint(format!(
        "Use a key whose selector covers it, or run `lastrites confirm-restore`. If it has no agent, pass `{}`.",
        flag(host, "none")
    ))
}

/// Credentials for the wrong account or region make every host look deleted.
fn lives_on(host: &str, node: &Node) -> Problem {
    Problem::invalid(format!("Terraform found {host} deleted, but its node {} is connected", node.subject())).hint(
        format!(
            "Check the cloud provider's account and region. A host that has just died shows as connected for under a \
         minute. If the node is to go all the same, run `lastrites teardown {}` first.",
            node.id
        ),
    )
}

fn not_up_yet(host: &str, node: &Node) -> Problem {
    let message = format!(
        "{host} is replaced under create_before_destroy with no guard, so {} would be torn down before its \
         replacement is up",
        node.subject()
    );
    Problem::invalid(message)
        .hint("Pass --before-replacement to accept that, or first give the host a lastrites_guard.")
}

fn whose_host(pairing: &Pairing<'_, '_>, tie: &Tie<'_>, what: &str, node: &Node) -> Problem {
    let labels: Vec<_> = tie.hosts.iter().take(5).map(|at| pairing.entries[*at].object.label()).collect();
    let why = match labels.is_empty() {
        true => "no resource of a known host type has its id".to_owned(),
        false => format!("it may be any of {}", labels.join(", ")),
    };
    let message = format!("{what}, and the gate cannot tell which resource is the host of {}: {why}", node.subject());
    // An attachment may have that id too, so it is only offered.
    let likely = pairing.with_id(&node.instance_id).iter().map(|at| &pairing.entries[*at].object);
    let hint = match likely.min_by_key(|object| object.depends_on.len()).filter(|_| labels.is_empty()) {
        Some(object) => format!(
            "If it is {}, pass `--host-type {}=id`, or `--match {}`.",
            object.label(),
            object.resource_type,
            shell_word(&format!("{}={}", object.label(), node.id))
        ),
        None => format!(
            "Pass `--host-type TYPE=ATTRIBUTE` for the host's type and the attribute with its instance id, or name \
             the host with `--match ADDRESS={0}`. If the host is gone already, run `lastrites teardown {0}` first.",
            node.id
        ),
    };
    Problem::invalid(message).hint(hint)
}
