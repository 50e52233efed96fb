//! `lastrites runbook`: checks, stores and shows runbooks, and dispatches the commands for their history.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use lastrites_model::api::{self, Problem, RunbookSummary};
use lastrites_model::runbook::{Format, OnFailure, Outline, Runbook, RunbookName, SIZE_LIMIT, Source, Step};
#[cfg(target_os = "linux")]
use lastrites_model::runbook::{RunbookError, RunbookErrors, StepScript};
use lastrites_model::{format_duration, limited, printable};
#[cfg(target_os = "linux")]
use lastrites_script::check_syntax_for_any_host;

use super::{Exit, client, runbook_history};
use crate::live::sanitize;
use crate::screen::{Screen, paint};
use crate::table::{Cell, cell, table};
use crate::{format, runbook_errors, signing};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a runbook, or store a new version of it.
    ///
    /// The file is checked first, as by `runbook check`. Nodes that use the runbook get the new version
    /// immediately. Setting the same content again does not create a new version.
    ///
    /// With --json: a RunbookSummary.
    Set {
        /// The runbook's name
        name: RunbookName,
        /// The runbook: a list of steps if the file name ends in .toml or .toml.txt, and otherwise a script
        file: PathBuf,
        /// Sign the node steps with this ed25519 private key. To use a key in your SSH agent, give its public key
        #[arg(long, value_name = "FILE")]
        sign_key: Option<PathBuf>,
    },
    /// Print a runbook as it was written.
    ///
    /// Only the runbook's text goes to stdout, so that you can save it, edit it and set it again.
    ///
    /// With --json: a Runbook.
    Show {
        /// The runbook's name
        name: RunbookName,
        /// The version to print, from `runbook history` [default: the newest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    #[command(flatten)]
    History(runbook_history::Command),
    /// List runbooks.
    ///
    /// With --json: an array of RunbookSummary.
    List,
    /// Delete a runbook.
    ///
    /// Nodes that use it keep its last version.
    ///
    /// With --json: a RunbookSummary.
    Delete {
        /// The runbook's name
        name: RunbookName,
    },
    /// Check a runbook file for errors, without a controller.
    ///
    /// With --json: an Outline, which is {if_unreachable, max_parallel, on_shutdown, steps}, plus the settings and
    /// the other lists of steps that the runbook has.
    ///
    /// Exits 2 if the file has errors.
    Check {
        /// The runbook: a list of steps if the file name ends in .toml or .toml.txt, and otherwise a script
        file: PathBuf,
    },
}

impl Command {
    pub(super) async fn execute(self, screen: &Screen) -> Exit {
        match self {
            Self::Set { name, file, sign_key } => {
                let (mut source, runbook) = match load(screen, &file)? {
                    Ok(loaded) => loaded,
                    Err(exit_code) => return Ok(exit_code),
                };
                if let Some(key) = sign_key {
                    source.signatures = signing::signatures(&runbook, &key)?;
                }
                let summary = client(screen)?.set_runbook(&name, &source).await?;
                screen.result(&summary, || describe(&summary));
            }
            Self::Show { name, version: None } => show(screen, &client(screen)?.runbook(&name).await?),
            Self::Show { name, version: Some(version) } => {
                show(screen, &client(screen)?.runbook_version(&name, version).await?);
            }
            Self::History(command) => command.execute(&client(screen)?, screen).await?,
            Self::List => {
                let runbooks = client(screen)?.runbooks().await?;
                let row =
                    |RunbookSummary { name, version, outline, node_count: nodes, set_at, set_by, .. }: &RunbookSummary| {
                        [cell(name), cell(version), cell(outline.all_steps().count()), cell(nodes), cell(set_at), cell(set_by)]
                    };
                let headers = ["NAME", "VERSION", "STEPS", "NODES", "SET", "BY"];
                screen.result(&runbooks, || table(headers, runbooks.iter().map(row)));
                if runbooks.is_empty() {
                    screen.note("No runbooks yet. Set one with `lastrites runbook set NAME FILE`.");
                }
            }
            Self::Delete { name } => {
                let last = client(screen)?.delete_runbook(&name).await?;
                screen.result(&last, || match last.node_count {
                    0 => format!("Runbook {name} is deleted."),
                    nodes => {
                        let nodes = format::count(nodes, "node");
                        format!("Runbook {name} is deleted. Version {} stays with the {nodes} using it.", last.version)
                    }
                });
            }
            Self::Check { file } => {
                let outline = match load(screen, &file)? {
                    Ok((_, runbook)) => runbook.outline,
                    Err(exit_code) => return Ok(exit_code),
                };
                let Outline { steps, drain_steps, resume_steps, ready_steps, .. } = &outline;
                let lists =
                    [("teardown", steps), ("drain", drain_steps), ("resume", resume_steps), ("ready", ready_steps)];
                let rows = lists.into_iter().flat_map(|(when, steps)| steps.iter().map(move |it| step_row(when, it)));
                screen.result(&outline, || table(["STEP", "WHEN", "ON", "TIMEOUT", "NOTES"], rows));
                screen.note(format_args!("{} {} is a valid runbook.", paint("✓").green(), printable_path(&file)));
                if cfg!(not(target_os = "linux")) {
                    screen.warn(
                        "on this system, built-in steps and the syntax of scripts are checked only by `runbook set`",
                    );
                }
            }
        }
        Ok(0)
    }
}

