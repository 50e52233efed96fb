//! `lastrites run`: starting a task, and looking at any run.

mod logs;

use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use console::Style;
use lastrites_client::{BatchRequest, Client, NodeIdentifier};
use lastrites_model::api::{Key, Problem, Run, RunState, StepState, TaskRequest};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{RunId, check_vars, printable};

use self::logs::logs;
use super::run_flags::RunFlags;
use super::{Exit, client};
use crate::live;
use crate::screen::Screen;
use crate::table::{Cell, cell, fields, table};
use crate::values::{self, Pair};
use crate::{signals, words};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a runbook on a node, which stays in service
    Start(Start),
    /// List teardowns and tasks, newest first
    List {
        /// Only this node's
        #[arg(long)]
        node: Option<NodeIdentifier>,
        /// The most to list
        #[arg(long, value_name = "N", default_value = "50")]
        limit: NonZeroUsize,
    },
    /// Show a run and its steps
    Show { run: RunId },
    /// Print what a run's steps wrote
    Logs {
        run: RunId,
        /// Go on until the run is over
        #[arg(long, short)]
        follow: bool,
    },
    /// Stop a run and its running step, and wait until it has stopped
    Cancel { run: RunId },
}

#[derive(Args)]
pub(crate) struct Start {
    /// A node id, an instance id or a name
    node: NodeIdentifier,
    /// The runbook to run
    #[arg(long, value_name = "NAME")]
    runbook: RunbookName,
    /// A var for this run alone, over the node's and the runbook's. May repeat
    #[arg(long = "var", value_name = "K=V", value_parser = values::pair)]
    vars: Vec<Pair>,
    /// On one node, the same key means the same run [default: a new run]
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
            Self::Logs { run, follow } => logs(client, screen, run, follow).await?,
            Self::Cancel { run } => cancel(client, screen, &run).await?,
        }
        Ok(0)
    }
}

impl Start {
    async fn execute(self, client: &Client, screen: &Screen) -> Exit {
        let vars = values::by_key("var", self.vars)?;
        check_vars(&vars).map_err(Problem::invalid)?;
        if self.flags.resume && self.key.is_none() {
            return Err(Problem::invalid("--resume needs the --key of the run to go on with")
                .hint("Without it every step would run anew. `lastrites run show RUN` gives a run's key."));
        }
        let node = client.resolve(&self.node).await?.node;
        let key = self.key.unwrap_or_else(Key::random);
        let order = BatchRequest::Task(TaskRequest { runbook: self.runbook, key, vars, options: self.flags.options() });
        let outcome = live::run_batch(client, screen, order, &[&node], self.flags.detach).await?.remove(0);
        match (&outcome.run, &outcome.error) {
            (Some(run), None) => screen.document(run),
            (Some(run), Some(_)) if run.exit_code.is_some() => screen.document(run),
            (_, error) => error.iter().for_each(|problem| _ = screen.error_document(problem)),
        }
        Ok(outcome.exit_code())
    }
}

async fn list(client: &Client, screen: &Screen, node: Option<NodeIdentifier>, limit: usize) -> Result<(), Problem> {
    let node = match node {
        Some(word) => Some(client.id_of(&word).await?),
        None => None,
    };
    let mut runs = client.runs(node.as_ref(), limit.saturating_add(1)).await?;
    let cut = runs.len() > limit;
    runs.truncate(limit);
    let row = |run: &Run| {
        let took = run.ended_at.map(|end| words::duration(end.since(run.created_at))).unwrap_or_default();
        let Run { id, kind, node_name, runbook, created_at, .. } = run;
        [cell(id), cell(kind), cell(node_name), cell(runbook), state(run.state), cell(created_at), cell(took)]
    };
    screen.result(&runs, || table(["ID", "KIND", "NODE", "RUNBOOK", "STATE", "STARTED", "TOOK"], runs.iter().map(row)));
    if runs.is_empty() {
        screen.note("No runs yet.");
    } else if cut {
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
        ("state", state(run.state)),
    ];
    let at_times = [
        ("key", run.key.as_ref().map(cell)),
        ("waiting for", run.waiting_for.as_ref().map(cell)),
        ("ended", run.ended_at.map(cell)),
        ("exit code", run.exit_code.map(cell)),
    ];
    let at_times = at_times.into_iter().filter_map(|(label, value)| Some((label, value?)));
    let steps = run.steps.iter().map(|step| {
        let style = match step.state {
            StepState::Succeeded => Style::new().green(),
            StepState::Pending | StepState::Running | StepState::Unrecognized(_) => Style::new(),
            StepState::Assumed | StepState::Skipped | StepState::Tolerated => Style::new().yellow(),
            StepState::Failed | StepState::Cancelled | StepState::Unknown => Style::new().red(),
        };
        [
            cell(&step.name),
            cell(step.on.as_str()),
            Cell::styled(step.state, style),
            cell(step.attempts),
            cell(words::time_taken(step).unwrap_or_default()),
            cell(step.detail.as_deref().unwrap_or_default()),
        ]
    });
    let mut text = fields(always.into_iter().chain(at_times));
    text += "\n";
    text += &table(["STEP", "ON", "STATE", "ATTEMPTS", "TOOK", "DETAIL"], steps);
    if let Some(problem) = &run.error {
        text.extend(problem.to_string().lines().map(|line| format!("\n{}", printable(line))));
    }
    text
}

fn state(state: RunState) -> Cell {
    let style = match state {
        RunState::Succeeded => Style::new().green(),
        RunState::Queued | RunState::Waiting | RunState::Running => Style::new().cyan(),
        RunState::Interrupted | RunState::Unrecognized(_) => Style::new().yellow(),
        RunState::Failed | RunState::Cancelled | RunState::Unreachable | RunState::Unknown => Style::new().red(),
    };
    Cell::styled(state, style)
}

async fn cancel(client: &Client, screen: &Screen, id: &RunId) -> Result<(), Problem> {
    let mut run = client.cancel_run(id).await?;
    if run.exit_code.is_none() {
        let still = |problem: Problem| {
            let message = format!("{}; the run is told to stop, and may not have yet", problem.message);
            Problem { message, ..problem }.hint(format!("See `lastrites run show {id}`."))
        };
        let stop = signals::stop()?;
        screen.note(format_args!("Waiting for the step on {} to stop.", printable(&run.node_name)));
        run = tokio::select! {
            ended = client.wait_for_run(id) => ended.map_err(still)?,
            signal = stop => return Err(still(signal)),
        };
    }
    screen.result(&run, || standing(&run));
    Ok(())
}

fn standing(run: &Run) -> String {
    let what = format!("The {} {} of {}", run.kind, run.id, printable(&run.node_name));
    match run.exit_code {
        Some(code) => format!("{what} is over: {} (exit {code}).", run.state),
        None => format!("{what} is still {}.", run.state),
    }
}
