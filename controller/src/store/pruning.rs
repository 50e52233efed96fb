//! Finds and deletes what is old, a little at a time.

use lastrites_model::{NodeId, Time};

use super::row::each;
use super::sql::query;
use super::{Conn, Tx};
use crate::error::Result;

const BATCH: i64 = 50;
const PRUNED: &[u8] = b"[lastrites: this output was pruned]\n";

/// Runs that have been over since before then, and still have their output.
pub(crate) async fn runs_with_old_output(conn: &mut Conn, before: Time) -> Result<Vec<String>> {
    let found = query(
        "SELECT id FROM runs r WHERE is_open = 0 AND changed_at < $1
         AND EXISTS (SELECT 1 FROM output o WHERE o.run = r.id AND o.data <> $2) LIMIT $3",
    );
    each(found.bind(before.as_millis()).bind(PRUNED).bind(BATCH).scan(conn).await?, |row| row.text("id"))
}

/// The last piece stays as a mark, and so that a later pass numbers its output on from there.
pub(crate) async fn prune_output(tx: &mut Tx<'_>, run: &str) -> Result<()> {
    let sql = "DELETE FROM output WHERE run = $1 AND seq < (SELECT MAX(seq) FROM output WHERE run = $1)";
    query(sql).bind(run).scan(tx).await?;
    query("UPDATE output SET data = $2 WHERE run = $1").bind(run).bind(PRUNED).execute(tx).await?;
    Ok(())
}

/// Torn-down nodes that have been neither seen nor used since before then, and that nobody contests.
pub(crate) async fn old_torn_down_nodes(conn: &mut Conn, before: Time) -> Result<Vec<NodeId>> {
    let found = query(
        "SELECT n.id FROM nodes n JOIN ledgers l ON l.node = n.id
         WHERE n.forgotten = 0 AND l.state = 'torn-down' AND l.link IS NULL AND l.link_changed_at < $1
         AND NOT EXISTS (SELECT 1 FROM runs r WHERE r.node = n.id AND (r.is_open = 1 OR r.changed_at >= $1))
         AND NOT EXISTS (SELECT 1 FROM nodes c WHERE c.conflicts_with = n.id AND c.forgotten = 0) LIMIT $2",
    );
    each(found.bind(before.as_millis()).bind(BATCH).scan(conn).await?, |row| row.parsed("id"))
}

pub(crate) async fn delete_runs(tx: &mut Tx<'_>, node: &NodeId) -> Result<()> {
    for sql in [
        "DELETE FROM output WHERE run IN (SELECT id FROM runs WHERE node = $1)",
        "DELETE FROM step_notes WHERE run IN (SELECT id FROM runs WHERE node = $1)",
        "DELETE FROM runs WHERE node = $1",
    ] {
        query(sql).bind(node.as_str()).scan(tx).await?;
    }
    Ok(())
}
