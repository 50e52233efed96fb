//! `lastrites runbook`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use lastrites_model::api::{self, Problem, RunbookSummary};
use lastrites_model::runbook::{
    Format, OnFailure, Runbook, RunbookError, RunbookErrors, RunbookName, SIZE_LIMIT, Source, Step, StepScript,
};
use lastrites_model::{format_duration, printable};
use lastrites_script::check_syntax_for_any_host;

use super::{Exit, client};
use crate::live::Lines;
use crate::screen::{Screen, paint};
use crate::table::{Cell, cell, table};
use crate::{mistakes, signing, words};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a runbook, or give it a new version. Its nodes get it at once
    Set {
        name: RunbookName,
        /// A list of steps if its name ends in .toml, and otherwise a script
        file: PathBuf,
        /// Sign its node steps with this ed25519 key, or with the one in your SSH agent whose public half this is
        #[arg(long, value_name = "FILE")]
        sign_key: Option<PathBuf>,
    },
    /// Print a runbook as it was written
    Show { name: RunbookName },
    /// List runbooks
    List,
    /// Delete a runbook. Nodes that have it keep its last version
    Delete { name: RunbookName },
    /// Look for mistakes in a file, with no controller
    Check {
        /// A list of steps if its name ends in .toml, and otherwise a script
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
            Self::Show { name } => show(screen, &client(screen)?.runbook(&name).await?),
            Self::List => {
                let runbooks = client(screen)?.runbooks().await?;
                let row =
                    |RunbookSummary { name, version, outline, node_count: nodes, set_at, set_by, .. }: &RunbookSummary| {
                        [cell(name), cell(version), cell(outline.steps.len()), cell(nodes), cell(set_at), cell(set_by)]
                    };
                let heads = ["NAME", "VERSION", "STEPS", "NODES", "SET", "BY"];
                screen.result(&runbooks, || table(heads, runbooks.iter().map(row)));
                if runbooks.is_empty() {
                    screen.note("No runbooks yet. Set one with `lastrites runbook set NAME FILE`.");
                }
            }
            Self::Delete { name } => {
                let last = client(screen)?.delete_runbook(&name).await?;
                screen.result(&last, || match last.node_count {
                    0 => format!("Runbook {name} is deleted."),
                    nodes => {
                        let nodes = words::count(nodes, "node");
                        format!("Runbook {name} is deleted. Version {} stays with the {nodes} using it.", last.version)
                    }
                });
            }
            Self::Check { file } => {
                let outline = match load(screen, &file)? {
                    Ok((_, runbook)) => runbook.outline,
                    Err(exit_code) => return Ok(exit_code),
                };
                screen
                    .result(&outline, || table(["STEP", "ON", "TIMEOUT", "NOTES"], outline.steps.iter().map(step_row)));
                screen.note(format_args!("{} {} is a valid runbook.", paint("✓").green(), shown(&file)));
            }
        }
        Ok(0)
    }
}

/// The inner error is the exit code, once the file's mistakes have been printed.
fn load(screen: &Screen, file: &Path) -> Result<Result<(Source, Runbook), u8>, Problem> {
    let name = shown(file);
    let bytes = read(file).map_err(|error| Problem::invalid(format!("cannot read {name}: {error}")))?;
    let folder = file.parent().unwrap_or(Path::new(""));
    let mut read_step = |path: &str| read(&folder.join(path)).map_err(|error| error.to_string());
    let loaded =
        Source::load_new(Format::of_file(&name), &bytes, Some(&lastrites_controller::signatures()), &mut read_step);
    let loaded = loaded.and_then(|(source, runbook)| match syntax_errors(&runbook, source.format) {
        list if list.is_empty() => Ok((source, runbook)),
        list => Err(RunbookErrors { text: source.text, list }),
    });
    Ok(loaded.map_err(|found| {
        screen.note(mistakes::quoted(&name, &found, console::colors_enabled_stderr()));
        screen.error_document(&Problem::invalid(mistakes::listed(&name, &found)))
    }))
}

fn syntax_errors(runbook: &Runbook, format: Format) -> Vec<RunbookError> {
    let error = |script: StepScript<'_>| {
        let why = printable(&check_syntax_for_any_host(script.text).err()?).into_owned();
        Some(RunbookError {
            message: if format == Format::Script { why } else { format!("{script}: {why}") },
            span: None,
        })
    };
    runbook.scripts().filter_map(error).collect()
}

/// One byte past the limit is enough to refuse a file, which may have no end.
fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn shown(file: &Path) -> String {
    printable(&file.to_string_lossy()).into_owned()
}

fn describe(RunbookSummary { name, version, outline, node_count: nodes, .. }: &RunbookSummary) -> String {
    let (steps, nodes) = (words::count(outline.steps.len(), "step"), words::count(*nodes, "node"));
    format!("Runbook {name} is at version {version}, with {steps}, used by {nodes}.")
}

/// Stdout is the source alone, so that it can be saved, edited and set again.
fn show(screen: &Screen, runbook: &api::Runbook) {
    if screen.is_json() {
        return screen.document(runbook);
    }
    let harmless = |text: &str| {
        let mut lines = Lines::default();
        lines.push(text.as_bytes()) + &lines.flush()
    };
    let Source { text, files, .. } = &runbook.source;
    screen.note(paint(describe(&runbook.summary)).dim());
    screen.stream(&if io::stdout().is_terminal() { harmless(text) } else { text.clone() });
    for (path, text) in files {
        screen.note(format_args!(
            "\n{}\n{}",
            paint(format!("Its file {}:", printable(path))).dim(),
            harmless(text).trim_end()
        ));
    }
}

fn step_row(step: &Step) -> [Cell; 4] {
    let notes = [
        (step.retries > 0).then(|| format!("retries = {}", step.retries)),
        step.repeatable.then(|| "repeatable".to_owned()),
        (step.on_failure == OnFailure::Continue).then(|| "may fail".to_owned()),
        step.expect_disconnect.then(|| "expects a disconnect".to_owned()),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let timeout = format_duration(Duration::from_millis(step.timeout_ms));
    [cell(&step.name), cell(step.on.as_str()), cell(timeout), cell(notes)]
}
