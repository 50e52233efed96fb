//! Decides on each host that goes: which node it is, and who tears that down.

use std::collections::{BTreeMap, HashSet};

use lastrites_model::NodeId;
use lastrites_model::api::{Code, Node, Problem};

use super::identity::{Identity, flag};
use super::machines::Machines;
use super::pairing::{Pairing, Tie, is_live};
use super::refusal::{Kind, Refusal};
use super::vanished::Refresh;
use super::{By, Judgement, Replacement, Row, Rules};
use crate::hosts::{TYPES, is_bare_metal};
use crate::plan::{End, Entry, Manner};

const LIFECYCLE: &str = "lifecycle { create_before_destroy = true }";

/// A node whose host goes.
pub(super) struct Doomed<'f> {
    pub(super) node: &'f Node,
    pub(super) host: usize,
    pub(super) end: End,
    /// The guard that will tear it down. None if the gate must.
    pub(super) guard: Option<usize>,
}

pub(super) type DoomedNodes<'f> = BTreeMap<&'f NodeId, Doomed<'f>>;

#[derive(Default)]
pub(super) struct Decided<'f> {
    pub(super) nodes: DoomedNodes<'f>,
    /// Hosts about which there is a refusal.
    pub(super) refused: HashSet<usize>,
    /// Hosts that go while their nodes stay.
    pub(super) kept: HashSet<usize>,
}

pub(super) fn decide<'f>(pairing: &Pairing<'_, 'f>, rules: &Rules, judgement: &mut Judgement<'f>) -> Decided<'f> {
    let (mut decided, machines, refresh) = (Decided::default(), Machines::new(pairing), Refresh::new(pairing));
    for (at, Entry { object, end, .. }) in pairing.entries.iter().enumerate() {
        let tied: Vec<_> = pairing.ties_on(at).filter_map(|tie| tie.node).collect();
        let Some(end) = end.filter(|_| pairing.is_host(at) || !tied.is_empty()) else { continue };
        let mut row = Row::new(object.label(), None, Some(end.reason), By::Unknown);
        let identity =
            if is_bare_metal(object) { machines.identify(pairing, at, &tied) } else { pairing.identify(at, &tied) };
        if pairing.is_dismissed(at) || matches!(identity, Identity::Stays) {
            decided.kept.insert(at);
        }
        let if_tied = |kind| if tied.is_empty() { Kind::Doubt } else { kind };
        let refusal = match identity {
            Identity::Twin | Identity::Stays => continue,
            Identity::NoAgent if end.manner == Manner::Created => continue,
            Identity::NoAgent if pairing.fleet.is_partial && !pairing.is_dismissed(at) => {
                Some(Refusal::new(Kind::Doubt, out_of_sight(&row.address), []))
            }
            Identity::NoAgent if end.manner == Manner::Vanished => continue,
            Identity::NoAgent => {
                row.by = By::NoAgent;
                let refusal = Refusal::new(Kind::GateOnly, no_agent(&row.address), []);
                judgement.refusals.extend(rules.require_agent.then_some(refusal));
                None
            }
            Identity::Unknown(problem) => Some(Refusal::new(if_tied(Kind::Undecided), problem, tied.clone())),
            Identity::Is(node) => {
                row.node = Some(node);
                let doubt = match end.manner {
                    _ if !is_live(node) => None,
                    Manner::Vanished => refresh.doubt(at, node, rules).map(|(kind, problem)| (if_tied(kind), problem)),
                    Manner::PerhapsRebuilt if !pairing.is_said(at) => {
                        Some((if_tied(Kind::Undecided), perhaps_rebuilt(&row.address, node)))
                    }
                    Manner::Rebuilt | Manner::PerhapsRebuilt => None,
                    _ => protected(pairing, at, node).map(|problem| (if_tied(Kind::Configuration), problem)),
                };
                if doubt.is_none() {
                    let doomed = doom(pairing, at, node, end, rules, judgement);
                    row.by = if doomed.guard.is_some() { By::Guard } else { By::Gate };
                    row.host = object.id().map(|id| (object.resource_type.clone(), id));
                    decided.nodes.entry(&node.id).or_insert(doomed);
                }
                doubt.map(|(kind, problem)| Refusal::new(kind, problem, [node]))
            }
        };
        decided.refused.extend(refusal.is_some().then_some(at));
        judgement.refusals.extend(refusal);
        judgement.rows.push(row);
    }
    decided
}