/// The inner error is the exit code, after the file's errors have been printed.
fn load(screen: &Screen, file: &Path) -> Result<Result<(Source, Runbook), u8>, Problem> {
    let name = printable_path(file);
    let bytes = limited::read_file(file, SIZE_LIMIT).map_err(|error| {
        Problem::invalid(format!("cannot read {name}: {error}"))
            .hint("Give the path of a runbook: a .toml file or a script.")
    })?;
    let directory = file.parent().unwrap_or(Path::new(""));
    let mut read_step =
        |path: &str| limited::read_file(directory.join(path), SIZE_LIMIT).map_err(|error| error.to_string());
    #[cfg(target_os = "linux")]
    let loaded =
        Source::load_new(Format::of_file(&name), &bytes, Some(&lastrites_controller::signatures()), &mut read_step)
            .and_then(check_syntax);
    // The controller checks the rest when the runbook is set.
    #[cfg(not(target_os = "linux"))]
    let loaded = Source::load_new(Format::of_file(&name), &bytes, None, &mut read_step);
    Ok(loaded.map_err(|found| {
        screen.note(runbook_errors::quoted(&name, &found, console::colors_enabled_stderr()));
        screen.error_document(&Problem::invalid(runbook_errors::listed(&name, &found)))
    }))
}

#[cfg(target_os = "linux")]
fn check_syntax((source, runbook): (Source, Runbook)) -> Result<(Source, Runbook), RunbookErrors> {
    let error = |script: StepScript<'_>| {
        let why = printable(&check_syntax_for_any_host(script.text).err()?).into_owned();
        Some(RunbookError {
            message: if source.format == Format::Script { why } else { format!("{script}: {why}") },
            span: None,
        })
    };
    let list: Vec<_> = runbook.scripts().filter_map(error).collect();
    if list.is_empty() { Ok((source, runbook)) } else { Err(RunbookErrors { text: source.text, list }) }
}

fn printable_path(file: &Path) -> String {
    printable(&file.to_string_lossy()).into_owned()
}

fn describe(RunbookSummary { name, version, outline, node_count: nodes, .. }: &RunbookSummary) -> String {
    let (steps, nodes) = (format::count(outline.all_steps().count(), "step"), format::count(*nodes, "node"));
    format!("Runbook {name} is at version {version}, with {steps}, used by {nodes}.")
}

/// Prints only the source on stdout, so that it can be saved, edited and set again.
fn show(screen: &Screen, runbook: &api::Runbook) {
    if screen.is_json() {
        return screen.document(runbook);
    }
    let Source { text, files, .. } = &runbook.source;
    let RunbookSummary { name, version, set_at, set_by, .. } = &runbook.summary;
    screen.note(paint(format!("Version {version} of runbook {name}, set at {set_at} by {}.", printable(set_by))).dim());
    screen.stream(&if io::stdout().is_terminal() { sanitize(text) } else { text.clone() });
    for (path, text) in files {
        screen.note(format_args!(
            "\n{}\n{}",
            paint(format!("Its file {}:", printable(path))).dim(),
            sanitize(text).trim_end()
        ));
    }
}

fn step_row(when: &str, step: &Step) -> [Cell; 5] {
    let notes = [
        (step.retries > 0).then(|| format!("retries = {}", step.retries)),
        step.repeatable.then(|| "repeatable".to_owned()),
        (step.on_failure == OnFailure::Continue).then(|| "may fail".to_owned()),
        step.expect_disconnect.then(|| "expects a disconnect".to_owned()),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let timeout = format_duration(Duration::from_millis(step.timeout_ms));
    [cell(&step.name), cell(when), cell(step.on.as_str()), cell(timeout), cell(notes)]
}
