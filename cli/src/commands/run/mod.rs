//! `lastrites run`: starts a task, and inspects or cancels any run.

mod logs;

use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use console::Style;
use lastrites_client::{BatchRequest, Client, NodeIdentifier};
use lastrites_model::api::{Code, Key, Problem, Run, RunState, StepState, Wait};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{RunId, printable};

use self::logs::logs;
use super::run_flags::RunFlags;
use super::{Exit, client};
use crate::live;
use crate::screen::Screen;
use crate::table::{Cell, cell, fields, table};
use crate::values::{self, Pair};
use crate::{format, signals};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a runbook on a node, which stays in service.
    ///
    /// Prints the output of the steps, and waits for the result. The exit codes are the same as for `lastrites
    /// teardown`.
    ///
    /// With --json: a Run, also if the run failed.
    Start(Start),
    /// List teardowns, tasks, drains and resumes, newest first.
    ///
    /// With --json: an array of Run.
    List {
        /// Only runs of this node: a node id, an instance id or a name
        #[arg(long)]
        node: Option<NodeIdentifier>,
        /// The maximum number of runs to list
        #[arg(long, value_name = "N", default_value = "50")]
        limit: NonZeroUsize,
    },
    /// Show a run and its steps, including what a step is waiting for.
    ///
    /// With --json: a Run.
    ///
    /// Exits 0 even if the run failed.
    Show {
        /// A run id, from `run list`
        run: RunId,
    },
    /// Print the output of a run's steps.
    ///
    /// With --json: an array of {step, attempt, output}. `output` keeps its control characters.
    ///
    /// Exits 0 even if the run failed.
    Logs {
        /// A run id, from `run list`
        #[arg(required_unless_present = "node")]
        run: Option<RunId>,
        /// Print the newest run of this node: a node id, an instance id or a name
        #[arg(long, conflicts_with = "run")]
        node: Option<NodeIdentifier>,
        /// Keep printing until the run has ended
        #[arg(long, short)]
        follow: bool,
    },
    /// Cancel a run, and wait until its running step has stopped.
    ///
    /// With --json: a Run.
    ///
    /// Exits 0 however the run ended.
    Cancel {
        /// A run id, from `run list`
        run: RunId,
    },
}

#[derive(Args)]
pub(crate) struct Start {
    /// A node id, an instance id or a name
    node: NodeIdentifier,
    /// The runbook to run
    #[arg(long, value_name = "NAME")]
    runbook: RunbookName,
    /// A var for this run only. It overrides the node's and the runbook's. Can be repeated
    #[arg(long = "var", value_name = "K=V", value_parser = values::pair)]
    vars: Vec<Pair>,
    /// An idempotency key: on one node, the same key means the same run [default: a new run].
    ///
    /// Reusing a key with another runbook or other vars is refused. --resume needs this flag.
    #[arg(long)]
    key: Option<Key>,
    #[command(flatten)]
    flags: RunFlags,
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        let client = &client(screen)?;
        match self {
            Self::Start(start) => return start.execute(client, screen).await,
            Self::List { node, limit } => list(client, screen, node, limit.get()).await?,
            Self::Show { run } => {
                let run = client.run(&run).await?;
                screen.result(&run, || describe(&run));
            }
            Self::Logs { run: Some(run), follow, .. } => logs(client, screen, run, follow).await?,
            Self::Logs { node: Some(node), follow, .. } => {
                logs(client, screen, newest_run(client, &node).await?, follow).await?
            }
            Self::Logs { .. } => return Err(Problem::invalid("give a run id, or --node")),
            Self::Cancel { run } => cancel(client, screen, &run).await?,
        }
        Ok(0)
    }
}

impl Start {
    async fn execute(self, client: &Client, screen: &Screen) -> Exit {
        let vars = values::by_key("var", self.vars)?;
        let request = BatchRequest::task(self.runbook, self.key, vars, self.flags.options())?;
        let node = client.resolve(&self.node).await?.node;
        let outcome = live::run_batch(client, screen, request, &[&node], self.flags.detach).await?.remove(0);
        match (&outcome.run, &outcome.error) {
            (Some(run), None) => screen.document(run),
            (Some(run), Some(_)) if run.exit_code.is_some() => screen.document(run),
            (_, error) => error.iter().for_each(|problem| _ = screen.error_document(problem)),
        }
        Ok(outcome.exit_code())
    }
}

async fn newest_run(client: &Client, identifier: &NodeIdentifier) -> Result<RunId, Problem> {
    let id = client.id_of(identifier).await?;
    let none = || Problem::new(Code::NotFound, format!("{id} has no run")).hint("`lastrites run list` shows the runs.");
    Ok(client.runs(Some(&id), 1).await?.pop().ok_or_else(none)?.id)
}

async fn list(client: &Client, screen: &Screen, node: Option<NodeIdentifier>, limit: usize) -> Result<(), Problem> {
    let node = match node {
        Some(identifier) => Some(client.id_of(&identifier).await?),
        None => None,
    };
    let mut runs = client.runs(node.as_ref(), limit.saturating_add(1)).await?;
    let is_truncated = runs.len() > limit;
    runs.truncate(limit);
    let row = |run: &Run| {
        let took = run.ended_at.map(|end| format::duration(end.since(run.created_at))).unwrap_or_default();
        let Run { id, kind, node_name, runbook, created_at, .. } = run;
        [cell(id), cell(kind), cell(node_name), cell(runbook), state_cell(run.state), cell(created_at), cell(took)]
    };
    screen.result(&runs, || table(["ID", "KIND", "NODE", "RUNBOOK", "STATE", "STARTED", "TOOK"], runs.iter().map(row)));
    if runs.is_empty() {
        screen.note("No runs yet.");
    } else if is_truncated {
        screen.note(format_args!("These are the newest {limit}. Raise --limit for more."));
    }
    Ok(())
}

