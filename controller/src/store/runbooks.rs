//! Runbooks and their versions. A version is never changed or removed.

use lastrites_model::api::{self, HistoryEntry, NamespaceName, Owner, Page, Problem, RunbookSummary};
use lastrites_model::machine::RunbookVersion;
use lastrites_model::runbook::{Outline, Runbook, RunbookName, Source};
use lastrites_model::{StepName, Time, Vars};

use super::namespaces::{qualified, unqualified};
use super::paging::{PAGE_SIZE, page_by_name};
use super::row::{Row, each, json, maybe, required};
use super::sql::query;
use super::wakeup::Topic;
use super::{Conn, Tx};
use crate::error::Result;

macro_rules! select_summaries {
    ($more_columns:literal, $rest:literal) => {
        concat!(
            "SELECT r.name, v.version, r.owner, v.outline, v.set_at, v.set_by,
                (SELECT COUNT(*) FROM nodes n JOIN ledgers l ON l.node = n.id
                 WHERE n.runbook = r.name AND n.forgotten = 0 AND l.state <> 'torn-down') AS nodes",
            $more_columns,
            " FROM runbooks r JOIN runbook_versions v ON v.runbook = r.name WHERE ",
            $rest
        )
    };
}

pub(crate) async fn list(
    conn: &mut Conn,
    namespace: &NamespaceName,
    after: Option<&str>,
) -> Result<Page<RunbookSummary>> {
    let start = select_summaries!("", "v.version = r.version AND r.deleted_by IS NULL AND r.namespace = $3");
    let order = conn.bytewise();
    let found = query(format!("{start} AND r.name {order} > $1 ORDER BY r.name {order} LIMIT $2"));
    let after = qualified(namespace, &after.unwrap_or_default());
    let rows = found.bind(after).bind(PAGE_SIZE).bind(namespace.as_str()).scan(conn).await?;
    Ok(page_by_name(each(rows, summary)?, |runbook| runbook.name.to_string()))
}

/// A runbook's current version, without the count of its nodes that a summary needs.
pub(crate) struct CurrentVersion {
    pub(crate) name: RunbookName,
    pub(crate) version: u32,
    pub(crate) outline: Outline,
    pub(crate) set_at: Time,
}

/// Of every runbook of the namespace that is not deleted.
pub(crate) async fn current_versions(conn: &mut Conn, namespace: &NamespaceName) -> Result<Vec<CurrentVersion>> {
    let found = query(
        "SELECT r.name, v.version, v.outline, v.set_at
         FROM runbooks r JOIN runbook_versions v ON v.runbook = r.name AND v.version = r.version
         WHERE r.deleted_by IS NULL AND r.namespace = $1",
    );
    each(found.bind(namespace.as_str()).scan(conn).await?, |row| {
        let (name, version) = (unqualified(row, "name")?, row.number("version")?);
        Ok(CurrentVersion { name, version, outline: row.json("outline")?, set_at: row.time("set_at")? })
    })
}

/// The namespaces in which a runbook's current version has `rehearse_every`.
pub(crate) async fn namespaces_with_schedule(conn: &mut Conn) -> Result<Vec<NamespaceName>> {
    let found = query(
        "SELECT DISTINCT r.namespace FROM runbooks r JOIN runbook_versions v ON v.runbook = r.name AND v.version = r.version
         WHERE r.deleted_by IS NULL AND v.outline LIKE '%\"rehearse_every_ms\"%'",
    );
    each(found.scan(conn).await?, |row| row.parsed("namespace"))
}

/// `None` if the runbook does not exist or is deleted.
pub(crate) async fn get(
    conn: &mut Conn,
    namespace: &NamespaceName,
    name: &RunbookName,
) -> Result<Option<api::Runbook>> {
    let sql = select_summaries!(", v.vars, v.source", "v.version = r.version AND r.deleted_by IS NULL AND r.name = $1");
    maybe(query(sql).bind(qualified(namespace, name)).scan(conn).await?.pop(), with_source)
}

/// Returns any version, even of a deleted runbook.
pub(crate) async fn version(
    conn: &mut Conn,
    namespace: &NamespaceName,
    name: &RunbookName,
    version: u32,
) -> Result<Option<(api::Runbook, HistoryEntry)>> {
    let sql = select_summaries!(", v.vars, v.source, v.rollback_to", "r.name = $1 AND v.version = $2");
    let row = query(sql).bind(qualified(namespace, name)).bind(i64::from(version)).scan(conn).await?.pop();
    maybe(row, |row| Ok((with_source(row)?, history_entry(row)?)))
}

/// Lists the versions, newest first, even of a deleted runbook.
pub(crate) async fn history(
    conn: &mut Conn,
    namespace: &NamespaceName,
    name: &RunbookName,
    after: Option<&str>,
) -> Result<Page<HistoryEntry>> {
    let below = after.map_or(Ok(i64::MAX), str::parse);
    let below = below.map_err(|_| Problem::invalid("`after` must be the `next` of an earlier page"))?;
    let found = query(
        "SELECT version, set_at, set_by, rollback_to FROM runbook_versions WHERE runbook = $1 AND version < $2
         ORDER BY version DESC LIMIT $3",
    );
    let rows = found.bind(qualified(namespace, name)).bind(below).bind(PAGE_SIZE).fetch_all(conn).await?;
    Ok(page_by_name(each(rows, history_entry)?, |entry| entry.version.to_string()))
}

/// False for a deleted runbook.
pub(crate) async fn exists(conn: &mut Conn, namespace: &NamespaceName, name: &RunbookName) -> Result<bool> {
    let found =
        query("SELECT name FROM runbooks WHERE name = $1 AND deleted_by IS NULL").bind(qualified(namespace, name));
    Ok(found.fetch_optional(conn).await?.is_some())
}