fn doom<'f>(
    pairing: &Pairing<'_, 'f>,
    host: usize,
    node: &'f Node,
    end: End,
    rules: &Rules,
    judgement: &mut Judgement<'f>,
) -> Doomed<'f> {
    let own = || pairing.ties_on(host).filter(|tie| tie.node.is_some_and(|it| it.id == node.id));
    // Terraform orders only what depends on the host before it.
    let in_time = |guard: &usize| match end.manner {
        Manner::Vanished => pairing.goes(*guard),
        manner if manner.is_in_place() => pairing.goes_before_update(*guard, host),
        _ => pairing.goes(*guard) && pairing.depends(*guard, host),
    };
    let guard = own().filter(|tie| tie.is_guard).map(|tie| tie.at).find(in_time);
    let label = pairing.entries[host].object.label();
    if end.manner == Manner::CreatedThenDeleted && is_live(node) && !rules.before_replacement {
        judgement.refusals.extend(match guard.map(|guard| &pairing.entries[guard]) {
            None => Some(Refusal::new(Kind::GateOnly, not_up_yet(&label, node), [node])),
            Some(guard) if guard.object.deposed.is_some() || guard.manner() == Some(Manner::CreatedThenDeleted) => None,
            Some(guard) => Some(Refusal::new(Kind::Configuration, guard_goes_first(&label, guard, node), [node])),
        });
    }
    if end.manner == Manner::Vanished {
        judgement.verdicts.vanished.insert(node.id.clone());
    }
    let is_rebuilt = end.manner.is_in_place();
    let can_go_first = |tie: &&Tie<'_>| {
        let is_ordered = end.manner == Manner::DeletedThenCreated && guard.is_none() && pairing.depends(tie.at, host);
        pairing.may_be_replaced(tie.at) && (is_rebuilt || is_ordered)
    };
    judgement.to_replace.extend(own().filter(can_go_first).map(|tie| Replacement::of(pairing, tie, is_rebuilt)));
    if is_rebuilt {
        judgement.verdicts.rebuilt.insert(node.instance_id.clone());
        judgement.has_late_guard |= guard.is_none() && own().any(|tie| tie.is_guard && pairing.goes(tie.at));
    }
    Doomed { node, host, end, guard }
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

fn perhaps_rebuilt(host: &str, node: &Node) -> Problem {
    let message = format!(
        "the disk of {host}, which is {}, is rebuilt if its image changes, and that is not known until the apply",
        node.node_ref()
    );
    Problem::invalid(message).hint(format!(
        "Apply what the image comes from first, with -target. Or pass `{}` if it will change, and `{}` if not.",
        flag(host, node.id.as_str()),
        flag(host, "none")
    ))
}

fn protected(pairing: &Pairing<'_, '_>, host: usize, node: &Node) -> Option<Problem> {
    let object = pairing.hosts.contains_key(&host).then(|| &pairing.entries[host].object)?;
    let attributes = object.attributes();
    let condition = TYPES.protected_if.iter().find(|all| all.split(" and ").all(|one| attributes.meets(one)))?;
    let (label, node) = (object.label(), node.node_ref());
    let message = format!("{label} has {condition}, so it would refuse to go after {node} was torn down");
    Some(Problem::invalid(message).hint("Lift the protection, and apply that first."))
}

fn not_up_yet(host: &str, node: &Node) -> Problem {
    let message = format!(
        "{host} is replaced under create_before_destroy with no guard, so {} would be torn down before its \
         replacement is up",
        node.node_ref()
    );
    Problem::invalid(message)
        .hint("Pass --before-replacement to accept that, or first give the host a lastrites_guard.")
}

fn guard_goes_first(host: &str, guard: &Entry<'_>, node: &Node) -> Problem {
    let label = guard.object.label();
    let message = format!(
        "{host} has create_before_destroy and {label} does not, so {} would be torn down before its replacement \
         exists",
        node.node_ref()
    );
    Problem::invalid(message).hint(match guard.manner() {
        Some(Manner::Deleted) => format!("Keep {label} until the host is replaced, with this line:\n  {LIFECYCLE}"),
        _ => format!("Add this line to {}:\n  {LIFECYCLE}", guard.object.resource()),
    })
}
