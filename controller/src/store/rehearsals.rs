//! Each node's last rehearsal, the nodes that are due for one, and the limit on stored checks.

use std::time::Duration;

use lastrites_model::api::{NamespaceName, RunKind};
use lastrites_model::machine::{Run, RunbookVersion};
use lastrites_model::runbook::RunbookName;
use lastrites_model::{NodeId, RunId, Time};

use super::namespaces::qualified;
use super::row::{each, maybe};
use super::sql::query;
use super::status::{TABLES, can_be_rehearsed};
use super::{Conn, Tx};
use crate::error::Result;

/// How many ended rehearsals, and how many ended readiness checks, a node keeps.
const KEPT: usize = 10;
/// A caller may still be reading a run that has just ended.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub(crate) async fn set_last(tx: &mut Tx<'_>, node: &NodeId, run: &Run, failure: Option<String>) -> Result<()> {
    let set = query(
        "INSERT INTO last_rehearsals (node, run, runbook, version, ended_at, failure) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (node) DO UPDATE SET run = $2, runbook = $3, version = $4, ended_at = $5, failure = $6",
    );
    let RunbookVersion { runbook, version, .. } = run.definition();
    let set = set.bind(node.as_str()).bind(run.id().as_str()).bind(runbook.as_str()).bind(i64::from(*version));
    set.bind(tx.now().as_millis()).bind(failure).execute(tx).await.map(drop)
}

pub(crate) async fn last(conn: &mut Conn, node: &NodeId) -> Result<Option<RunId>> {
    let found = query("SELECT run FROM last_rehearsals WHERE node = $1").bind(node.as_str());
    maybe(found.fetch_optional(conn).await?, |row| row.parsed("run"))
}

/// The connected and idle nodes of a runbook that have not rehearsed this version since `before`, longest first.
/// With `only`, that node if it is one of them.
pub(crate) async fn due(
    conn: &mut Conn,
    (namespace, runbook, version): (&NamespaceName, &RunbookName, u32),
    before: Time,
    only: Option<&NodeId>,
    limit: i64,
) -> Result<Vec<NodeId>> {
    let found = query(format!(
        "SELECT n.id FROM {TABLES}
         WHERE n.runbook = $1 AND n.id {} $6 AND n.forgotten = 0 AND {}
            AND (r.node IS NULL OR r.runbook <> $2 OR r.version <> $3 OR r.ended_at <= $4)
            AND (SELECT COUNT(*) FROM runs o WHERE o.node = n.id AND o.is_open = 1) = 0
         ORDER BY COALESCE(r.ended_at, 0), n.id LIMIT $5",
        if only.is_some() { "=" } else { ">" },
        can_be_rehearsed()
    ));
    let found = found.bind(qualified(namespace, runbook)).bind(runbook.as_str()).bind(i64::from(version));
    let found = found.bind(before.as_millis()).bind(limit).bind(only.map_or("", NodeId::as_str));
    each(found.scan(conn).await?, |row| row.parsed("id"))
}

pub(crate) async fn is_teardown_active(
    conn: &mut Conn,
    namespace: &NamespaceName,
    runbook: &RunbookName,
) -> Result<bool> {
    let found = query(
        "SELECT id FROM runs WHERE is_open = 1 AND kind = 'teardown' AND state IN ('queued', 'waiting', 'running') AND runbook = $1 LIMIT 1",
    );
    Ok(found.bind(qualified(namespace, runbook)).fetch_optional(conn).await?.is_some())
}

/// Deletes the node's older runs of this kind.
pub(crate) async fn delete_old(tx: &mut Tx<'_>, node: &NodeId, kind: RunKind) -> Result<()> {
    let found = query(
        "SELECT id, changed_at FROM runs WHERE node = $1 AND kind = $2 AND is_open = 0
            AND id NOT IN (SELECT run FROM last_rehearsals WHERE node = $1)
         ORDER BY created_at DESC, id DESC LIMIT 100",
    );
    let before = tx.now().minus(KEPT_FOR);
    for row in found.bind(node.as_str()).bind(kind.as_str()).fetch_all(tx).await?.iter().skip(KEPT - 1) {
        if row.time("changed_at")? < before {
            for sql in [
                "DELETE FROM output WHERE run = $1",
                "DELETE FROM step_notes WHERE run = $1",
                "DELETE FROM runs WHERE id = $1",
            ] {
                query(sql).bind(row.text("id")?).execute(tx).await?;
            }
        }
    }
    Ok(())
}
