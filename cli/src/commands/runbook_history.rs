//! `lastrites runbook history`, `diff` and `rollback`.

use clap::Subcommand;
use console::style;
use lastrites_client::Client;
use lastrites_model::api::{DiffQuery, HistoryEntry, Problem, RunbookDiff};
use lastrites_model::printable;
use lastrites_model::runbook::RunbookName;

use crate::format;
use crate::live::sanitize;
use crate::screen::{Screen, paint};
use crate::table::{cell, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List a runbook's versions, with who stored each and when.
    ///
    /// The newest version is first. A deleted runbook keeps its versions.
    ///
    /// With --json: an array of HistoryEntry.
    History {
        /// The runbook's name
        name: RunbookName,
    },
    /// Show what has changed between two versions of a runbook.
    ///
    /// With --json: a RunbookDiff.
    ///
    /// Exits 0 whether or not the versions differ.
    Diff {
        /// The runbook's name
        name: RunbookName,
        /// The older version [default: the one before TO]
        from: Option<u32>,
        /// The newer version [default: the newest]
        to: Option<u32>,
    },
    /// Restore an earlier version of a runbook.
    ///
    /// Its text, files and signatures are stored as a new version, which nodes get immediately. This also brings back
    /// a deleted runbook.
    ///
    /// With --json: a RunbookSummary.
    Rollback {
        /// The runbook's name
        name: RunbookName,
        /// The version to restore [default: the one before the newest, unless the newest is itself a rollback. For a
        /// deleted runbook, the newest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
}

impl Command {
    pub(super) async fn execute(self, client: &Client, screen: &Screen) -> Result<(), Problem> {
        match self {
            Self::History { name } => {
                let history = client.runbook_history(&name).await?;
                let row = |HistoryEntry { version, set_at, set_by, rollback_to }: &HistoryEntry| {
                    let note = rollback_to.map(|earlier| format!("rollback to version {earlier}"));
                    [cell(version), cell(set_at), cell(set_by), cell(note.unwrap_or_default())]
                };
                let is_deleted = is_deleted(client, &name).await?;
                screen.result(&history, || table(["VERSION", "SET", "BY", "NOTES"], history.iter().map(row)));
                if is_deleted {
                    screen.note("The runbook is deleted. `lastrites audit` shows who deleted it.");
                }
            }
            Self::Diff { name, from, to } => {
                print_diff(screen, &client.runbook_diff(&name, &DiffQuery { from, to }).await?)
            }
            Self::Rollback { name, version } => {
                let version = match version {
                    Some(version) => version,
                    None => previous_version(client, &name).await?,
                };
                let now = client.roll_back_runbook(&name, version).await?;
                screen.result(&now, || {
                    let nodes = format::count(now.node_count, "node");
                    format!(
                        "Runbook {name} is at version {}, with the text of version {version}, used by {nodes}.",
                        now.version
                    )
                });
                if now.owner.is_some() {
                    screen
                        .warn("Terraform manages this runbook, and its next apply sets the configuration's text again");
                }
            }
        }
        Ok(())
    }
}

async fn is_deleted(client: &Client, name: &RunbookName) -> Result<bool, Problem> {
    Ok(client.runbooks().await?.iter().all(|runbook| runbook.name != *name))
}

/// The version that was in use before the last change, which may be the runbook's deletion.
async fn previous_version(client: &Client, name: &RunbookName) -> Result<u32, Problem> {
    let is_deleted = is_deleted(client, name).await?;
    match &client.runbook_history(name).await?[..] {
        [newest, ..] if is_deleted => Ok(newest.version),
        [HistoryEntry { version, rollback_to: Some(earlier), .. }, ..] => Err(Problem::invalid(format!(
            "version {version} of runbook {name} is itself a rollback, to version {earlier}"
        ))
        .hint("Nothing was changed. Choose a version from `lastrites runbook history`, and give it as --version.")),
        [_, previous, ..] => Ok(previous.version),
        _ => Err(Problem::invalid(format!("runbook {name} has only one version, so there is none to restore"))),
    }
}

fn print_diff(screen: &Screen, found @ RunbookDiff { from, to, diff }: &RunbookDiff) {
    for HistoryEntry { version, set_at, set_by, .. } in [from, to].into_iter().filter(|_| !screen.is_json()) {
        screen.note(paint(format!("Version {version} was set at {set_at} by {}.", printable(set_by))).dim());
    }
    let coloured = |line: &str| match line.bytes().next() {
        Some(b'+') => format!("{}\n", style(line).green()),
        Some(b'-') => format!("{}\n", style(line).red()),
        Some(b'@') => format!("{}\n", style(line).cyan()),
        _ => format!("{line}\n"),
    };
    screen.result(found, || sanitize(diff).lines().map(coloured).collect());
    if diff.is_empty() {
        screen.note("The two versions are the same.");
    }
}