/// Returns the newest version, even of a deleted runbook. The runbook must have existed.
pub(crate) async fn definition(
    conn: &mut Conn,
    namespace: &NamespaceName,
    name: &RunbookName,
) -> Result<RunbookVersion> {
    let sql = "SELECT version, outline FROM runbook_versions WHERE runbook = $1 ORDER BY version DESC LIMIT 1";
    let row = required(query(sql).bind(qualified(namespace, name)).fetch_cached(conn).await?)?;
    Ok(RunbookVersion { runbook: name.clone(), version: row.number("version")?, outline: row.json("outline")? })
}

pub(crate) async fn default_vars(
    conn: &mut Conn,
    namespace: &NamespaceName,
    definition: &RunbookVersion,
) -> Result<Vars> {
    let row = query("SELECT vars FROM runbook_versions WHERE runbook = $1 AND version = $2")
        .bind(qualified(namespace, &definition.runbook))
        .bind(i64::from(definition.version))
        .fetch_cached(conn)
        .await?;
    required(row)?.json("vars")
}

pub(crate) async fn body(
    conn: &mut Conn,
    namespace: &NamespaceName,
    definition: &RunbookVersion,
    step: &StepName,
) -> Result<Vec<u8>> {
    let row = query("SELECT body FROM step_bodies WHERE runbook = $1 AND version = $2 AND step = $3")
        .bind(qualified(namespace, &definition.runbook))
        .bind(i64::from(definition.version))
        .bind(step.as_str())
        .fetch_cached(conn)
        .await?;
    required(row)?.bytes("body")
}

/// Returns the new version number. A deleted runbook becomes available again.
pub(crate) async fn add_version(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    name: &RunbookName,
    source: &Source,
    runbook: &Runbook,
    rollback_to: Option<u32>,
) -> Result<u32> {
    let row = query(
        "INSERT INTO runbooks (name, version, namespace, has_slots) VALUES ($1, 1, $2, $3)
         ON CONFLICT (name) DO UPDATE SET version = runbooks.version + 1, deleted_by = NULL,
            has_slots = runbooks.has_slots | $3
         RETURNING version",
    )
    .bind(qualified(namespace, name))
    .bind(namespace.as_str())
    .bind(i64::from(runbook.outline.max_parallel.is_some()))
    .fetch_one(tx)
    .await?;
    let version: u32 = row.number("version")?;
    query(
        "INSERT INTO runbook_versions (runbook, version, set_at, set_by, outline, vars, source, rollback_to)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
    )
    .bind(qualified(namespace, name))
    .bind(i64::from(version))
    .bind(tx.now().as_millis())
    .bind(tx.actor())
    .bind(json(&runbook.outline))
    .bind(json(&runbook.vars))
    .bind(json(source))
    .bind(rollback_to.map(i64::from))
    .execute(tx)
    .await?;
    for body in &runbook.bodies {
        query("INSERT INTO step_bodies (runbook, version, step, body) VALUES ($1, $2, $3, $4)")
            .bind(qualified(namespace, name))
            .bind(i64::from(version))
            .bind(body.name.as_str())
            .bind(body.to_bytes())
            .execute(tx)
            .await?;
    }
    tx.wake(Topic::Runbook(namespace.clone(), name.clone()));
    Ok(version)
}

pub(crate) async fn delete(tx: &mut Tx<'_>, namespace: &NamespaceName, name: &RunbookName) -> Result<()> {
    let sql = "UPDATE runbooks SET deleted_by = $2, owner = NULL WHERE name = $1";
    query(sql).bind(qualified(namespace, name)).bind(tx.actor()).execute(tx).await?;
    Ok(())
}

pub(crate) async fn set_owner(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    name: &RunbookName,
    owner: &Owner,
) -> Result<()> {
    query("UPDATE runbooks SET owner = $2 WHERE name = $1")
        .bind(qualified(namespace, name))
        .bind(owner.as_str())
        .execute(tx)
        .await?;
    Ok(())
}

/// Moves the runbook's tokens and nodes to another runbook. A node that is being torn down keeps its runbook.
pub(crate) async fn move_nodes_and_tokens(
    tx: &mut Tx<'_>,
    namespace: &NamespaceName,
    from: &RunbookName,
    to: &RunbookName,
) -> Result<()> {
    for sql in [
        "UPDATE tokens SET runbook = $2 WHERE runbook = $1",
        "UPDATE nodes SET runbook = $2 WHERE runbook = $1 AND forgotten = 0
         AND NOT EXISTS (SELECT 1 FROM ledgers l WHERE l.node = nodes.id AND l.state = 'tearing-down')",
    ] {
        query(sql).bind(qualified(namespace, from)).bind(qualified(namespace, to)).execute_slowly(tx).await?;
    }
    tx.wake(Topic::Runbook(namespace.clone(), from.clone()));
    Ok(())
}

fn with_source(row: &Row) -> Result<api::Runbook> {
    Ok(api::Runbook { summary: summary(row)?, vars: row.json("vars")?, source: row.json("source")? })
}

fn history_entry(row: &Row) -> Result<HistoryEntry> {
    Ok(HistoryEntry {
        version: row.number("version")?,
        set_at: row.time("set_at")?,
        set_by: row.text("set_by")?,
        rollback_to: row.optional("rollback_to", Row::number)?,
    })
}

fn summary(row: &Row) -> Result<RunbookSummary> {
    Ok(RunbookSummary {
        name: unqualified(row, "name")?,
        version: row.number("version")?,
        outline: row.json("outline")?,
        node_count: row.number("nodes")?,
        set_at: row.time("set_at")?,
        set_by: row.text("set_by")?,
        owner: row.optional("owner", Row::parsed)?,
    })
}
