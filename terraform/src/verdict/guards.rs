//! Decides on each guard that goes: it tears its node down only if the plan takes its host too.

use std::collections::HashSet;

use lastrites_model::api::{Node, Problem, Reason};
use lastrites_model::runbook::IfUnreachable;
use lastrites_model::shell_word;

use super::pairing::{Pairing, Tie, is_live};
use super::refusal::{Kind, Refusal};
use super::teardowns::Decided;
use super::{By, Judgement, Row, Rules};
use crate::plan::{Change, Difference, Manner};
use crate::records::GUARD;
use crate::verdict_file::Verdict;

pub(super) fn decide<'f>(
    pairing: &Pairing<'_, 'f>,
    decided: &Decided<'f>,
    rules: &Rules,
    judgement: &mut Judgement<'f>,
) {
    let Decided { nodes: doomed, refused, .. } = decided;
    let guarded = guarded_afterwards(pairing);
    for tie in pairing.ties.iter().filter(|tie| tie.is_guard && pairing.goes(tie.at)) {
        if tie.hosts.is_empty() || !tie.hosts.iter().all(|host| refused.contains(host)) {
            decide_on(pairing, tie, decided, &guarded, rules, judgement);
        }
    }
    for tie in pairing.ties.iter().filter(|tie| tie.is_guard && tie.hosts.len() != 1 && !pairing.goes(tie.at)) {
        let Some(node) = tie.node.filter(|node| is_live(node) && !doomed.contains_key(&node.id)) else { continue };
        if tie.hosts.iter().any(|at| pairing.goes(*at) && !pairing.is_said(*at) && !refused.contains(at)) {
            let label = pairing.entries[tie.at].object.label();
            let problem = whose_host(pairing, tie, &format!("{label} stays while its host may go"), node);
            judgement.refusals.push(Refusal::new(Kind::Undecided, problem, [node]));
            judgement.rows.push(Row::new(label, Some(node), None, By::Unknown));
        }
    }
}

fn decide_on<'f>(
    pairing: &Pairing<'_, 'f>,
    tie: &Tie<'f>,
    Decided { nodes: doomed, kept, .. }: &Decided<'f>,
    guarded: &HashSet<String>,
    rules: &Rules,
    judgement: &mut Judgement<'f>,
) {
    let label = pairing.entries[tie.at].object.label();
    let host_stays = match tie.hosts.is_empty() {
        false => !tie.hosts.iter().any(|host| pairing.goes(*host) && !kept.contains(host)),
        // Wherever its host is, a plan that only makes the same guard again does not take it.
        true => !moves_on(pairing, tie) && !pairing.takes_any_other(),
    };
    let verdict = match tie.node.map(|node| (node, doomed.get(&node.id))) {
        None => Verdict::Spare,
        Some((_, Some(doomed))) => Verdict::Run(doomed.end.reason),
        Some((node, None)) if host_stays => {
            let words = [node.id.as_str(), &node.instance_id, &node.name];
            if is_live(node) && !words.into_iter().any(|word| guarded.contains(word)) {
                judgement.verdicts.unguarded.insert(node.id.clone());
            }
            judgement.rows.push(Row::new(label, Some(node), None, By::Spared));
            Verdict::Spare
        }
        // As after an apply that took the host and left the guard. Its Delete finds nothing to do.
        Some((node, None)) if !is_live(node) => Verdict::Run(Reason::Unknown),
        Some((node, None)) => match reason_of_loss(pairing, tie).filter(|_| !node.connected) {
            Some(reason) if rules.if_unreachable == Some(IfUnreachable::Skip) => {
                judgement.verdicts.vanished.insert(node.id.clone());
                judgement.rows.push(Row::new(label, Some(node), Some(reason), By::Guard));
                Verdict::Run(reason)
            }
            lost => {
                judgement.refusals.push(match lost {
                    Some(_) => Refusal::new(Kind::Missing, missing(&label, node), [node]),
                    None => {
                        Refusal::new(Kind::Undecided, whose_host(pairing, tie, &format!("{label} goes"), node), [node])
                    }
                });
                return judgement.rows.push(Row::new(label, Some(node), None, By::Unknown));
            }
        },
    };
    judgement.verdicts.verdicts.insert(tie.record.id.to_string(), verdict);
}

/// The words for the nodes that have a guard once the plan is applied.
fn guarded_afterwards(pairing: &Pairing<'_, '_>) -> HashSet<String> {
    let stays = |tie: &&Tie<'_>| {
        let entry = &pairing.entries[tie.at];
        // One whose `node` is unknown is taken to come out the same, as its host stays.
        entry.change.as_ref().is_none_or(|change| match entry.manner() {
            None => !change.has("forget"),
            Some(manner) => manner != Manner::Deleted && change.difference("node") != Difference::Sure,
        })
    };
    let staying = pairing.ties.iter().filter(|tie| tie.is_guard).filter(stays);
    let new = pairing.plan.created.iter().filter(|(object, _)| object.resource_type == GUARD);
    let new = new.filter_map(|(object, _)| object.attributes().text("node"));
    staying.filter_map(|tie| Some(tie.node?.id.to_string())).chain(new).collect()
}

/// For a guard that seems to have outlived its host: it was made from some resource, none has its
/// node's id any more, and it is not made again for the same node.
fn reason_of_loss(pairing: &Pairing<'_, '_>, tie: &Tie<'_>) -> Option<Reason> {
    let entry = &pairing.entries[tie.at];
    let is_managed = |resource: &String| {
        let own: Vec<_> = resource.rsplit('.').take(4).collect();
        let is_data = own.get(2) == Some(&"data") && own.get(3) != Some(&"module");
        !is_data && own.get(1).is_some_and(|resource_type| !resource_type.starts_with("lastrites_"))
    };
    let is_lost = tie.hosts.is_empty() && moves_on(pairing, tie) && entry.object.depends_on.iter().any(is_managed);
    entry.end.filter(|_| is_lost).map(|end| end.reason)
}

/// Whether it is deleted, or made again for what may be another host.
fn moves_on(pairing: &Pairing<'_, '_>, tie: &Tie<'_>) -> bool {
    let differs = |change: &Change<'_>| {
        ["node", "host_resource_id"].into_iter().any(|name| change.difference(name) != Difference::None)
    };
    pairing.entries[tie.at].change.as_ref().is_some_and(differs)
}

fn missing(guard: &str, node: &Node) -> Problem {
    let message = format!(
        "{guard} goes, its node {} is offline, and the state no longer has its host, which may have gone with no \
         teardown",
        node.node_ref()
    );
    Problem::invalid(message)
        .hint("If the host is gone, pass `--if-unreachable skip`, which runs the controller's steps alone.")
}

fn whose_host(pairing: &Pairing<'_, '_>, tie: &Tie<'_>, what: &str, node: &Node) -> Problem {
    let labels: Vec<_> = tie.hosts.iter().take(5).map(|at| pairing.entries[*at].object.label()).collect();
    let why = match labels.is_empty() {
        true => "none that the guard depends on has its id. The host may be elsewhere, or have gone with no teardown"
            .to_owned(),
        false => format!("it may be any of {}", labels.join(", ")),
    };
    let message =
        format!("{what}, and the plan does not show which resource is the host of {}: {why}", node.node_ref());
    let likely = pairing.without_attachments(&pairing.hosts_with(&node.instance_id));
    let hint = match likely.first().map(|at| &pairing.entries[*at].object).filter(|_| labels.is_empty()) {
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
