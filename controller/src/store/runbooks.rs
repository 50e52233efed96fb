//! Runbooks and their versions. A version is never changed or removed.

use lastrites_model::api::{self, Owner, Page, RunbookSummary};
use lastrites_model::machine::RunbookVersion;
use lastrites_model::runbook::{Runbook, RunbookName, Source};
use lastrites_model::{StepName, Vars};

use super::paging::{PAGE_SIZE, page_by_name};
use super::row::{Row, each, json, maybe};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::Result;

macro_rules! select_summaries {
    ($more_columns:literal, $rest:literal) => {
        concat!(
            "SELECT r.name, r.version, r.owner, v.outline, v.set_at, v.set_by,
                (SELECT COUNT(*) FROM nodes n JOIN ledgers l ON l.node = n.id
                 WHERE n.runbook = r.name AND n.forgotten = 0 AND l.state <> 'torn-down') AS nodes",
            $more_columns,
            " FROM runbooks r JOIN runbook_versions v ON v.runbook = r.name AND v.version = r.version
             WHERE r.deleted_by IS NULL ",
            $rest
        )
    };
}

pub(crate) async fn list(conn: &mut Conn, after: Option<&str>) -> Result<Page<RunbookSummary>> {
    let (start, order) = (select_summaries!("", ""), conn.bytewise());
    let found = query(format!("{start} AND r.name {order} > $1 ORDER BY r.name {order} LIMIT $2"));
    let rows = found.bind(after.unwrap_or_default()).bind(PAGE_SIZE).scan(conn).await?;
    Ok(page_by_name(each(rows, summary)?, |runbook| runbook.name.as_str()))
}

/// `None` if the runbook does not exist or is deleted.
pub(crate) async fn get(conn: &mut Conn, name: &RunbookName) -> Result<Option<api::Runbook>> {
    let found = query(select_summaries!(", v.vars, v.source", "AND r.name = $1")).bind(name.as_str());
    maybe(found.scan(conn).await?.pop(), |row| {
        Ok(api::Runbook { summary: summary(row)?, vars: row.json("vars")?, source: row.json("source")? })
    })
}

/// False for a deleted runbook.
pub(crate) async fn exists(conn: &mut Conn, name: &RunbookName) -> Result<bool> {
    let found = query("SELECT name FROM runbooks WHERE name = $1 AND deleted_by IS NULL").bind(name.as_str());
    Ok(found.fetch_optional(conn).await?.is_some())
}

/// Returns the newest version, even of a deleted runbook. The runbook must have existed.
pub(crate) async fn definition(conn: &mut Conn, name: &RunbookName) -> Result<RunbookVersion> {
    let sql = "SELECT version, outline FROM runbook_versions WHERE runbook = $1 ORDER BY version DESC LIMIT 1";
    let row = query(sql).bind(name.as_str()).fetch_one(conn).await?;
    Ok(RunbookVersion { runbook: name.clone(), version: row.number("version")?, outline: row.json("outline")? })
}

pub(crate) async fn default_vars(conn: &mut Conn, definition: &RunbookVersion) -> Result<Vars> {
    let row = query("SELECT vars FROM runbook_versions WHERE runbook = $1 AND version = $2")
        .bind(definition.runbook.as_str())
        .bind(i64::from(definition.version))
        .fetch_one(conn)
        .await?;
    row.json("vars")
}

pub(crate) async fn body(conn: &mut Conn, definition: &RunbookVersion, step: &StepName) -> Result<Vec<u8>> {
    let row = query("SELECT body FROM step_bodies WHERE runbook = $1 AND version = $2 AND step = $3")
        .bind(definition.runbook.as_str())
        .bind(i64::from(definition.version))
        .bind(step.as_str())
        .fetch_one(conn)
        .await?;
    row.bytes("body")
}

/// Returns the new version number. A deleted runbook becomes available again.
pub(crate) async fn add_version(
    tx: &mut Tx<'_>,
    name: &RunbookName,
    source: &Source,
    runbook: &Runbook,
) -> Result<u32> {
    let row = query(
        "INSERT INTO runbooks (name, version) VALUES ($1, 1)
         ON CONFLICT (name) DO UPDATE SET version = runbooks.version + 1, deleted_by = NULL
         RETURNING version",
    )
    .bind(name.as_str())
    .fetch_one(tx)
    .await?;
    let version: u32 = row.number("version")?;
    query(
        "INSERT INTO runbook_versions (runbook, version, set_at, set_by, outline, vars, source)
         VALUES ($1, $2, $3, $4, $5, $6, $7)",
    )
    .bind(name.as_str())
    .bind(i64::from(version))
    .bind(tx.now().as_millis())
    .bind(tx.actor())
    .bind(json(&runbook.outline))
    .bind(json(&runbook.vars))
    .bind(json(source))
    .execute(tx)
    .await?;
    for body in &runbook.bodies {
        query("INSERT INTO step_bodies (runbook, version, step, body) VALUES ($1, $2, $3, $4)")
            .bind(name.as_str())
            .bind(i64::from(version))
            .bind(body.name.as_str())
            .bind(body.to_bytes())
            .execute(tx)
            .await?;
    }
    tx.wake(Topic::Runbook(name.clone()));
    Ok(version)
}

pub(crate) async fn delete(tx: &mut Tx<'_>, name: &RunbookName) -> Result<()> {
    let sql = "UPDATE runbooks SET deleted_by = $2, owner = NULL WHERE name = $1";
    query(sql).bind(name.as_str()).bind(tx.actor()).execute(tx).await?;
    Ok(())
}

pub(crate) async fn set_owner(tx: &mut Tx<'_>, name: &RunbookName, owner: &Owner) -> Result<()> {
    query("UPDATE runbooks SET owner = $2 WHERE name = $1")
        .bind(name.as_str())
        .bind(owner.as_str())
        .execute(tx)
        .await?;
    Ok(())
}

/// Moves the runbook's tokens and nodes to another runbook. A node that is being torn down keeps its runbook.
pub(crate) async fn move_nodes_and_tokens(tx: &mut Tx<'_>, from: &RunbookName, to: &RunbookName) -> Result<()> {
    for sql in [
        "UPDATE tokens SET runbook = $2 WHERE runbook = $1",
        "UPDATE nodes SET runbook = $2 WHERE runbook = $1 AND forgotten = 0
         AND NOT EXISTS (SELECT 1 FROM ledgers l WHERE l.node = nodes.id AND l.state = 'tearing-down')",
    ] {
        query(sql).bind(from.as_str()).bind(to.as_str()).execute(tx).await?;
    }
    tx.wake(Topic::Runbook(from.clone()));
    Ok(())
}

fn summary(row: &Row) -> Result<RunbookSummary> {
    Ok(RunbookSummary {
        name: row.parsed("name")?,
        version: row.number("version")?,
        outline: row.json("outline")?,
        node_count: row.number("nodes")?,
        set_at: row.time("set_at")?,
        set_by: row.text("set_by")?,
        owner: row.optional("owner", Row::parsed)?,
    })
}
