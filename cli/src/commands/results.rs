//! A `teardown` or a `rehearse` of several nodes, with one result for each.

use lastrites_client::{BatchRequest, Client, Outcome, Target};
use lastrites_model::api::{Code, Problem, Run};
use lastrites_model::printable;
use serde::Serialize;

use super::Exit;
use crate::screen::{Screen, paint};
use crate::{live, words};

/// How to treat the nodes once they are found.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner {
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

/// One result for each target, in their order.
pub(super) async fn run_batch(
    client: &Client,
    screen: &Screen,
    order: BatchRequest,
    targets: Vec<Target>,
    Manner { missing_ok, detach }: Manner,
) -> Result<Vec<NodeResult>, Problem> {
    let excused = |problem: &Problem| missing_ok && problem.code == Code::UnknownNode;
    if targets.iter().any(|target| target.found.as_ref().is_err_and(excused)) {
        client.check_restore_confirmed().await?;
    }
    for Target { word, found } in &targets {
        match found {
            Ok(_) => {}
            Err(problem) if excused(problem) => {
                screen.warn(format_args!("{} is an unknown node, which --missing-ok allows", printable(word)));
            }
            Err(problem) => screen.error(problem),
        }
    }
    let nodes: Vec<_> = targets.iter().filter_map(|target| Some(&target.found.as_ref().ok()?.node)).collect();
    let followed = !detach && !order.is_dry_run();
    let mut outcomes = live::run_batch(client, screen, order, &nodes, detach).await?.into_iter();

    let result = |Target { word, found }| {
        let (name, outcome) = match found {
            Ok(found) => (found.node.name, outcomes.next().expect("each node has an outcome")),
            Err(problem) => (word.clone(), Outcome { run: None, error: Some(problem).filter(|it| !excused(it)) }),
        };
        NodeResult { node: word, name, exit_code: outcome.exit_code(), run: outcome.run, error: outcome.error }
    };
    let results: Vec<_> = targets.into_iter().map(result).collect();
    if results.len() > 1 {
        sum_up(screen, &results, if followed { "succeeded" } else { "accepted" });
    }
    Ok(results)
}

/// A failure must not be lost among the lines of a thousand successes.
fn sum_up(screen: &Screen, results: &[NodeResult], verb: &str) {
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
    screen.note(format_args!("{} {}", paint(line + ". Failed:").red().bold(), words::some_of(names)));
}

pub(super) fn exit_code(results: &[NodeResult]) -> u8 {
    results.iter().map(|result| result.exit_code).max().unwrap_or(0)
}

pub(super) fn conclude(screen: &Screen, results: &[NodeResult]) -> Exit {
    screen.document(results);
    Ok(exit_code(results))
}