fn describe(run: &Run) -> String {
    let always = [
        ("id", cell(&run.id)),
        ("kind", cell(run.kind)),
        ("node", cell(format!("{} ({})", run.node_name, run.node_id))),
        ("runbook", cell(format!("{}, version {}", run.runbook, run.runbook_version))),
        ("reason", cell(run.reason)),
        ("started", cell(format!("{} by {}", run.created_at, run.requested_by))),
        ("state", state_cell(run.state)),
    ];
    let optional = [
        ("key", run.key.as_ref().map(cell)),
        ("waiting for", run.waiting_for.as_ref().map(cell)),
        ("ended", run.ended_at.map(cell)),
        ("exit code", run.exit_code.map(cell)),
        ("url", run.url.as_ref().map(cell)),
    ];
    let optional = optional.into_iter().filter_map(|(label, value)| Some((label, value?)));
    let steps = run.steps.iter().map(|step| {
        let style = match step.state {
            StepState::Succeeded => Style::new().green(),
            StepState::Pending | StepState::Running | StepState::Unrecognized(_) => Style::new(),
            StepState::Assumed | StepState::Skipped | StepState::Tolerated => Style::new().yellow(),
            StepState::Failed | StepState::Cancelled | StepState::Missed | StepState::Unknown => Style::new().red(),
        };
        [
            cell(&step.name),
            cell(step.on.as_str()),
            Cell::styled(step.state, style),
            cell(step.attempts),
            cell(format::time_taken(step).unwrap_or_default()),
            cell(step.waiting.as_ref().map(describe_wait).unwrap_or_default()),
            cell(step.detail.as_deref().unwrap_or_default()),
        ]
    });
    let mut text = fields(always.into_iter().chain(optional));
    text += "\n";
    text += &table(["STEP", "ON", "STATE", "ATTEMPTS", "TOOK", "WAITING FOR", "DETAIL"], steps);
    if let Some(problem) = &run.error {
        text.extend(problem.to_string().lines().map(|line| format!("\n{}", printable(line))));
    }
    text
}

fn describe_wait(Wait { kind, until }: &Wait) -> String {
    until.map_or_else(|| kind.to_string(), |until| format!("{kind} (until {until})"))
}

fn state_cell(state: RunState) -> Cell {
    let style = match state {
        RunState::Succeeded => Style::new().green(),
        RunState::Queued | RunState::Waiting | RunState::Running => Style::new().cyan(),
        RunState::Interrupted | RunState::Unrecognized(_) => Style::new().yellow(),
        RunState::Failed | RunState::Cancelled | RunState::Unreachable | RunState::Missed | RunState::Unknown => {
            Style::new().red()
        }
    };
    Cell::styled(state, style)
}

async fn cancel(client: &Client, screen: &Screen, id: &RunId) -> Result<(), Problem> {
    let mut run = client.cancel_run(id).await?;
    if run.exit_code.is_none() {
        let unconfirmed = |problem: Problem| {
            let message = format!("{}; the run was cancelled, but may not have stopped yet", problem.message);
            Problem { message, ..problem }.hint(format!("See `lastrites run show {id}`."))
        };
        let stop = signals::stop()?;
        screen.note(format_args!("Waiting for the step on {} to stop.", printable(&run.node_name)));
        run = tokio::select! {
            ended = client.wait_for_run(id) => ended.map_err(unconfirmed)?,
            signal = stop => return Err(unconfirmed(signal)),
        };
    }
    screen.result(&run, || status_line(&run));
    Ok(())
}

fn status_line(run: &Run) -> String {
    let what = format!("The {} {} of {}", run.kind, run.id, printable(&run.node_name));
    match run.exit_code {
        Some(code) => format!("{what} has ended: {} (exit {code}).", run.state),
        None => format!("{what} is still {}.", run.state),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn show_prints_what_each_step_waits_for_and_unrecognized_values_as_received() {
        let step = |name, state, waiting| {
            json!({
                "name": name, "on": "node", "state": state, "attempts": 1, "waiting": waiting,
            })
        };
        let steps = [
            step("drain", "pending", json!({ "kind": "retry", "until": "2030-01-01T00:00:09Z" })),
            step("stop", "deferred", json!({ "kind": "approval" })),
        ];
        let run = json!({
            "id": "run-0000000000000001", "kind": "snapshot", "node_id": "node-0000000000000001", "node_name": "web-1",
            "runbook": "web", "runbook_version": 1, "reason": "scale-in", "state": "paused", "steps": steps,
            "requested_by": "admin", "created_at": "2030-01-01T00:00:00Z",
        });
        let text = describe(&serde_json::from_value(run).unwrap());
        let has_line = |parts: &[&str]| text.lines().any(|line| parts.iter().all(|part| line.contains(part)));
        assert!(has_line(&["drain", "retry", "2030-01-01T00:00:09"]), "{text}");
        assert!(has_line(&["stop", "deferred", "approval"]), "{text}");
        assert!(["snapshot", "scale-in", "paused"].iter().all(|value| text.contains(value)), "{text}");
    }
}
