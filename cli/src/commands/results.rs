//! Starts a run on each of several nodes, and reports one result for each node.

use lastrites_client::{BatchRequest, Client, Outcome, Target};
use lastrites_model::api::{Problem, Run};
use lastrites_model::printable;
use serde::Serialize;

use super::Exit;
use crate::screen::{Screen, paint};
use crate::{format, live};

#[derive(Clone, Copy, Default)]
pub(super) struct BatchOptions {
    pub(super) missing_ok: bool,
    pub(super) detach: bool,
}

#[derive(Serialize)]
pub(super) struct NodeResult {
    node: String,
    exit_code: u8,
    run: Option<Run>,
    error: Option<Problem>,
    #[serde(skip)]
    name: String,
}

impl NodeResult {
    /// The result for a node on which there is nothing to run.
    pub(super) fn without_run(Target { identifier, .. }: Target) -> Self {
        Self { name: identifier.clone(), node: identifier, exit_code: 0, run: None, error: None }
    }

    pub(super) fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }
}

/// Returns one result for each target, in order.
pub(super) async fn run_batch(
    client: &Client,
    screen: &Screen,
    request: BatchRequest,
    targets: Vec<Target>,
    BatchOptions { missing_ok, detach }: BatchOptions,
) -> Result<Vec<NodeResult>, Problem> {
    if missing_ok {
        client.check_missing_ok(&targets).await?;
    }
    for target in &targets {
        match target.unresolved_outcome(missing_ok) {
            None => {}
            Some(Outcome { error: Some(problem), .. }) => screen.error(&problem),
            Some(Outcome { error: None, .. }) => {
                let identifier = printable(&target.identifier);
                screen.warn(format_args!("{identifier} is an unknown node, which --missing-ok allows"));
            }
        }
    }
    let nodes: Vec<_> = targets.iter().filter_map(|target| Some(&target.found.as_ref().ok()?.node)).collect();
    let followed = !detach && !request.is_dry_run();
    let mut outcomes = live::run_batch(client, screen, request, &nodes, detach).await?.into_iter();

    let result = |target: Target| {
        let outcome = target.unresolved_outcome(missing_ok);
        let outcome = outcome.or_else(|| outcomes.next()).expect("each node has an outcome");
        let name = target.found.map_or_else(|_| target.identifier.clone(), |found| found.node.name);
        let (node, exit_code) = (target.identifier, outcome.exit_code());
        NodeResult { node, name, exit_code, run: outcome.run, error: outcome.error }
    };
    let results: Vec<_> = targets.into_iter().map(result).collect();
    if results.len() > 1 {
        print_summary(screen, &results, if followed { "succeeded" } else { "accepted" });
    }
    Ok(results)
}

/// Names the failed nodes at the end, so that a failure is not lost among many successes.
fn print_summary(screen: &Screen, results: &[NodeResult], verb: &str) {
    let failed: Vec<_> = results.iter().filter(|result| result.exit_code != 0).collect();
    let missing = results.iter().filter(|result| result.exit_code == 0 && result.run.is_none()).count();
    let mut line = format!("{} of {} nodes {verb}", results.len() - failed.len() - missing, results.len());
    if missing > 0 {
        line += &format!(", {missing} unknown");
    }
    if failed.is_empty() {
        return screen.note(paint(line + ".").green().bold());
    }
    let names = failed.iter().map(|result| format!("{} (exit {})", printable(&result.name), result.exit_code));
    screen.note(format_args!("{} {}", paint(line + ". Failed:").red().bold(), format::short_list(names)));
}

pub(super) fn exit_code(results: &[NodeResult]) -> u8 {
    results.iter().map(|result| result.exit_code).max().unwrap_or(0)
}

pub(super) fn print_json(screen: &Screen, results: &[NodeResult]) -> Exit {
    screen.document(results);
    Ok(exit_code(results))
}
