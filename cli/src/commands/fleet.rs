//! What `teardown` and `rehearse` share: naming nodes, and one result for each.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;
use lastrites_client::{Client, NodeWord, Order, Outcome, Purpose, Selection, Selector, Target};
use lastrites_model::api::{Code, Node, Problem, Run};
use lastrites_model::{printable, shell_word};
use serde::Serialize;

use super::Exit;
use crate::screen::{Screen, paint};
use crate::{live, values, words};

#[derive(Args, Default)]
#[group(required = true, multiple = false)]
pub(super) struct Nodes {
    /// A node id, an instance id or a name. Names come round again, so scripts should use ids
    #[arg(value_name = "NODE")]
    pub(super) words: Vec<NodeWord>,
    /// The nodes that have all of these labels. Repeat it, or put commas between them
    #[arg(long = "selector", value_name = "K=V")]
    pub(super) selectors: Vec<Selector>,
}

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

impl Nodes {
    /// Settles which nodes are meant, before anything is started. Empty only under `missing_ok`.
    pub(super) async fn find(
        &self,
        client: &Client,
        screen: &Screen,
        purpose: Purpose,
        wait: Option<Duration>,
        missing_ok: bool,
    ) -> Result<Vec<Target>, Problem> {
        let Some(selector) = values::all_of(&self.selectors)? else {
            return client.resolve_all(&self.words, wait).await;
        };
        let selection = client.select(&selector, purpose).await?;
        show(screen, &selector, &selection);
        if selection.nodes.is_empty() {
            let message = format!("no node matches {}", printable(&selector.to_string()));
            if !missing_ok {
                let list = format!("lastrites node list --selector {}", shell_word(&selector.to_string()));
                let left_out = !selection.left_torn_down.is_empty();
                return Err(match left_out {
                    true => {
                        Problem::new(Code::UnknownNode, message + ", but those left out").hint(format!("See `{list}`."))
                    }
                    false => {
                        Problem::new(Code::UnknownNode, message).hint("`lastrites node list` shows each node's labels.")
                    }
                });
            }
            screen.warn(message + ", which --missing-ok allows");
        }
        Ok(selection.nodes.into_iter().map(Target::from).collect())
    }
}

fn show(screen: &Screen, selector: &Selector, Selection { nodes, left_torn_down }: &Selection) {
    if !nodes.is_empty() {
        let mut text = format!("{} matches {}:", printable(&selector.to_string()), words::count(nodes.len(), "node"));
        for node in nodes.iter().take(words::NAMED_AT_MOST) {
            text += &format!("\n  {}  {}", words::node(node), condition(node));
        }
        let mut rest = BTreeMap::<_, usize>::new();
        nodes.iter().skip(words::NAMED_AT_MOST).for_each(|node| *rest.entry(condition(node)).or_default() += 1);
        text.extend(rest.iter().map(|(condition, count)| format!("\n  and {count} more  {condition}")));
        screen.note(text);
    }
    if !left_torn_down.is_empty() {
        let (count, names) =
            (words::count(left_torn_down.len(), "node"), words::some_of(left_torn_down.iter().map(words::node)));
        screen.warn(format_args!("leaving out {count} torn down: {names}"));
    }
}

fn condition(node: &Node) -> String {
    format!("{}, {}", node.state, if node.connected { "connected" } else { "not connected" })
}

/// One result for each target, in their order.
pub(super) async fn carry_out(
    client: &Client,
    screen: &Screen,
    order: Order,
    targets: Vec<Target>,
    Manner { missing_ok, detach }: Manner,
) -> Result<Vec<NodeResult>, Problem> {
    let excused = |problem: &Problem| missing_ok && problem.code == Code::UnknownNode;
    if targets.iter().any(|target| target.found.as_ref().is_err_and(excused)) {
        client.check_knows_all().await?;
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
    let mut outcomes = live::carry_out(client, screen, order, &nodes, detach).await?.into_iter();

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
