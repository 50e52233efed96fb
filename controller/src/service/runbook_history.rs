//! Shows and compares the versions of a runbook, and restores an earlier one. All of this also works for a deleted
//! runbook.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lastrites_model::api::{self, Claim, Code, DiffQuery, HistoryEntry, Page, Problem, RunbookDiff, RunbookSummary};
use lastrites_model::printable;
use lastrites_model::runbook::{Format, RunbookName, Source};
use similar::TextDiff;

use super::access::{Action, Scope, authorize};
use super::runbooks::{not_found, save};
use crate::context::Context;
use crate::error::Result;
use crate::store::{Caller, Conn, runbooks};

/// After this time the diff is still correct, but may be longer than necessary.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) async fn list(
    context: &Context,
    caller: &Arc<Caller>,
    name: &RunbookName,
    after: Option<&str>,
) -> Result<Page<HistoryEntry>> {
    let scope = authorize(context, caller, Action::ReadRunbooks).await?;
    let page = runbooks::history(&mut context.store.read().await?, scope.namespace(), name, after).await?;
    if page.items.is_empty() && after.is_none() { Err(not_found(&scope, name).into()) } else { Ok(page) }
}

pub(crate) async fn get(
    context: &Context,
    caller: &Arc<Caller>,
    name: &RunbookName,
    version: u32,
) -> Result<api::Runbook> {
    let scope = authorize(context, caller, Action::ReadRunbooks).await?;
    Ok(existing(&mut context.store.read().await?, &scope, name, version).await?.0)
}

pub(crate) async fn diff(
    context: &Context,
    caller: &Arc<Caller>,
    name: &RunbookName,
    query: DiffQuery,
) -> Result<RunbookDiff> {
    let scope = authorize(context, caller, Action::ReadRunbooks).await?;
    let mut conn = context.store.read().await?;
    let to = match query.to {
        Some(to) => to,
        None => newest(&mut conn, &scope, name).await?,
    };
    let (new, to) = existing(&mut conn, &scope, name, to).await?;
    let from = query.from.or(Some(to.version - 1).filter(|from| *from > 0)).ok_or_else(|| {
        Problem::invalid(format!(
            "version 1 is the first version of runbook {name}, so there is none to compare it with"
        ))
    })?;
    let (old, from) = existing(&mut conn, &scope, name, from).await?;
    drop(conn);
    let diff = tokio::task::spawn_blocking(move || unified_diff(old, new)).await;
    Ok(RunbookDiff { from, to, diff: diff.map_err(|error| Problem::new(Code::Internal, error.to_string()))? })
}

/// Stores the source of an earlier version as a new version, with the same checks as any other change. Does nothing
/// if the runbook already has that source, so a retry is harmless.
pub(crate) async fn roll_back(
    context: &Context,
    caller: &Arc<Caller>,
    name: &RunbookName,
    version: u32,
) -> Result<RunbookSummary> {
    let scope = authorize(context, caller, Action::ChangeRunbooks).await?;
    let (earlier, _) = existing(&mut context.store.read().await?, &scope, name, version).await?;
    save(context, &scope, name, earlier.source, &Claim::default(), Some(version)).await
}

async fn newest(conn: &mut Conn, scope: &Scope, name: &RunbookName) -> Result<u32> {
    let history = runbooks::history(conn, scope.namespace(), name, None).await?;
    Ok(history.items.first().ok_or_else(|| not_found(scope, name))?.version)
}

async fn existing(
    conn: &mut Conn,
    scope: &Scope,
    name: &RunbookName,
    version: u32,
) -> Result<(api::Runbook, HistoryEntry)> {
    if let Some(found) = runbooks::version(conn, scope.namespace(), name, version).await? {
        return Ok(found);
    }
    let newest = newest(conn, scope, name).await?;
    Err(Problem::new(Code::NotFound, format!("runbook {name} has no version {version}: its newest is {newest}"))
        .hint(format!("`lastrites runbook history {name}` shows the versions.")))?
}

fn unified_diff(old: api::Runbook, new: api::Runbook) -> String {
    let (from, to, name) = (old.summary.version, new.summary.version, new.summary.name);
    let (old, new) = (parts(&name, old.source), parts(&name, new.source));
    let labels: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let deadline = std::time::Instant::now() + DIFF_TIMEOUT;
    let diff = |label: &(u8, String)| {
        let [old, new] = [&old, &new].map(|parts| parts.get(label).map_or("", String::as_str));
        let (diff, label) = (TextDiff::configure().deadline(deadline).diff_lines(old, new), printable(&label.1));
        diff.unified_diff().header(&format!("{label} (version {from})"), &format!("{label} (version {to})")).to_string()
    };
    labels.into_iter().map(diff).collect()
}

/// Each text of a source, keyed by its rank in a diff and its label.
fn parts(name: &RunbookName, Source { format, text, files, signatures }: Source) -> BTreeMap<(u8, String), String> {
    let main = ((0, if format == Format::Toml { format!("{name}.toml") } else { name.to_string() }), text);
    let files = files.into_iter().map(|(path, text)| ((1, path), text));
    let signatures = signatures.into_iter().map(|(step, text)| ((2, format!("signature of step {step}")), text));
    [main].into_iter().chain(files).chain(signatures).collect()
}
