//! What a judgement means where no gate acts on it, and only guards and hooks run anything.

use lastrites_model::api::{Node, Problem};
use serde::{Deserialize, Serialize};

use super::pairing::is_live;
use super::refusal::{Kind, Refusal, listed};
use super::{By, Judgement, Stop, stops};

const USE_THE_GATE: &str = "Run the same command through the gate, as in `lastrites terraform apply -- OPTIONS`, with \
    `--binary tofu` before the `--` for OpenTofu.";

/// The provider's `skip_nodes` and `tear_down_nodes`: ids of nodes, instances and hooks.
#[derive(Debug, Clone, Default)]
pub struct Waivers {
    pub skip: Vec<String>,
    pub tear_down: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    /// While there is one, no guard or hook may run.
    pub refusals: Vec<Problem>,
    /// What the apply does wrong whatever the guards do. Only an apply that has not begun can be kept from it.
    pub losses: Vec<Problem>,
    /// A loss is that of a guarded host, whose guard would act after it. Its owner counts on a plain apply,
    /// so such a plan must not even be saved.
    pub has_late_guard: bool,
    pub warnings: Vec<Problem>,
}

impl Judgement<'_> {
    pub fn without_gate(&self, waivers: &Waivers) -> Findings {
        let names =
            |ids: &[String], node: &Node| ids.iter().any(|id| id == node.id.as_str() || *id == node.instance_id);
        let is_skipped = |node: &Node| names(&waivers.skip, node);
        let mut findings = Findings::default();
        for Refusal { problem, kind, nodes, hook } in &self.refusals {
            let is_named = |ids: &[String]| hook.as_ref().is_some_and(|hook| ids.iter().any(|id| id == hook.as_str()));
            let is_waived =
                |node: &&Node| is_skipped(node) || (*kind != Kind::Group && names(&waivers.tear_down, node));
            if is_named(&waivers.skip)
                || is_named(&waivers.tear_down)
                || (!nodes.is_empty() && nodes.iter().all(is_waived))
            {
                continue;
            }
            let ids = hook.as_ref().map_or_else(|| ids(nodes), |hook| format!("[\"{hook}\"]"));
            let (list, hint) = match kind {
                Kind::GateOnly => continue,
                Kind::Configuration => (&mut findings.refusals, problem.hint.clone().unwrap_or_default()),
                Kind::Doubt => (
                    &mut findings.warnings,
                    format!(
                        "No guard is on it, so nothing is torn down. {USE_THE_GATE} It says how to confirm the node."
                    ),
                ),
                Kind::Undecided => (
                    &mut findings.refusals,
                    format!(
                        "If it should run, add to the provider block:\n  tear_down_nodes = {ids}\nIf not, add:\n  \
                         skip_nodes = {ids}"
                    ),
                ),
                Kind::Missing => (
                    &mut findings.refusals,
                    format!(
                        "Check the cloud provider's account and region. If the host is gone, this in the provider \
                         block runs the controller's steps alone, as `--if-unreachable skip` does under the gate:\n  \
                         if_unreachable = \"skip\"\nIf it stays, add:\n  skip_nodes = {ids}"
                    ),
                ),
                Kind::Group => (
                    &mut findings.losses,
                    format!(
                        "Run `lastrites teardown` on each that is to go, and `lastrites node forget` on any that is \
                         gone already. To go on while some are in service, add to the provider block:\n  skip_nodes = \
                         {ids}"
                    ),
                ),
            };
            list.push(problem.clone().hint(hint));
        }

        let mut lost = Vec::new();
        for row in self.rows.iter().filter(|row| row.by == By::Gate) {
            let Some(node) = row.node.filter(|node| is_live(node) && !is_skipped(node)) else { continue };
            match &row.hook {
                Some((id, _)) if waivers.skip.iter().any(|skipped| skipped == id.as_str()) => {}
                Some((id, _)) => findings.losses.push(
                    Problem::invalid(format!("{} would not run, though what it comes before goes", row.address)).hint(
                        format!("{USE_THE_GATE} To go without, add to the provider block:\n  skip_nodes = [\"{id}\"]"),
                    ),
                ),
                None if self.verdicts.vanished.contains(&node.id) => findings.warnings.push(
                    Problem::invalid(format!("{} was deleted with no teardown of {}", row.address, node.node_ref()))
                        .hint(format!(
                            "`lastrites teardown {} --if-unreachable skip --wait 0` runs the controller's steps.",
                            node.id
                        )),
                ),
                None => lost.push((&row.address, node)),
            }
        }
        // A guard that is skipped asks no controller, and so tells no node.
        let tells = |stop: &Stop<'_>| stop.guard.as_ref().is_some_and(|id| !waivers.skip.contains(&id.to_string()));
        let stops = self.stops.iter().filter(|stop| stop.must_be_told()).filter_map(|stop| Some((stop, stop.node?)));
        let untold =
            stops.filter(|(stop, node)| !tells(stop) || is_skipped(node)).map(|(it, node)| (&it.address, node));
        let accept = format!("To accept it, add to the provider block:\n  skip_nodes = {}", ids(&nodes_of(&lost)));
        findings.losses.extend(loss(
            &lost,
            "destroy or rebuild a host with no teardown, since no guard goes before it",
            &accept,
        ));
        let tell = "Or first run `lastrites node expect-stop ID` for each.";
        findings.losses.extend(loss(&untold.collect::<Vec<_>>(), stops::FAULT, tell));
        findings.has_late_guard = self.has_late_guard;

        let stopped: Vec<_> = self.stops.iter().filter_map(|stop| stop.node).collect();
        let stopped = (!stopped.is_empty()).then(|| format!("this plan stops the hosts of {}", listed(&stopped)));
        findings.warnings.extend(self.warnings.iter().cloned().chain(stopped).map(Problem::invalid));
        findings
    }
}

fn loss(hosts: &[(&String, &Node)], fault: &str, way_out: &str) -> Option<Problem> {
    let lines: String = hosts.iter().map(|(address, node)| format!("\n  {address}: {}", node.node_ref())).collect();
    let hint = format!("{USE_THE_GATE} {way_out}");
    (!hosts.is_empty()).then(|| Problem::invalid(format!("a plain apply would {fault}{lines}")).hint(hint))
}

fn nodes_of<'f>(hosts: &[(&String, &'f Node)]) -> Vec<&'f Node> {
    hosts.iter().map(|(_, node)| *node).collect()
}

/// As a list in HCL.
fn ids(nodes: &[&Node]) -> String {
    format!("{:?}", nodes.iter().map(|node| node.id.as_str()).collect::<Vec<_>>())
}
